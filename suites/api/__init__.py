"""Tests of our own TensorFlow API. They are part of every run of the candidate `fused`."""
