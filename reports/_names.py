"""Words in a record that the suites write and a report reads. This imports nothing slow."""

LACKS_MEMORY = "out of memory"
"""The symptom of a case that was not run, although any machine should hold it."""

CLAIMED_GRADIENTS = "claimed gradients"
"""The symptom of a pass after the candidate could not take inputs that really need a gradient."""
