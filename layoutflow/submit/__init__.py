"""Builds a job's spark-submit call, runs it, and reads its outcome."""
