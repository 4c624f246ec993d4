"""Checks the rows that a run brings, before they are published."""
