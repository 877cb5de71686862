"""Tests that hold for any candidate."""
