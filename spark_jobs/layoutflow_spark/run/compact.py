"""Compaction: an ordinary write of a table's own files, verified before any of them is removed."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import inf

from layoutflow.errors import ConflictError, TableError, cannot_compact
from layoutflow.formats.fingerprints import fingerprints
from layoutflow.formats.records import Record
from layoutflow.formats.registry import open_table
from layoutflow.formats.staging import Staging, staged_path
from layoutflow.formats.table_state import TableState
from layoutflow.layout.data_file import DataFile, by_folder
from layoutflow.layout.parquet.survey import read_kinds
from layoutflow.plan.compaction import CompactionPlan
from layoutflow.plan.rewrites import Rewrite
from layoutflow.results import Outcome, RowCounts, WriteSummary
from layoutflow.stores.registry import storage_for
from layoutflow_spark.engine import Engine
from layoutflow_spark.formats.registry import spark_format
from layoutflow_spark.read.scans import TableScan
from layoutflow_spark.read.sources.splitting import OPENING_COST_BYTES
from layoutflow_spark.tasks import Workers
from layoutflow_spark.write.exchange.registry import exchange_for
from layoutflow_spark.write.for_table import spec_for
from layoutflow_spark.write.layout_write import LayoutWrite, TooManyFilesError
from layoutflow_spark.write.observed_order import observed_order
from layoutflow_spark.write.parquet_files import StagedFile, write_empty_files
from layoutflow_spark.write.spec import FileStyle, WriteSpec

MOST_GROWTH = 20
"""How many times the files that the old bytes would fill a compaction may write."""


def compact(engine: Engine, plan: CompactionPlan) -> Outcome:
    try:
        return _compact(engine, plan)
    except FileNotFoundError as error:
        raise ConflictError(f"Another job removed a file of {plan.table.path}.", code="conflict") from error
    except ConflictError:
        raise
    except TooManyFilesError:
        reason = (
            f"it would grow over {MOST_GROWTH} times, as when each new file must repeat a categorical's whole "
            "dictionary. Raise the target file size"
        )
        raise cannot_compact(plan.table.path, reason, code="layout_limit") from None
    except Exception:
        # A file that its owner rewrites under us can fail in any way.
        _require_unchanged(plan)
        raise


def _compact(engine: Engine, plan: CompactionPlan) -> Outcome:
    table, workers = plan.table, _workers_for(engine, plan.files)
    rewrites = plan.rewrites(partial(_in_parts, workers, partial(read_kinds, table.path)))
    if rewrites is None:
        return _optimize(engine, plan)
    # Before the rows are read, so that a file which changes from here on no longer matches.
    originals = dict(zip(plan.listed, _in_parts(workers, fingerprints, list(plan.listed.values())), strict=True))
    with table.staging() as staging:
        results = [_write(engine, plan, rewrite, staging) for rewrite in rewrites]
        staged = [done for files, _ in results for done in files]
        _copy_permissions(plan, staging, [done.file for done in staged])
        _require_unchanged(plan)
        record = Record(
            staging=staging.name,
            add=tuple(done.file for done in staged),
            remove=tuple(file.path for file in plan.files),
            originals=originals,
        )
        state = staging.commit(record, {done.file.path: done.statistics for done in staged})
    row_count = sum(done.file.rows for done in staged)
    return Outcome(
        version=_own_version(plan, state),
        rows=RowCounts(read=row_count, kept=row_count, written=row_count),
        write=_total([summary for _, summary in results]).in_place_of(plan.files),
    )


def _own_version(plan: CompactionPlan, after: TableState) -> int:
    """The version that a compaction answers for. A later one holds commits that its plan did not see."""
    return min(after.version, plan.table.state.version + 1)


def _optimize(engine: Engine, plan: CompactionPlan) -> Outcome:
    """Has the table's format compact the partitions in its own way."""
    engine.progress(f"optimizing {len(plan.files):,} file(s)")
    spark_format(plan.table).optimize(engine, plan.table, plan.layout, plan.partitions)
    after = open_table(plan.table.ref)
    files = ([file for file in each.files if file.folder in plan.partitions] for each in (plan.table, after))
    return Outcome(version=_own_version(plan, after.state), write=WriteSummary.between(*files))


def _write(
    engine: Engine, plan: CompactionPlan, rewrite: Rewrite, staging: Staging
) -> tuple[list[StagedFile], WriteSummary]:
    """Stages the replacements of some partitions' files, and compares their rows with the originals'."""
    path, spec = plan.table.path, _spec(plan, rewrite, staging)
    workers = _workers_for(engine, rewrite.files)
    scans = TableScan(path, None, open_parquet=spec.style.open).over(rewrite.files, workers.parallelism)
    exchange = exchange_for(engine, spec)
    exchange.add_scans(scans, workers)
    write = LayoutWrite(engine, exchange)
    staged = write.write()
    if rewrite.template:
        # Nothing but its files holds the schema of a plain Parquet table.
        staged += write_empty_files(spec, {file.folder for file in rewrite.files} - exchange.totals.folders)
    checksums, missing_rows = Counter(exchange.totals.checksums), Counter[str]()
    for file in rewrite.files:
        missing_rows[file.folder] += file.rows
    for done in staged:
        checksums[done.file.folder] -= done.checksum
        missing_rows[done.file.folder] -= done.file.rows
    for folder, count in missing_rows.items():
        if count or checksums[folder] % (1 << 64):
            raise TableError(
                f"{path}/{folder}: the rewritten rows or types differ from the originals. Nothing was changed.",
                code="verification_failed",
            )
    return staged, write.summary(staged)


def _spec(plan: CompactionPlan, rewrite: Rewrite, staging: Staging) -> WriteSpec:
    table, own, order = plan.table, plan.table.state.description, rewrite.encoding.order
    declared = spec_for(plan.layout, {}, staging.path, table, own)

    def in_targets(file: DataFile) -> float:
        return file.bytes / plan.layout.target_file_size + file.rows / (plan.layout.max_rows_per_file or inf)

    spec = replace(
        declared,
        schema=rewrite.schema,
        partition_limit=len(plan.partitions),
        file_limit=MOST_GROWTH * (len(plan.partitions) + round(sum(map(in_targets, rewrite.files)))),
        row_order=tuple(key.column for key in order),
        style=FileStyle(
            compression=plan.layout.compression if own else rewrite.encoding.codec,
            template=rewrite.template,
            footer_keys=rewrite.footer_keys,
            packings=rewrite.encoding.packings,
            name_prefix=rewrite.name_prefix,
            bloom_filters=rewrite.encoding.bloom_filters,
            descending=frozenset(key.column for key in order if key.descending),
            nulls_last=frozenset(key.column for key in order if not key.nulls_first),
        ),
        has_checksum=True,
    )
    if own or order:
        return spec
    return replace(spec, row_order=observed_order(table.path, rewrite.files, rewrite.sortable_columns, spec))


def _copy_permissions(plan: CompactionPlan, staging: Staging, new_files: Sequence[DataFile]) -> None:
    for folder, files in by_folder(new_files).items():
        staging.storage.copy_permissions(
            [f"{plan.table.path}/{file.path}" for file in plan.partitions[folder]],
            [staged_path(plan.table.ref, staging.name, file.path) for file in files],
        )


def _require_unchanged(plan: CompactionPlan) -> None:
    """Another job's Parquet table has no log that would tell of a conflict, so its listing must."""
    if plan.listed and not set(storage_for(plan.table.path).walk(plan.table.path)).issuperset(plan.listed.values()):
        raise ConflictError(f"Another job changed a file of {plan.table.path}.", code="conflict")


def _workers_for(engine: Engine, files: Sequence[DataFile]) -> Workers:
    return engine.workers(sum(file.bytes + OPENING_COST_BYTES // 4 for file in files))


def _in_parts[Item, Result](
    workers: Workers, function: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item]
) -> list[Result]:
    """Shares the items evenly among the workers, and returns the results in their order."""
    step = max(1, -(-len(items) // workers.parallelism))
    parts = workers.map(function, [items[at : at + step] for at in range(0, len(items), step)])
    return [result for part in parts for result in part]


def _total(summaries: Sequence[WriteSummary]) -> WriteSummary:
    counts = ("partitions", "planned_files", "planned_bytes", "files", "bytes", "recut_partitions")
    largest = sorted((entry for summary in summaries for entry in summary.largest), key=lambda entry: -entry[2])
    totals = {name: sum(getattr(summary, name) for summary in summaries) for name in counts}
    return WriteSummary(**totals, largest=tuple(largest[:10]))
