"""python -m tests.soak runs every kind of commit against every fault and rival."""

import pytest

from tests.safety.commit_checks import RIVALS, check_faults, check_races
from tests.safety.interference import FAULTS


@pytest.mark.parametrize(
    ("kind", "fault"), [("first", "crash"), ("rebuild", "crash"), *(("correction", f) for f in FAULTS)]
)
def test_a_fault_at_any_operation_leaves_the_old_table_or_the_new(project, kind, fault):
    assert check_faults(project, project.warehouse, kind, fault) > 10


@pytest.mark.parametrize(("kind", "rival"), [("first", "other_day"), *(("correction", rival) for rival in RIVALS)])
def test_a_rival_at_any_operation_loses_and_doubles_nothing(project, kind, rival):
    assert check_races(project, project.warehouse, kind, rival) > 30
