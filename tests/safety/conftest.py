from types import SimpleNamespace

import pytest

from layoutflow.formats import retry


@pytest.fixture(autouse=True)
def no_pause_after_a_conflict(monkeypatch):
    monkeypatch.setattr(retry, "random", SimpleNamespace(uniform=lambda low, high: low))
