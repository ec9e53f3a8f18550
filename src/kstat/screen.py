"""One test per column."""
