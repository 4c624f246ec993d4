"""What tasks note while they read a delivery, and the checks that need the notes of all of them."""

from collections import Counter
from dataclasses import dataclass, field

from layoutflow.errors import DataError
from layoutflow_spark.read.sources.names import missing_column


@dataclass
class Tally:
    """The notes on one delivery."""

    skipped: Counter[str] = field(default_factory=Counter)
    """Rows that are no data, by kind: title, comment, blank or total."""
    required_keys: set[str] = field(default_factory=set)
    """The declared columns that some JSON object must have. Empty until an object is read."""
    found_keys: set[str] = field(default_factory=set)
    """The declared columns that one has."""
    sample_keys: set[str] = field(default_factory=set)
    """Keys as the files spell them, to suggest in a message."""
    field_counts: dict[int, str] = field(default_factory=dict)
    """A file without a header for each number of fields."""
    whole_row_counts: dict[int, str] = field(default_factory=dict)
    """The same, of the files in which every field is a column."""

    def add(self, other: Tally) -> None:
        self.skipped.update(other.skipped)
        self.required_keys |= other.required_keys
        self.found_keys |= other.found_keys
        self.sample_keys |= other.sample_keys
        self.field_counts |= other.field_counts
        self.whole_row_counts |= other.whole_row_counts

    def require_declared_shape(self, delivery: str) -> None:
        """Raises if a declared key is in no row, or if the fields of some file may be shifted."""
        if missing := self.required_keys - self.found_keys:
            error = missing_column(min(missing), sorted(self.sample_keys - self.found_keys or self.sample_keys))
            raise DataError(f"{delivery}: in all of its rows, {error}", code=error.code)
        if self.whole_row_counts and (most := max(self.field_counts)) > (fewest := min(self.whole_row_counts)):
            raise DataError(
                f"{self.field_counts[most]} has {most} fields in a row, but {self.whole_row_counts[fewest]} has "
                f"{fewest}, and no header says which are new. If they are at the end, set extra_fields: ignore. "
                "Else give each kind of file a source of its own.",
                code="ambiguous_column",
            )
