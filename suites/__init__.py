"""Who is right and fast: conformance tests and benchmarks for any candidate."""
