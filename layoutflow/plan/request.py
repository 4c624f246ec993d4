"""What a step is asked to do."""

from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Literal

from layoutflow.model.periods import Interval
from layoutflow.results import Stored

_ALL_TIME = Interval(datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC))


class Action(Stored):
    """Something that is done to a table's stored rows, in place of a run. It takes in no delivery."""

    kind: Literal["adopt", "delete", "retract", "expire", "follow"]
    """adopt takes a table over through the last period. retract takes out the periods' batches.

    follow brings a table up to date with its input tables.
    """
    table: str = ""
    """The step that it is done to, which the others follow. Empty: every step."""
    where: str = ""
    id: str = ""
    """Tells a retried delete from a new one."""


@dataclass(frozen=True)
class Request:
    periods: tuple[date, ...]
    """The starts of the run's periods, oldest first."""
    rebuild: bool = False
    dry_run: bool = False
    bounds: Interval = _ALL_TIME
    """Only batches that start in it are written. It is narrowed to find the batch that fails a longer run."""
    relayout: bool = False
    forward: bool = False
    force: bool = False
    action: Action | None = None
    is_relaid: bool = False
    """Whether this run has made its relayout, or found none to make."""

    @property
    def may_lack_input(self) -> bool:
        """Whether a missing delivery leaves the table as it is, because the run is for something else."""
        return self.relayout or self.forward or self.action is not None

    @property
    def forces_input(self) -> bool:
        """Beside a relayout, force only lets a column be dropped."""
        return self.force and not self.relayout

    @property
    def adopts(self) -> bool:
        return self.action is not None and self.action.kind == "adopt"

    @property
    def following(self) -> Request:
        return Request(self.periods, dry_run=self.dry_run, action=Action(kind="follow"))
