"""pytest-benchmark tests for any candidate."""
