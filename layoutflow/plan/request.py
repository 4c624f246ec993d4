"""What a step is asked to do."""

from dataclasses import dataclass
from datetime import UTC, date, datetime

from layoutflow.model.periods import Interval

_ALL_TIME = Interval(datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC))


@dataclass(frozen=True)
class Request:
    periods: tuple[date, ...]
    """The starts of the run's periods, oldest first."""
    rebuild: bool = False
    dry_run: bool = False
    bounds: Interval = _ALL_TIME
    """Only batches that start in it are written. It is narrowed to find the batch that fails a longer run."""
