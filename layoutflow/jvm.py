"""Finds Java, and sets it up to start quickly."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from layoutflow.errors import SetupError
from layoutflow.spark_install import cache_folder, spark_home

SUPPORTED_JAVA = (17, 21)
ARCHIVE_VARIABLE = "LAYOUTFLOW_RECORD_CLASSES_IN"
"""Set while the warm-up job runs."""


def java_binary() -> Path | None:
    home = os.environ.get("JAVA_HOME")
    found = shutil.which(f"{home}/bin/java" if home else "java")
    return Path(found).resolve() if found else None


def require_java() -> str:
    """Returns the version."""
    binary = java_binary()
    version = _java_version(binary) if binary else None
    if version and version.partition(".")[0] in map(str, SUPPORTED_JAVA):
        return version
    command = "brew install openjdk@17" if sys.platform == "darwin" else "sudo apt-get install openjdk-17-jre-headless"
    home = os.environ.get("JAVA_HOME")
    found = (
        f"{binary} is Java {version}" if version else f"there is none in {f'JAVA_HOME ({home})' if home else 'PATH'}"
    )
    raise SetupError(f"Spark 4.1 needs Java 17 or 21, and {found}. Run `{command}`, and point JAVA_HOME at it.")


@cache
def _java_version(binary: Path) -> str | None:
    answer = subprocess.run([binary, "-Xshare:auto", "-version"], capture_output=True, text=True, check=False)
    found = re.search(r'version "([^"]+)"', answer.stderr)
    return found[1] if found else None


def class_archive(jars: Sequence[Path]) -> Path:
    """The class-data-sharing archive for this Java and these jars, whether or not it has been made."""
    files = [java_binary(), *jars, *sorted((spark_home() / "jars").iterdir())]
    identity = [(str(file), file.stat().st_size, file.stat().st_mtime) for file in files if file]
    return cache_folder() / "classes" / f"{hashlib.sha256(repr(identity).encode()).hexdigest()[:20]}.jsa"


def local_java_options(jars: Sequence[Path], has_little_work: bool) -> list[str]:
    options = ["-XX:+UseParallelGC", "-XX:-UsePerfData", "-Xlog:disable"]
    if has_little_work:
        options.append("-XX:TieredStopAtLevel=1")  # The optimizing compiler would not earn its time back.
    if recording := os.environ.get(ARCHIVE_VARIABLE):
        options.append(f'"-XX:ArchiveClassesAtExit={recording}"')
    elif (archive := class_archive(jars)).exists():
        options.append(f'"-XX:SharedArchiveFile={archive}"')
    return options
