import pytest

from tests.lifecycle.histories import check_lives


def test_random_lives_match_the_model():
    counts = check_lives(12)
    assert min(counts[kind] for kind in ("faults", "races", "expiries", "relayout", "forward", "retract")) > 1


@pytest.mark.jvm
@pytest.mark.platform
def test_random_lives_with_adoption_deletes_and_conversions_match_the_model(project):
    counts = check_lives(4, project.engine, ("adopt", "delete", "convert"), random_seed=1, length=6)
    assert all(counts[kind] for kind in ("faults", "races", "adopt", "delete", "convert"))
