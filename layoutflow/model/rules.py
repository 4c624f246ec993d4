"""Refuses pipelines that would be silently wrong, and names the right form."""

from collections.abc import Collection, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import combinations

from layoutflow.errors import nearest
from layoutflow.model.base import Location, Problems
from layoutflow.model.expressions import (
    TIME_PARAMETERS,
    clock_in,
    compared_placeholder,
    generator_in,
    parameters_in,
    variable_in,
)
from layoutflow.model.format_features import FORMAT_FEATURES, formats_with
from layoutflow.model.periods import Day, Period
from layoutflow.model.slice_rules import Shape, Slicing
from layoutflow.model.source import Source
from layoutflow.model.table import SAFE_RETENTION, Table, scopes_are_disjoint
from layoutflow.model.table_ref import REJECTS_SUFFIX


def writers_of(name: str, tables: Mapping[str, Table]) -> list[str]:
    """The steps that write the stored table which `name` stands for."""
    stored_name = (tables[name].into if name in tables else None) or name
    return [step for step, table in tables.items() if (table.into or step) == stored_name]


def graph_problems(
    sources: Mapping[str, Source],
    tables: Mapping[str, Table],
    period: Period | None,
    params: Collection[str] | None,
    broken: Collection[str] = (),
) -> Problems:
    """Checks the sources and tables together.

    The `broken` ones have errors of their own, and count as declared. So has a `period` or `params` that is None.
    """
    shapes = declared_shapes(sources, tables, period or Day())
    stored_names = {table.into or name for name, table in tables.items()}
    known = {*sources, *tables, *stored_names, *broken}
    for name, source in sources.items():
        yield from _under(("sources", name), source.problems())
        if source.is_dated and (problem := source.dated_path("UTC").problem(period)):
            yield ("sources", name, "path"), problem
        if name in tables or name in stored_names:
            yield ("sources", name), "A table has this name. Rename one."
    for name, table in tables.items():
        where = ("tables", name)
        for read in table.reads:
            if read not in known:
                key = "input" if read in table.input else "join"
                yield (*where, key), f"{read!r} is no source or table. {nearest(read, known - {name})}"
        if name.endswith(REJECTS_SUFFIX) and name.removesuffix(REJECTS_SUFFIX) in stored_names:
            yield where, "This is where another table's rejected rows go. Choose another name."
        if twins := [other for other in known if other != name and other.lower() == name.lower()]:
            yield where, f"This differs from {twins[0]!r} only in case, which Spark ignores. Rename one."
        yield from _under((*where, "layout"), table.layout.problems())
        yield from _under((*where, "checks"), table.checks.problems())
        for check in (_transform_problems, _format_problems, _incremental_problems):
            yield from _under(where, check(table))
        yield from _under(where, _expression_problems(table, params))
        yield from _under(where, Slicing(table, shapes, period or Day()).problems())
        if table.mode is None and (
            dated := [read for read in table.reads if shapes.get(read, Shape()).is_dated_source]
        ):
            advice = "Say mode: append to keep each delivery, or replace for the latest."
            yield (*where, "mode"), f"{dated[0]} has a {{date}} path. {advice}"
        yield from _under(where, _retention_problems(table, tables))
    for stored_name in sorted(stored_names):
        for first, second in combinations(writers_of(stored_name, tables), 2):
            if not scopes_are_disjoint(tables[first].scope, tables[second].scope):
                yield ("tables", second), f"{first} also writes {stored_name}. Only merges with disjoint scopes can."
    graph = {
        name: [step for read in table.reads for step in writers_of(read, tables)] for name, table in tables.items()
    }
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        cycle = error.args[1]
        yield ("tables", cycle[0]), f"These tables feed each other in a cycle: {' -> '.join(cycle)}. Break it."


def source_shape(source: Source, timezone: str) -> Shape:
    return Shape(source.dated_path(timezone).period if source.is_dated else None)


def declared_shapes(sources: Mapping[str, Source], tables: Mapping[str, Table], period: Period) -> dict[str, Shape]:
    """The shape of each input, as far as the file tells it."""
    shapes = {
        name: source_shape(source, period.timezone) for name, source in sources.items() if source.format != "table"
    }
    # An append table has the batches of its main input, so each round learns of those one step further down.
    for _ in tables:
        known = len(shapes)
        for name, table in tables.items():
            if name not in shapes and (table.mode != "append" or table.main_input in shapes):
                batches = Slicing(table, shapes, period).period if table.mode == "append" else None
                shapes[name] = shapes[table.into or name] = Shape(batches, table.layout.partition_by)
        if len(shapes) == known:
            break
    return shapes


def _under(prefix: Location, problems: Problems) -> Problems:
    return (((*prefix, *where), what) for where, what in problems)


def _retention_problems(table: Table, tables: Mapping[str, Table]) -> Problems:
    if table.retain is not None and table.retain.days < 1:
        yield ("retain",), "Days are dropped whole. Say at least 1d."
    if table.retain and table.write_mode == "replace":
        yield ("retain",), "A replace table has what its input has. Filter that, or name another mode."
    if table.retain and table.scope:
        yield ("retain",), "This would drop the other scopes' rows too. Use layoutflow delete on a shared table."
    for name in table.row_inputs if table.write_mode == "replace" else ():
        if table.input[name] != "all" and any(tables[step].retain for step in writers_of(name, tables)):
            advice = f"To keep its history, use mode: replace_partitions by date. To lose it, say {name}: all."
            yield ("input",), f"{name} has retain, so this table would lose the days that expire. {advice}"


def _transform_problems(table: Table) -> Problems:
    custom = table.sql or table.python
    if (table.sql and table.python) or (custom and (table.clean or table.join or table.aggregate)):
        yield ("sql" if table.sql else "python",), "This stands alone. Move the other transform to a table of its own."
    if len(table.row_inputs) > 1 and not custom:
        yield ("input",), "Only sql and python take several inputs. Use join for the others."
    for name, text in table.clean.derive.items() if table.clean and not table.can_add_rows else ():
        if function := generator_in(text):
            yield ("clean", "derive", name), f"{function} makes several rows of one, which clean cannot. Use sql."
    for join in table.join:
        if join.strategy == "broadcast" and join.how in ("right", "full"):
            yield ("join",), f"Spark cannot broadcast the right side of a {join.how} join. Use strategy: auto."


def _format_problems(table: Table) -> Problems:
    layout = table.layout
    if (table.mode == "merge") != bool(table.merge):
        yield ("merge",), "mode: merge and merge: {keys: [...]} go together. Give both."
    features = FORMAT_FEATURES[table.format]
    used: dict[Location, str | None] = {
        ("mode",): "merge" if table.mode == "merge" else None,
        ("vacuum",): "vacuum" if table.vacuum else None,
        **{("layout", key): key if getattr(layout, key) else None for key in ("cluster_by", "zorder_by")},
    }
    for where, feature in used.items():
        if feature and feature not in features:
            yield where, f"This needs format: {' or '.join(formats_with(feature))}."
    if layout.buckets and "buckets" not in features:
        others = " or ".join(formats_with("buckets"))
        yield ("layout", "buckets"), f"{table.format.title()} has no buckets. Use cluster_by, or format: {others}."
    if table.vacuum is not None and table.vacuum < SAFE_RETENTION:
        yield ("vacuum",), "Under 7d, files vanish beneath running readers and writers. Use 7d or more."
    for column, values in table.scope.items():
        if column not in layout.partition_by or not values:
            yield ("merge", "scope"), f"{column!r} must be in partition_by and have a value to keep writers apart."
    if table.merge and (layout.distribute or layout.max_rows_per_file):
        yield ("layout",), "A merge places its rows itself. Take out distribute and max_rows_per_file."


def _incremental_problems(table: Table) -> Problems:
    if table.write_mode == "replace":
        return
    clean, partition_by = table.clean, set(table.layout.partition_by)
    dedupe = clean.dedupe if clean else None
    if (table.sql or table.python) and not table.incremental:
        yield (
            ("mode",),
            f"With {table.mode}, your code sees only part of its input. If it is right on any part, "
            "say incremental: true; otherwise use mode: replace.",
        )
    if any(join.how in ("right", "full") for join in table.join):
        yield ("join",), "Right and full joins need the whole left side. Use mode: replace, or how: left."
    if any(join.table == table.main_input for join in table.join):
        yield ("join",), f"With {table.mode}, a join to the input itself would see only part of it. Use mode: replace."
    if table.takes_batches and table.aggregate:
        yield ("aggregate",), "Late rows would give a group two rows. Use mode: replace_partitions."
    if table.mode == "append":
        if dedupe and dedupe.within != "batch":
            yield ("clean", "dedupe"), "append cannot see earlier batches. Say within: batch, or use mode: merge."
        if table.layout.buckets:
            yield (
                ("layout", "buckets"),
                "Each append would add a file to each bucket. Use replace or replace_partitions.",
            )
    if table.mode == "replace_partitions":
        if not partition_by:
            yield ("layout",), "replace_partitions needs partition_by."
        if table.aggregate and (missing := partition_by - set(table.aggregate.by)):
            yield ("aggregate", "by"), f"A group would span partitions. Add {', '.join(sorted(missing))}."
        if dedupe and dedupe.keys and not table.has_window and (missing := partition_by - set(dedupe.keys)):
            yield ("clean", "dedupe"), f"Duplicates could span partitions. Add {', '.join(sorted(missing))} to keys."


def _expression_problems(table: Table, params: Collection[str] | None) -> Problems:
    for where, text in (table.expressions | table.checks.expressions).items():
        if name := variable_in(text):
            advice = f"Declare params: {{{name.lower()}: '${{{name}}}'}}, and write :{name.lower()} with no quotes."
            yield where, f"${{{name}}} is not expanded in an expression. {advice}"
        if quoted := compared_placeholder(text):
            yield where, f"{quoted} is plain text here. Write :date, :start, :end or a param's :name, with no quotes."
        for name in parameters_in(text) if params is not None else ():
            if name not in (known := (*TIME_PARAMETERS, *(params or ()))):
                yield where, f":{name} is not declared under params. {nearest(name, known)}"
        may_stamp = where[-1] not in ("where", "delete_when")
        if table.write_mode != "replace" and where[0] != "checks" and (call := clock_in(text, but_stamps=may_stamp)):
            yield (
                where,
                f"With {table.mode}, {call} would make the rows depend on when they were computed. "
                "Use :date, :start or :end. To record the time, give it a column of its own.",
            )
