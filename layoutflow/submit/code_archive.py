"""The Python code that travels with a job."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from layoutflow.submit.job import Job
from layoutflow.submit.spark_install import package_folder


def code_archives(job: Job, folder: Path, is_local: bool) -> Sequence[Path]:
    """Zips the modules beside the pipeline file and, unless Spark is local, layoutflow's own packages."""
    members = {} if is_local else own_modules()
    tables, root = job.pipeline.tables, job.pipeline.folder
    modules = {
        python.partition(":")[0].partition(".")[0]
        for step in job.steps
        if step in tables and (python := tables[step].python)
    }
    if modules:
        packages = {*(root / module for module in modules), *(marker.parent for marker in root.glob("*/__init__.py"))}
        files = [*root.glob("*.py"), *(file for package in packages for file in package.rglob("*.py"))]
        members = {str(file.relative_to(root)): file for file in files} | members
    return [write_archive(folder / "layoutflow-code.zip", members)] if members else []


def own_modules() -> dict[str, Path]:
    """The files of the packages that executors need, by their names in an archive."""
    roots = map(package_folder, ("layoutflow", "layoutflow_spark"))
    return {str(file.relative_to(root.parent)): file for root in roots for file in root.rglob("*.py")}


def write_archive(path: Path, members: Mapping[str, Path]) -> Path:
    with zipfile.ZipFile(path, "w", strict_timestamps=False) as archive:
        for parent in {str(parent) for name in members for parent in Path(name).parents[:-1]}:
            archive.mkdir(parent)
        for name, file in members.items():
            archive.write(file, name)
    return path
