"""Finds Java, and sets it up to start quickly."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from layoutflow.errors import SetupError
from layoutflow.spark_releases import installed_release
from layoutflow.submit.spark_install import cache_folder, spark_home

RETRY_AFTER_SECONDS = 24 * 3600
OFF_VARIABLE = "LAYOUTFLOW_NO_WARM_UP"
ARCHIVE_VARIABLE = "LAYOUTFLOW_RECORD_CLASSES_IN"
"""Set while the warm-up job runs."""


def java_binary() -> Path | None:
    home = os.environ.get("JAVA_HOME")
    found = shutil.which(f"{home}/bin/java" if home else "java")
    return Path(found).resolve() if found else None


def require_java() -> str:
    """Returns Java's version, or raises if Spark cannot run on it."""
    binary, spark = java_binary(), installed_release()
    version = _java_version(binary) if binary else None
    if version and version.partition(".")[0] in map(str, spark.java):
        return version
    home = os.environ.get("JAVA_HOME")
    found = (
        f"{binary} is Java {version}" if version else f"there is none in {f'JAVA_HOME ({home})' if home else 'PATH'}"
    )
    raise SetupError(
        f"Spark {spark.version} needs Java {' or '.join(map(str, spark.java))}, and {found}. "
        f"Install Java {spark.java[0]}, and point JAVA_HOME at it.",
        code="bad_install",
    )


@cache
def _java_version(binary: Path) -> str | None:
    answer = subprocess.run([binary, "-Xshare:auto", "-version"], capture_output=True, text=True, check=False)
    found = re.search(r'version "([^"]+)"', answer.stderr)
    return found[1] if found else None


def class_archive(jars: Sequence[Path]) -> Path:
    """Returns the path of the class-data-sharing archive for this Java and these jars, made or not."""
    files = [java_binary(), *jars, *sorted((spark_home() / "jars").iterdir())]
    identity = [(str(file), file.stat().st_size, file.stat().st_mtime) for file in files if file]
    return cache_folder() / "classes" / f"{hashlib.sha256(repr(identity).encode()).hexdigest()[:20]}.jsa"


def local_java_options(jars: Sequence[Path], has_little_work: bool) -> list[str]:
    options = ["-XX:+UseParallelGC", "-XX:-UsePerfData", "-Xlog:disable"]
    if has_little_work:
        # The optimizing compiler would not earn its time back. Without it the JVM keeps less room for compiled code.
        options += ["-XX:TieredStopAtLevel=1", "-XX:ReservedCodeCacheSize=240m"]
    if recording := os.environ.get(ARCHIVE_VARIABLE):
        options.append(f'"-XX:ArchiveClassesAtExit={recording}"')
    elif (archive := class_archive(jars)).exists():
        options.append(f'"-XX:SharedArchiveFile={archive}"')
    return options


def warm_up_in_background(packages: Sequence[str], own_packages: Sequence[str], jars: Sequence[Path]) -> None:
    """Starts making the class archive, at the lowest priority, so that no job waits for it."""
    archive = class_archive(jars)
    tried = archive.with_suffix(".lock")
    if archive.exists() or os.environ.get(ARCHIVE_VARIABLE) or os.environ.get(OFF_VARIABLE):
        return
    if not tried.exists() or time.time() - tried.stat().st_mtime > RETRY_AFTER_SECONDS:
        command = ["nice", "-n", "19", sys.executable, "-m", "layoutflow.warm_up", *packages, *own_packages]
        subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
