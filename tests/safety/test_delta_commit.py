"""A sample of the faults and rivals. python -m tests.soak runs every kind of Delta commit against all of them."""

import pytest

from tests.safety.delta_checks import CASES, check, needs_spark

WITH_SPARK = {
    ("merge", "correction"): ("crash", "lost_answer", "append", "delete"),
    ("append", "constrained"): ("crash", "overwrite", "add_column"),
    ("replace", "constrained"): ("crash",),
}


def sample():
    for mode, kind, trouble in CASES:
        is_usual = kind == "correction" or trouble == "crash"
        if not needs_spark(mode, kind, trouble):
            if is_usual:
                yield pytest.param(mode, kind, trouble, 10 if mode == "append" else 40)
        elif trouble in WITH_SPARK.get((mode, kind), ()):
            yield pytest.param(mode, kind, trouble, 1000, marks=[pytest.mark.jvm, pytest.mark.platform])


@pytest.mark.parametrize(("mode", "kind", "trouble", "every"), list(sample()))
def test_no_fault_or_rival_damages_a_delta_table(project, mode, kind, trouble, every):
    assert check(project, mode, kind, trouble, every) >= 2
