"""Delta tables, read and committed through the deltalake library."""
