"""Parses the plainest conditions of Spark SQL. Text that has anything else in it is left to Spark."""

import re
from collections.abc import Callable, Iterable
from datetime import date, datetime
from decimal import Decimal
from typing import NamedTuple

Constant = bool | int | Decimal | str | date


class Name(NamedTuple):
    column: str


class Call(NamedTuple):
    function: str
    """As Arrow names it."""
    arguments: tuple[Term, ...]


Term = Name | Call | Constant

COMPARISONS = {
    "=": "equal",
    "==": "equal",
    "<>": "not_equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}
_DAY = r"\d{4}-\d\d-\d\d"
_CONSTANTS: dict[str, Callable[[str], Constant]] = {
    r"(-?\d{1,18})(?![\w.])": int,
    r"(-?\d{1,18}\.\d{1,18})(?![\w.])": Decimal,
    r"(true|false)\b": lambda text: text.lower() == "true",
    r"'([^'\\]*)'": str,
    r"cast\(x'(\w*)' as string\)": lambda text: bytes.fromhex(text).decode(),
    rf"date *'({_DAY})'": date.fromisoformat,
    rf"timestamp *'({_DAY} \d\d:\d\d:\d\d\+00:00)'": datetime.fromisoformat,
}
# Spark may read these as something else, also where a column has the name.
_KEYWORDS = {"null", "not", "case", "interval", "exists", "select", "from", "table", "values", "with"}


def parse_condition(text: str, columns: Iterable[str]) -> Term | None:
    """None unless all of the text is understood."""
    parser = _Parser(text, columns)
    try:
        term = parser.either()
        parser.expect(r"\Z")
    except ValueError, RecursionError:
        return None
    return term


class _Parser:
    """Each method reads one level of precedence, and raises ValueError at what it does not know."""

    def __init__(self, text: str, columns: Iterable[str]) -> None:
        self._rest = text
        self._columns = {name.lower(): name for name in columns if name.isascii()}

    def take(self, pattern: str) -> re.Match[str] | None:
        if found := re.match(rf"[ \t\r\n]*(?:{pattern})", self._rest, re.IGNORECASE | re.ASCII):
            self._rest = self._rest[found.end() :]
        return found

    def expect(self, pattern: str) -> re.Match[str]:
        if not (found := self.take(pattern)):
            raise ValueError(self._rest)
        return found

    def either(self) -> Term:
        return self._chain(self._both, {r"or\b": "or_kleene"})

    def _both(self) -> Term:
        return self._chain(self._negation, {r"and\b": "and_kleene"})

    def _negation(self) -> Term:
        return Call("invert", (self._negation(),)) if self.take(r"not\b") else self._predicate()

    def _predicate(self) -> Term:
        value = self._sum()
        if found := self.take(r"(<=|>=|<>|!=|==|=|<|>)"):
            return Call(COMPARISONS[found[1]], (value, self._sum()))
        if found := self.take(r"is\s+(not\s+)?null\b"):
            return Call("is_valid" if found[1] else "is_null", (value,))
        if not (found := self.take(r"(not\s+)?(between|in|like)\b")):
            return value
        if found[2].lower() == "between":
            lowest = Call("greater_equal", (value, self._sum()))
            self.expect(r"and\b")
            term = Call("and_kleene", (lowest, Call("less_equal", (value, self._sum()))))
        elif found[2].lower() == "in":
            self.expect(r"\(")
            listed = [self._constant()]
            while self.take(","):
                listed.append(self._constant())
            self.expect(r"\)")
            term = Call("is_in", (value, *listed))
        else:
            term = Call("match_like", (value, self._constant()))
        return Call("invert", (term,)) if found[1] else term

    def _sum(self) -> Term:
        # Two minus signs start a comment.
        return self._chain(self._product, {r"\+": "add_checked", "-(?!-)": "subtract_checked"})

    def _product(self) -> Term:
        return self._chain(self._value, {r"\*": "multiply_checked"})

    def _value(self) -> Term:
        if found := self.take(r"(length)?\("):
            term = self.either()
            self.expect(r"\)")
            return Call("utf8_length", (term,)) if found[1] else term
        for pattern, convert in _CONSTANTS.items():
            if found := self.take(pattern):
                return convert(found[1])
        found = self.expect(r"`([^`]+)`|([a-z_]\w*)")
        name = (found[1] or found[2]).lower()
        if name not in self._columns or name in _KEYWORDS:
            raise ValueError(name)
        return Name(self._columns[name])

    def _constant(self) -> Constant:
        if isinstance(term := self._value(), Name | Call):
            raise ValueError(term)
        return term

    def _chain(self, operand: Callable[[], Term], operators: dict[str, str]) -> Term:
        term = operand()
        while function := next((name for pattern, name in operators.items() if self.take(pattern)), None):
            term = Call(function, (term, operand()))
        return term
