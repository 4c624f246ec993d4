"""The one writer. Rows are spilled once, grouped by partition and bucket; files are then cut from the spill."""
