"""Decides what a run must read and replace. No data is read here."""

from layoutflow.modes.change import Change, NothingToDo
from layoutflow.modes.plan import plan_change

__all__ = ["Change", "NothingToDo", "plan_change"]
