"""Reads source files and table files as Arrow batches."""
