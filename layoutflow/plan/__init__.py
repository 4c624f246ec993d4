"""Decides what a run must read and replace. No data is read here."""
