"""Compaction: an ordinary write of a table's own files, verified by row count and checksum."""

from collections import Counter
from dataclasses import replace
from functools import partial

from layoutflow.errors import ConflictError, TableError
from layoutflow.formats.records import Record
from layoutflow.formats.registry import open_table
from layoutflow.formats.staging import Staging
from layoutflow.plan.compaction import CompactionPlan
from layoutflow.results import Outcome, RowCounts, WriteSummary
from layoutflow.stores.registry import storage_for
from layoutflow_spark.engine import Engine
from layoutflow_spark.formats.registry import spark_format
from layoutflow_spark.read.scans import OPENING_COST_BYTES, TableScan
from layoutflow_spark.run.file_survey import survey
from layoutflow_spark.write.for_table import spec_for
from layoutflow_spark.write.layout_write import LayoutWrite
from layoutflow_spark.write.observed_order import observed_order
from layoutflow_spark.write.spill import Spill, spill_scan


def compact(engine: Engine, plan: CompactionPlan) -> Outcome:
    table = plan.table
    if plan.needs_optimize:
        engine.progress(f"optimizing {len(plan.files):,} file(s)")
        spark_format(table).optimize(engine, table, plan.layout, plan.partitions)
        after = open_table(table.path)
        files = ([file for file in each.files if file.folder in plan.partitions] for each in (table, after))
        return Outcome(version=after.state.version, write=WriteSummary.between(*files))
    try:
        with table.staging() as staging:
            return _rewrite(engine, plan, staging)
    except FileNotFoundError as error:
        raise ConflictError(f"Another job removed a file of {table.path}.") from error


def _rewrite(engine: Engine, plan: CompactionPlan, staging: Staging) -> Outcome:
    table, own = plan.table, plan.table.state.description
    workers = engine.workers(sum(file.bytes + OPENING_COST_BYTES // 4 for file in plan.files))
    spec = replace(
        spec_for(plan.layout, own.columns if own else {}, staging.path, table, own),
        has_checksum=True,
    )
    spec, files = replace(spec, partition_limit=len(plan.files), file_limit=10 * spec.file_limit), plan.files
    if own is None or table.schema is not None:
        spec, files = survey(table.path, files, spec, workers)
        spec = replace(spec, row_order=spec.row_order or observed_order(table.path, files, spec))
    scans = TableScan(table.path, None, int96_unit=spec.style.int96_unit or "us").over(files, workers.parallelism)
    spill = Spill.of(workers.map(partial(spill_scan, spec), scans))
    write = LayoutWrite(engine, spec, spill)
    staged = write.write()

    row_count, checksums = sum(file.rows for file in files), Counter[str]()
    for done in staged:
        checksums[done.file.folder] += done.checksum
    differing = [folder for folder in spill.checksums if (checksums[folder] - spill.checksums[folder]) % (1 << 64)]
    if differing or sum(done.file.rows for done in staged) != row_count:
        raise TableError(
            f"{table.path} {''.join(differing[:1])}: the rewritten rows or types differ from the originals. "
            "Nothing was changed."
        )
    if plan.listed:
        now = {file.path: file for file in storage_for(table.path).walk(table.path)}
        if any(now.get(plan.listed[file.path].path) != plan.listed[file.path] for file in files):
            raise ConflictError(f"Another job changed a file of {table.path}.")

    record = Record(
        staging=staging.name, add=tuple(done.file for done in staged), remove=tuple(file.path for file in files)
    )
    state = staging.commit(record, {done.file.path: done.statistics for done in staged})
    rows = RowCounts(read=row_count, kept=row_count, written=row_count)
    return Outcome(version=state.version, rows=rows, write=write.summary(staged).in_place_of(files))
