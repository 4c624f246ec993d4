"""What validation needs to know of a query's structure. The parser is imported only where it is needed."""

import re
from collections.abc import Collection, Iterator, Mapping

from layoutflow.model.expressions import code_of


def has_union(query: str) -> bool:
    return re.search(r"\bunion\b", code_of(query), re.IGNORECASE) is not None


def union_branches(query: str) -> Iterator[list[set[str]]]:
    """For each UNION whose rows can reach the result: the tables, in lower case, that each side reads.

    Raises ValueError if the query has a UNION and cannot be parsed.
    """
    if not has_union(query):
        return
    from sqlglot import ParseError, TokenError, exp, parse_one

    try:
        tree = parse_one(query, dialect="spark")
    except (ParseError, TokenError) as error:
        raise ValueError(str(error).splitlines()[0]) from None
    named = {cte.alias.lower(): cte.this for cte in tree.find_all(exp.CTE)}

    def tables_in(node: exp.Expression, within: frozenset[str]) -> set[str]:
        # A table that only filters, as in WHERE id IN (SELECT ...), brings no rows.
        parts = node.walk(prune=lambda part: isinstance(part, exp.Where | exp.Having))
        names = {part.name.lower() for part in parts if isinstance(part, exp.Table)}
        inner = names & named.keys() - within
        return (names - inner).union(*(tables_in(named[name], within | {name}) for name in inner))

    for union in tree.find_all(exp.Union):
        if not union.find_ancestor(exp.Where, exp.Having):
            around = frozenset([cte.alias.lower()] if (cte := union.find_ancestor(exp.CTE)) else ())
            yield [tables_in(side, around) for side in (union.this, union.expression)]


def columns_in(expression: str) -> set[str] | None:
    """The columns that an expression names, in lower case. None if it cannot be parsed."""
    from sqlglot import ParseError, TokenError, exp, parse_one

    try:
        return {column.parts[0].name.lower() for column in parse_one(expression, dialect="spark").find_all(exp.Column)}
    except ParseError, TokenError:
        return None


def split_select(query: str) -> tuple[dict[str, str], str]:
    """The expression of each column that a query selects, and the rest of it. Without a plain list, all is rest."""
    from sqlglot import ParseError, TokenError, exp, parse_one

    try:
        tree = parse_one(query, dialect="spark")
    except ParseError, TokenError:
        return {}, query
    if not isinstance(tree, exp.Select) or tree.args.get("distinct"):
        return {}, query
    parts = {part.alias_or_name or part.sql("spark"): part.unalias().sql("spark") for part in tree.expressions}
    tree.set("expressions", [exp.Star()])
    return parts, tree.sql("spark", comments=False)


def passed_through(query: str, columns: Collection[str]) -> dict[str, str]:
    """The result's name for each of these columns, in lower case, that a query only hands on.

    Empty unless it reads one table, and rows that differ in these columns have no bearing on each other.
    """
    from sqlglot import ParseError, TokenError, exp, parse_one

    try:
        tree = parse_one(query, dialect="spark")
    except ParseError, TokenError:
        return {}
    mixing = (
        exp.Join,
        exp.Subquery,
        exp.With,
        exp.Window,
        exp.Limit,
        exp.Rollup,
        exp.Cube,
        exp.GroupingSets,
        exp.Pivot,
    )
    if not isinstance(tree, exp.Select) or tree.find(*mixing) or len(list(tree.find_all(exp.Table))) != 1:
        return {}
    found = {name: name for name in columns} if any(part.sql() == "*" for part in tree.expressions) else {}
    for part in tree.expressions:
        if isinstance(column := part.unalias(), exp.Column) and column.name.lower() in columns:
            is_field = column.table and column.table != next(tree.find_all(exp.Table)).alias_or_name
            found |= {} if is_field else {column.name.lower(): part.alias_or_name}
    return found


def differs_only_in_tables(before: str, after: str, renamed: Mapping[str, str]) -> bool:
    """Whether `after` is `before` with new names for some tables. `renamed` has the new name for each old one."""
    from sqlglot import ParseError, TokenError, exp, parse_one, tokenize

    def words(query: str) -> list[str]:
        return [query[token.start : token.end + 1].strip("`") for token in tokenize(query, read="spark")]

    def other_names(query: str) -> list[str]:
        """A column or a WITH may be called as a table was, and then a new name for it is a change."""
        parts = parse_one(query, dialect="spark").find_all(exp.Column, exp.Alias, exp.CTE)
        return [part.alias_or_name for part in parts]

    pairs = {(old.lower(), new.lower()) for old, new in renamed.items()}
    try:
        changed = {
            (old.lower(), new.lower()) for old, new in zip(words(before), words(after), strict=True) if old != new
        }
        return changed <= pairs and other_names(before) == other_names(after)
    except ParseError, TokenError, ValueError:
        return False
