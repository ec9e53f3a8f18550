"""Tests for data that arrives in batches."""
