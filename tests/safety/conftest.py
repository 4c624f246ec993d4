import os
from types import SimpleNamespace

import pytest

from layoutflow.formats import retry


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    """Only a power cut could tell, and these tests make thousands of commits."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture(autouse=True)
def no_pause_after_a_conflict(monkeypatch):
    monkeypatch.setattr(retry, "random", SimpleNamespace(uniform=lambda low, high: low))
