"""In a task: looks at the rows on their way to the writer."""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from layoutflow.layout.hive_paths import value_text
from layoutflow.stores.registry import storage_for
from layoutflow_spark.checks.screening import doubtful_rows
from layoutflow_spark.checks.spec import CheckSpec, Observed, row_texts
from layoutflow_spark.checks.unique import KeyWriter, comparable
from layoutflow_spark.read.scans import EXAMPLE_COUNT, Rows, conform
from layoutflow_spark.write.partitioned import partition_value


def observing(spec: CheckSpec, source: Iterable[Rows], found: list[Observed]) -> Iterator[Rows]:
    """Yields the rows as they are. Once they have all been taken, it adds what it has seen to `found`."""
    schema, observed = spec.schema_of(spec.needed), Observed()
    keys, for_rules = KeyWriter(spec), None
    with ExitStack() as files:
        for rows in source:
            # Rows that have a folder already are stored ones, which are only rewritten.
            if len(rows.batch) and rows.folder is None:
                batch = conform(rows.batch, schema) if schema.names else rows.batch
                _count_parts(spec, batch, observed)
                for name, column, is_bad in _failures(spec, batch):
                    examples = rows.batch.take(pc.indices_nonzero(is_bad)[:EXAMPLE_COUNT])
                    shown = spec.schema_of([column, *spec.naming, *spec.schema.names])
                    observed.violations[name].add(is_bad.true_count, row_texts(conform(examples, shown)))
                if spec.key:
                    keys.add(batch)
                if spec.for_rules and len(doubtful := _for_spark(spec, batch)):
                    for_rules = for_rules or _rule_file(spec, observed, files)
                    for_rules.write_batch(doubtful)
            yield rows
    observed.key_files += keys.close()
    found.append(observed)


def _count_parts(spec: CheckSpec, batch: pa.RecordBatch, observed: Observed) -> None:
    if not spec.part_by:
        observed.rows[()] += len(batch)
        return
    # Numbered, so that no column's name can clash with that of the count.
    names = [str(number) for number in range(len(spec.part_by))]
    parts = pa.table(batch.select(spec.part_by).columns, names).group_by(names, use_threads=False)
    counted = parts.aggregate([([], "count_all")])
    for row, count in enumerate(counted["count_all"].to_pylist()):
        observed.rows[tuple(value_text(partition_value(counted[name], row)) for name in names)] += count


def _failures(spec: CheckSpec, batch: pa.RecordBatch) -> Iterator[tuple[str, str, pa.BooleanArray]]:
    """Each check that some of these rows fail, with its column and a mask of those rows."""
    for name, column in spec.not_null.items():
        if batch[column].null_count:
            yield name, column, batch[column].is_null()
    for name, (column, values) in spec.accepted.items():
        is_bad = pc.and_not(batch[column].is_valid(), pc.is_in(comparable(batch[column]), values))
        if is_bad.true_count:
            yield name, column, is_bad


def _for_spark(spec: CheckSpec, batch: pa.RecordBatch) -> pa.RecordBatch:
    named = batch.select(spec.for_rules)
    return doubtful_rows(spec.conditions, named) if spec.conditions else named


def _rule_file(spec: CheckSpec, observed: Observed, files: ExitStack) -> pq.ParquetWriter:
    path, schema = f"{spec.staging}/rules-{uuid.uuid4().hex}.parquet", spec.schema_of(spec.for_rules)
    observed.rule_files.append(path)
    # By the bounds Spark skips row groups in which no row can fail. Those of floats leave NaN out, and would hide it.
    bounded = [column.name for column in schema if not pa.types.is_floating(column.type)]
    sink = files.enter_context(storage_for(path).open_output(path))
    options = {"use_dictionary": False, "store_schema": False, "data_page_version": "1.0", "compression": "none"}
    return files.enter_context(pq.ParquetWriter(sink, schema, write_statistics=bounded, **options))
