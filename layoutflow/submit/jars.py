"""The jars that a job needs beyond Spark's own, resolved once and cached."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
import zipfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from layoutflow.errors import SetupError, TransientError
from layoutflow.spark_releases import WITH_COMET, installed_release
from layoutflow.stores.registry import STORES
from layoutflow.submit.spark_install import cache_folder, spark_home


def comet_package() -> str:
    if package := installed_release().comet:
        return package
    raise SetupError(
        f"comet: true needs Spark {WITH_COMET.version}, the last that Comet has a build for. "
        f'Take the setting out, or run pip install ".[comet]" in the clone and use Java {WITH_COMET.java[0]}.',
        code="bad_install",
    )


@cache
def hadoop_version() -> str:
    """Returns the version of Spark's Hadoop, which a store's connector must match exactly."""
    (client,) = (spark_home() / "jars").glob("hadoop-client-api-*.jar")
    return client.stem.rpartition("-")[2]


def jar_folder(package: str) -> Path:
    return cache_folder() / "jars" / hashlib.sha256(package.encode()).hexdigest()[:20]


def resolve_jars(packages: Sequence[str], ivy_conf: str = "") -> list[Path]:
    for package in packages:
        if not jar_folder(package).exists():
            _download(package, ivy_conf)
    return [jar for package in packages for jar in sorted(jar_folder(package).glob("*.jar"))]


def _download(package: str, ivy_conf: str) -> None:
    """Downloads with Spark's own resolver, which follows spark.jars.ivySettings and spark.jars.repositories."""
    home, folder = spark_home(), jar_folder(package)
    folder.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
        work = Path(temporary)
        (work / "nothing.py").touch()
        (work / "conf").write_text(ivy_conf)
        command = [str(home / "bin" / "spark-submit"), "--master", "local", "--properties-file", str(work / "conf")]
        command += ["--packages", package, "--conf", f"spark.jars.ivy={work}", str(work / "nothing.py")]
        done = subprocess.run(
            command, env=os.environ | {"SPARK_HOME": str(home)}, capture_output=True, text=True, check=False
        )
        if done.returncode:
            cause = next((line for line in done.stderr.splitlines() if "Exception" in line), "")
            raise TransientError(
                f"{package} could not be fetched from Maven Central; set spark.jars.ivySettings for a mirror. "
                f"{cause:.300}",
                code="jar_unavailable",
            )
        # Spark has these already, in the versions that it was built for.
        provided = {_artifact(jar.name) for jar in (home / "jars").iterdir()}
        (work / "kept").mkdir()
        for jar in (work / "jars").iterdir():
            if unused := _unused_classes(package, jar):
                _copy_without(unused, jar, work / "kept" / f"{jar.stem}-storage.jar")
            elif _artifact(jar.name.partition("_")[2]) not in provided:
                shutil.move(jar, work / "kept")
        try:
            (work / "kept").rename(folder)
        except OSError:
            if not folder.exists():
                raise


def _unused_classes(package: str, jar: Path) -> re.Pattern[str] | None:
    """The classes to cut out of a jar that came with a store's connector. A jar asked for by name stays whole."""
    stores = [store for store in STORES.values() if package in store.spark_packages(hadoop_version())]
    patterns = (item for store in stores for item in store.unused_classes.items())
    return next((pattern for start, pattern in patterns if jar.name.startswith(start)), None)


def _copy_without(unused: re.Pattern[str], bundle: Path, trimmed: Path) -> None:
    with zipfile.ZipFile(bundle) as whole, zipfile.ZipFile(trimmed, "w") as part:
        for member in whole.infolist():
            if not unused.match(member.filename):
                part.writestr(member, whole.read(member))


def _artifact(file_name: str) -> str:
    return re.sub(r"-\d.*", "", file_name)
