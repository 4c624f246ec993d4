"""The commits that work on a table's stored rows, and take in no input."""
