import pytest

from tests.safety.commit_checks import COMMITS, RIVALS, check_faults, check_races
from tests.safety.interference import FAULTS


@pytest.mark.parametrize("kind", COMMITS)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_at_any_operation_leaves_the_old_table_or_the_new(project, kind, fault):
    assert check_faults(project, project.warehouse, kind, fault) > 10


@pytest.mark.parametrize("kind", COMMITS)
@pytest.mark.parametrize("rival", RIVALS)
def test_a_rival_at_any_operation_loses_and_doubles_nothing(project, kind, rival):
    assert check_races(project, project.warehouse, kind, rival) > 30
