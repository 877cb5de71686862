"""The child process that a candidate lives in, so that no crash or hang of it ends the run."""
