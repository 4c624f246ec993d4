"""Records the classes that Spark loads, once, so that later local jobs start in half the time."""

import fcntl
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from layoutflow.errors import LayoutflowError, with_code
from layoutflow.formats.registry import FORMATS
from layoutflow.model.format_features import formats_with
from layoutflow.spark_releases import installed_release
from layoutflow.submit.jars import resolve_jars
from layoutflow.submit.jvm import ARCHIVE_VARIABLE, class_archive, require_java


def warm_up(packages: Sequence[str] = ()) -> None:
    archive = class_archive(resolve_jars(packages))
    archive.parent.mkdir(exist_ok=True)
    with archive.with_suffix(".lock").open("w") as lock, tempfile.TemporaryDirectory(dir=archive.parent) as temporary:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not archive.exists():
            recording = Path(temporary) / "classes.jsa"
            os.environ[ARCHIVE_VARIABLE] = str(recording)
            try:
                _run_every_kind_of_step(Path(temporary), packages)
            finally:
                del os.environ[ARCHIVE_VARIABLE]
            recording.rename(archive)


def _run_every_kind_of_step(folder: Path, packages: Sequence[str]) -> None:
    from layoutflow.model.pipeline import Pipeline
    from layoutflow.submit.launch import run_pipeline

    (folder / "rows.csv").write_text("id,name,ts,amount\n1,A,2026-01-01 10:00:00,1.50\n2,b,2026-01-02 10:00:00,2.00\n")
    clean = {
        "normalize": {"name": ["trim", "lower"]},
        "derive": {"day": "to_date(ts)"},
        "where": "id > 0",
        "dedupe": ["id"],
    }
    buckets = {"bucket_by": "id", "buckets": 2}
    tables: dict[str, object] = {
        "cleaned": {"input": "rows", "clean": clean, "layout": {"partition_by": "day"}},
        "facts": {"input": "cleaned", "clean": {"select": ["id", "amount", "day"]}, "layout": buckets},
        "names": {"input": "cleaned", "clean": {"select": ["id", "name"]}, "layout": buckets},
        "joined": {"input": "facts", "join": {"table": "names", "keys": "id"}},
        "summed": {
            "input": "joined",
            "aggregate": {"by": "day", "values": {"total": "sum(amount)", "ids": "count(distinct id)"}},
        },
        "queried": {
            "input": ["summed", "cleaned"],
            "sql": "SELECT day, total, name FROM summed JOIN cleaned USING (day)",
        },
    }
    formats = [found for found in FORMATS.values() if found.packages and set(found.packages) <= set(packages)]
    for name in (found.name for found in formats):
        merge = {"mode": "merge", "merge": {"keys": "id"}} if name in formats_with("merge") else {}
        tables[f"in_{name}"] = {"input": "cleaned", "format": name, "layout": {"partition_by": "day"}, **merge}
        tables[f"from_{name}"] = {"input": f"in_{name}", "format": name}
    comet = installed_release().comet
    implied = {comet, *(package for found in formats for package in found.packages)}
    columns = {"id": "bigint", "name": "string", "ts": "timestamp", "amount": "decimal(10,2)"}
    settings = {
        "name": "warm_up",
        "warehouse": "warehouse",
        "folder": folder,
        "spark": {"comet": comet in packages, "packages": [name for name in packages if name not in implied]},
        "sources": {"rows": {"path": "rows.csv", "format": "csv", "columns": columns}},
        "tables": tables,
    }
    run_pipeline(Pipeline.model_validate(settings))


if __name__ == "__main__":
    try:
        require_java()
        warm_up(
            [package for name in sys.argv[1:] for package in (FORMATS[name].packages if name in FORMATS else [name])]
        )
    except LayoutflowError as error:
        sys.exit(with_code(error))
