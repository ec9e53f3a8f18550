"""The compiled engine, built from kstat_ext/. It knows no statistics."""
