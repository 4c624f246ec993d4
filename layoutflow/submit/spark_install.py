"""Where Spark is installed, and the private cache beside it."""

import os
import sys
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path

from layoutflow.errors import SetupError
from layoutflow.spark_releases import installed_release


def package_folder(name: str) -> Path:
    """Finds an installed package without importing it."""
    spec = find_spec(name)
    if spec is None or spec.origin is None:
        raise SetupError(f"The package {name} is not installed. Install layoutflow with pip.", code="bad_install")
    return Path(spec.origin).parent


def spark_home() -> Path:
    return Path(os.environ.get("SPARK_HOME") or package_folder("pyspark"))


def require_spark() -> str:
    """Returns Spark's version, or raises if its installation is not whole."""
    versions = {}
    for name in ("pyspark", "pyspark-client"):
        try:
            versions[name] = version(name)
        except PackageNotFoundError:
            continue
    if len(set(versions.values())) != 1 or not (spark_home() / "bin" / "spark-submit").exists():
        wanted = installed_release().version
        raise SetupError(
            f"Found {versions or 'no pyspark'} and Spark in {spark_home()}. pyspark and pyspark-client share files, "
            "so both must be there in one version: "
            f"pip install --force-reinstall --no-deps pyspark-client=={wanted} pyspark=={wanted}",
            code="bad_install",
        )
    return next(iter(versions.values()))


def cache_folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    folder = Path(os.environ.get("LAYOUTFLOW_CACHE") or Path(base) / "layoutflow")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def prefer_installed_pyspark() -> None:
    """Takes Spark's archives off Python's path.

    spark-submit puts them first. Python would compile pyspark.zip in each process, and read both again for each task.
    """
    sys.path[:] = [entry for entry in sys.path if not entry.endswith(("/pyspark.zip", "-src.zip", ".jar"))]
    for entry in [entry for entry in sys.path_importer_cache if ".zip" in entry or ".jar" in entry]:
        del sys.path_importer_cache[entry]
