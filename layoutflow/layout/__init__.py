"""Data files, their Hive folder names, and the arithmetic that sizes them."""
