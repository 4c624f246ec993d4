"""Compiles the small Java classes that a table format adds to Spark."""

import hashlib
import os
import subprocess
import tempfile
import zipfile
from pathlib import Path

from layoutflow.errors import SetupError
from layoutflow.formats.snapshot import TableFormat
from layoutflow.submit.jars import resolve_jars
from layoutflow.submit.jvm import java_binary
from layoutflow.submit.spark_install import cache_folder, spark_home


def conditional_put_jar(table_format: TableFormat) -> Path:
    """Returns the cached jar of the format's class. Spark brings a compiler, so this needs no JDK."""
    assert table_format.conditional_put
    source, packages = table_format.conditional_put.source, table_format.packages
    version = hashlib.sha256(source.read_bytes() + ",".join(packages).encode()).hexdigest()[:12]
    jar = cache_folder() / "jars" / f"{table_format.conditional_put.jar_name}-{version}.jar"
    if jar.exists():
        return jar
    spark_jars = spark_home() / "jars"
    needed = [*resolve_jars(packages), *spark_jars.glob("hadoop-client-*"), *spark_jars.glob("slf4j-api-*")]
    with tempfile.TemporaryDirectory(dir=jar.parent) as temporary:
        work = Path(temporary)
        command = [str(java_binary()), "-cp", f"{spark_jars}/*", "org.codehaus.commons.compiler.samples.CompilerDemo"]
        command += ["-classpath", os.pathsep.join(map(str, needed)), "-d", temporary, str(source)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise SetupError(
                f"{source} does not compile with the Spark in {spark_home()}: {done.stderr:.500}", code="bad_install"
            )
        with zipfile.ZipFile(work / jar.name, "w") as archive:
            for compiled in work.rglob("*.class"):
                archive.write(compiled, compiled.relative_to(work))
        (work / jar.name).replace(jar)
    return jar
