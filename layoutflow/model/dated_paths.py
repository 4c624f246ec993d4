"""Paths with {date} fields: which period each delivery covers, and whether the path names each one exactly once."""

import re
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cached_property
from zoneinfo import ZoneInfo

from layoutflow.model.periods import Day, Hour, Period, Week, period_named

DATE_FIELD = re.compile(r"\{date(?::([^}]*))?\}")

_DIRECTIVE = re.compile(r"%-?(.?)")
# What each of strftime's letters tells: Y a year, G an ISO year, m a month, d a day of it, j a day of the year,
# V an ISO week, U and W weeks that start anew each year, a a weekday, H an hour, z an offset.
_TELLS = dict(zip("YyGgmbBhdejVUWaAuwHkzZ", "YYGGmmmmddjVUWaaaaHHzz", strict=True)) | {"F": "Ymd", "%": ""}
_UNPADDED = r"%-[mdejVUWHk]"
_SPARKS_LETTERS = {"yyyy": "%Y", "YYYY": "%Y", "yy": "%y", "MM": "%m", "dd": "%d", "DD": "%d", "HH": "%H"}


@dataclass(frozen=True)
class DatedPath:
    template: str
    timezone: str

    @cached_property
    def period(self) -> Period:
        """The time that one delivery covers. Only for a path that has no `problem`."""
        name, told = self._period_name or Day.name, self._told
        if name == Hour.name and "z" not in told and self._has_summer_time:
            return period_named(name, self.timezone, "%F %H")
        if name == Week.name and "V" not in told:
            return period_named(name, self.timezone, "".join(f"%{letter}" for letter in sorted(told)))
        return period_named(name, self.timezone)

    @property
    def has_hours(self) -> bool:
        return "H" in self._told

    def render(self, start: date) -> str:
        """The path of the delivery that starts at `start`."""
        return DATE_FIELD.sub(lambda field: start.strftime(field[1] or "%Y-%m-%d"), self.template)

    def skipped_before(self, start: date) -> str | None:
        """The path of the hour that the clocks skip just before `start`, if they do."""
        if not (isinstance(start, datetime) and self.period.fields):
            return None
        before = start - timedelta(hours=1)
        return self.render(before) if self.render(before) != self.render(self.period.step(start, -1)) else None

    def problem(self, run_period: Period | None) -> str | None:
        """Why the path would miss deliveries or take one twice."""
        for text in DATE_FIELD.findall(self.template):
            if text and "%" not in text:
                spelled = re.sub("|".join(_SPARKS_LETTERS), lambda letters: _SPARKS_LETTERS[letters[0]], text)
                advice = spelled if "%" in spelled else "%Y-%m-%d"
                return f"{{date:{text}}} is the same for every date. Use strftime's letters: {{date:{advice}}}."
        if unknown := [letter for letter in self._letters if letter not in _TELLS]:
            return f"%{unknown[0]} names no hour, day, week, month or year. Put * in its place."
        if "V" in self._told and not self._has_day and self._told & {"Y", "m"}:
            return "%V counts the weeks of the ISO year, so two weeks would share a path. Write them as %G-W%V."
        if self._period_name is None:
            return "This path comes round again, so files would be taken in twice. Put the whole date into it."
        if self._is_ambiguous:
            return (
                "This path also matches other periods' files, which would be taken in twice. Pad the numbers, "
                "as in %m and %d, or write out the text between them and any * or ?."
            )
        if self.has_hours and run_period and run_period.name != Hour.name:
            return (
                f"This path names hours, and a batch is a {run_period.name}. Say period: hour, "
                "or put * in place of the hour to take all of them."
            )
        return None

    @cached_property
    def _spelled(self) -> str:
        """The whole path in strftime's notation, with a space for each % outside the fields."""
        parts = DATE_FIELD.split(self.template)
        return "".join((part or "%F") if number % 2 else part.replace("%", " ") for number, part in enumerate(parts))

    @cached_property
    def _letters(self) -> list[str]:
        return _DIRECTIVE.findall(self._spelled)

    @cached_property
    def _told(self) -> set[str]:
        return set("".join(_TELLS.get(letter, "") for letter in self._letters))

    @property
    def _has_day(self) -> bool:
        return any(self._told >= set(enough) for enough in ("Ymd", "Yj", "GVa", "YUa", "YWa"))

    @property
    def _period_name(self) -> str | None:
        told = self._told
        if told & set("Hdja"):
            return ("hour" if self.has_hours else "day") if self._has_day else None
        if told & set("VUW"):
            return "week" if told >= ({"G", "V"} if "V" in told else {"Y"}) else None
        return ("month" if "m" in told else "year") if "Y" in told else None

    @property
    def _is_ambiguous(self) -> bool:
        """With %-d*, the 1st also matches the 10th; with *%m*, January matches the first of every month."""
        digits = r"(?:%[YyGgmdjVUWH]|\d)*"
        beside_wildcard = rf"{_UNPADDED}{digits}\?*\*|\*\?*{digits}{_UNPADDED}|\*%[ymdVUWH]\*"
        return re.search(f"{beside_wildcard}|{_UNPADDED}{digits}{_UNPADDED}", self._spelled) is not None

    @property
    def _has_summer_time(self) -> bool:
        moments = (datetime(year, month, 1) for year in range(2000, 2040, 2) for month in (1, 7))
        return len(set(map(ZoneInfo(self.timezone).utcoffset, moments))) > 1
