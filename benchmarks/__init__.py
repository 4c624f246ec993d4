"""Speed and layout quality, beside stock recipes. Run with `make bench`."""
