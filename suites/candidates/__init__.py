"""The built-in candidates. Each is written as yours would be, and is found by its file name."""
