"""The short form of the move's sweep. `make soak` strikes every operation."""

import pytest

from tests.safety import rename_checks


@pytest.mark.parametrize(
    ("table_format", "trouble", "every"),
    [
        ("parquet", "crash", 1),
        ("parquet", "lost_answer", 2),
        ("parquet", "old", 7),
        ("parquet", "new", 5),
        ("parquet", "move", 5),
        ("parquet", "both", 97),
        ("delta", "crash", 2),
        ("delta", "move", 13),
    ],
)
def test_a_renamed_table_arrives_whole_and_never_forks(project, table_format, trouble, every):
    assert rename_checks.check(project, project.warehouse, table_format, trouble, every) > 5
