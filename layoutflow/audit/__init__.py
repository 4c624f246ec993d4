"""Lists a table, applies the rules to the listing, and reports the result. No JVM."""
