"""A commit that takes whole batches or days out of a table, and the plan of a retraction."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from layoutflow.errors import TableError
from layoutflow.formats.records import Batch
from layoutflow.model.periods import key_of
from layoutflow.plan.change import Change


@dataclass(frozen=True)
class Removal:
    change: Change
    """Its `partitions` go, or where it has none its `batches`."""
    summary: str
    batches: Mapping[str, Batch]
    """The records that change."""
    expires: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    is_expiry: bool = False


def plan_retraction(change: Change) -> Removal:
    """Raises NothingToDo if the periods' batches have been retracted."""
    held, run, path = change.previous.batches, change.pipeline.batch_period, change.target.path
    if change.table.mode != "append":
        way = "Use layoutflow delete, or deliver a correction" if change.table.merge else "Retract from its input"
        raise _no_retraction(f"{path} is a {change.table.write_mode} table, whose rows stay with no batch. {way}.")
    keys = {key_of(part) for start in change.periods for part in change.period.overlapping(run.interval(start))}
    if min(keys) <= change.adopted_through:
        raise _no_retraction(f"The adopted rows of {path} are one batch. Take some out with layoutflow delete.")
    if keys.isdisjoint(held):
        raise _no_retraction(f"{path} has no batch {change.label(min(keys))}. layoutflow status shows those it has.")
    emptied = {"rows": 0, "side_files": (), "is_retracted": True, "is_lost": False, "loaded_in": 0}
    batches = {key: held[key].model_copy(update=emptied) for key in keys & held.keys() if not held[key].is_retracted}
    if not batches:
        raise change.nothing("its batch is retracted")
    named = f"batch {change.label(min(batches))}" if len(batches) == 1 else f"{len(batches):,} batches"
    return Removal(replace(change, batches=batches), f"retract {named}", batches)


def _no_retraction(message: str) -> TableError:
    return TableError(message, code="cannot_retract")
