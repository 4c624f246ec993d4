"""Runs a job's steps: from a planned change to its commit."""
