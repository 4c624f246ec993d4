"""Works out from a table's records which periods it holds, and which it lacks."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date

from layoutflow.errors import LayoutflowError
from layoutflow.formats.records import Batch, Description, Writer
from layoutflow.formats.registry import open_table
from layoutflow.formats.snapshot import Snapshot
from layoutflow.formats.table_state import TableState
from layoutflow.layout.hive_paths import partition_values
from layoutflow.model.periods import Day, Month, Period, Week, is_date_key, label, period_named, start_of
from layoutflow.model.pipeline import Pipeline
from layoutflow.results import Coverage, Span, SpanKind


def writer_of(pipeline: Pipeline, step: str, state: TableState) -> Writer:
    """What a step has put into its table. Its scope finds that also under a former name, since no two share one."""
    alike = (writer for writer in state.writers.values() if writer.scope == pipeline.tables[step].scope)
    return state.writers.get(f"{pipeline.name}.{step}") or next(alike, Writer())


def period_of(stored: Description, timezone: str = "UTC") -> Period:
    """What each batch of the table covers."""
    period = stored.period
    return period_named(period.name, period.timezone, period.fields) if period else Day(timezone)


def coverage_of_table(snapshot: Snapshot) -> Coverage | None:
    """For a table whose pipeline is not at hand."""
    state = snapshot.state
    if not (state.description and state.description.keeps_batches and len(state.writers) == 1):
        return None
    (writer,), period = state.writers.values(), period_of(state.description)
    return _coverage(_batch_kinds(snapshot, writer, period), period, "missing")


def coverage_of_step(pipeline: Pipeline, step: str, snapshot: Snapshot, due: date | None = None) -> Coverage | None:
    """None for a table that is not made period by period. Periods after its newest, up to `due`, are awaited."""
    state, stored = snapshot.state, snapshot.state.description
    if not (stored and step in pipeline.tables) or stored.is_replaced_whole:
        return None
    gap: SpanKind = "absent" if _may_be_absent(pipeline, step) else "missing"
    if not stored.takes_batches:
        return _of_dates(snapshot, stored, gap)
    if not (stored.keeps_batches or _comes_by_period(pipeline, pipeline.tables[step].main_input)):
        return None
    period = period_of(stored, pipeline.timezone)
    last = due and period.last_finished(pipeline.batch_period.interval(due).end)
    kinds = _batch_kinds(snapshot, writer_of(pipeline, step, state), period)
    return _coverage(kinds, period, gap, last, clock=pipeline.batch_period)


def _may_be_absent(pipeline: Pipeline, name: str) -> bool:
    """Whether all sources that bring this table's rows are optional."""
    if name in pipeline.tables:
        return all(_may_be_absent(pipeline, read) for read in pipeline.tables[name].row_inputs)
    return name in pipeline.sources and pipeline.sources[name].optional


def _comes_by_period(pipeline: Pipeline, name: str) -> bool:
    """A merge of anything else has a batch only for the periods in which its input changed."""
    if (source := pipeline.sources.get(name)) and source.format != "table":
        return source.is_dated
    if not source:
        return name in pipeline.tables and pipeline.tables[name].mode == "append"
    with suppress(LayoutflowError):  # The other pipeline's table is not what is being judged.
        stored = open_table(pipeline.table_ref(name), read_only=True).state.description
        return stored is not None and stored.keeps_batches
    return False


def _batch_kinds(snapshot: Snapshot, writer: Writer, period: Period) -> dict[date, SpanKind]:
    expired, kinds = snapshot.state.expired.keys() & writer.batches.keys(), dict[date, SpanKind]()
    left = {key for file in set.union(*snapshot.files_of(expired)) for key in snapshot.batches_in(file)}

    def kind_of(key: str, batch: Batch) -> SpanKind:
        if batch.is_lost or batch.is_retracted:
            return "lost" if batch.is_lost else "retracted"
        if key in expired and key not in left:
            return "expired"
        return "adopted" if key == writer.adopted_through else "partly_expired" if key in expired else "held"

    for key, batch in writer.batches.items():
        if key >= writer.adopted_through:
            with suppress(ValueError, OverflowError):  # Others can put any value in a Delta table's `_batch`.
                kinds[_start(key, period)] = kind_of(key, batch)
    return kinds


def _start(key: str, period: Period) -> date:
    return period.containing(period.moment(start_of(key)))


def _of_dates(snapshot: Snapshot, stored: Description, gap: SpanKind) -> Coverage | None:
    """A table without batches is judged by its partitions, if one column of them is a date."""
    columns = [name for name in stored.layout.partition_by if stored.columns.get(name) == "date"]
    if len(columns) != 1:
        return None
    state, kinds = snapshot.state, dict[date, SpanKind]()
    found: Mapping[SpanKind, set[str]] = {
        "emptied": set(state.folder_versions),
        "expired": state.expired_folders,
        "held": {file.folder for file in snapshot.files},
    }
    for kind, folders in found.items():
        values = (partition_values(folder).get(columns[0]) for folder in folders)
        kinds |= {date.fromisoformat(value): kind for value in values if value and is_date_key(value)}
    # A rollup names each month or week by its first day, and the days between are no gap.
    fitting = (
        period for period in (Month(), Week()) if len(kinds) > 1 and all(_start(str(at), period) == at for at in kinds)
    )
    return _coverage(kinds, next(fitting, Day()), gap, column=columns[0])


def _coverage(
    kinds: Mapping[date, SpanKind],
    period: Period,
    gap: SpanKind,
    last: date | None = None,
    column: str | None = None,
    clock: Period | None = None,
) -> Coverage | None:
    """Hours are named by `clock`, as a user would type them for a run."""
    if not kinds:
        return None
    runs = list(_runs(kinds, period, gap))
    if last and last > (newest := max(kinds)):
        runs.append(("awaited", period.step(newest, 1), last))
    spans, counts = [], Counter[SpanKind]()
    for kind, first, end in runs:
        count = 0 if kind == "adopted" else period.count(first, end)
        since, until = (label((clock or period).local(start)) for start in (first, end))
        spans.append(Span(kind=kind, first=None if kind == "adopted" else since, last=until, count=count))
        counts[kind] += count
    return Coverage(period=period.name, column=column, spans=tuple(spans), counts=counts)


def _runs(kinds: Mapping[date, SpanKind], period: Period, gap: SpanKind) -> Iterator[tuple[SpanKind, date, date]]:
    """Joins neighbours of one kind, and fills in the gaps without going through their periods."""
    first, *others = sorted(kinds)
    end = first
    for start in others:
        following = period.step(end, 1)
        # What never came between two expired periods would be gone by now, and must not stay a gap for ever.
        has_gap = following < start and not kinds[first] == kinds[start] == "expired"
        if has_gap or kinds[start] != kinds[first]:
            yield kinds[first], first, end
            first = start
        if has_gap:
            yield gap, following, period.step(start, -1)
        end = start
    yield kinds[first], first, end
