import pytest

from tests.compaction.lake import Lake


@pytest.fixture
def lake(project):
    return Lake(project.folder, project.engine)
