"""Builds the class that makes Delta's commits on S3 safe among several Spark drivers."""

import hashlib
import os
import subprocess
import tempfile
import zipfile
from pathlib import Path

from layoutflow.errors import SetupError
from layoutflow.submit import jars
from layoutflow.submit.jvm import java_binary
from layoutflow.submit.spark_install import cache_folder, spark_home

LOG_STORE_SETTING = "spark.delta.logStore.s3a.impl"
LOG_STORE_CLASS = "layoutflow.ConditionalLogStore"
_SOURCE = Path(__file__).with_name("ConditionalLogStore.java")


def log_store_jar() -> Path:
    """Spark brings the Janino compiler, so this needs no JDK and the wheel holds no binary."""
    version = hashlib.sha256(_SOURCE.read_bytes() + jars.DELTA.encode()).hexdigest()[:12]
    jar = cache_folder() / "jars" / f"layoutflow-log-store-{version}.jar"
    if jar.exists():
        return jar
    spark_jars = spark_home() / "jars"
    needed = [*jars.resolve_jars([jars.DELTA]), *spark_jars.glob("hadoop-client-*"), *spark_jars.glob("slf4j-api-*")]
    with tempfile.TemporaryDirectory(dir=jar.parent) as temporary:
        work = Path(temporary)
        command = [str(java_binary()), "-cp", f"{spark_jars}/*", "org.codehaus.commons.compiler.samples.CompilerDemo"]
        command += ["-classpath", os.pathsep.join(map(str, needed)), "-d", temporary, str(_SOURCE)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise SetupError(
                f"{_SOURCE} does not compile with the Spark in {spark_home()}: {done.stderr:.500}", code="bad_install"
            )
        with zipfile.ZipFile(work / jar.name, "w") as archive:
            for compiled in work.rglob("*.class"):
                archive.write(compiled, compiled.relative_to(work))
        (work / jar.name).replace(jar)
    return jar
