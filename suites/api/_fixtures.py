"""Fixtures that import TensorFlow only in the worker that runs these tests."""

import importlib
from collections.abc import Iterator
from typing import Any

import pytest


@pytest.fixture
def tf() -> Iterator[Any]:
    tensorflow = importlib.import_module("tensorflow")
    importlib.import_module("normcheck.impl").load()
    with tensorflow.device("CPU:0"):
        yield tensorflow


@pytest.fixture
def v1(tf: Any) -> Iterator[Any]:
    """tf.compat.v1, inside a new graph."""
    with tf.Graph().as_default(), tf.device("CPU:0"):
        yield tf.compat.v1
