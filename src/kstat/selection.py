"""Choose a kernel."""
