"""What the model suites share: Hypothesis settings, data, and ways to look inside a model."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import hypothesis
import numpy as np
import tensorflow as tf

import normcheck
from normcheck.reference import Expected


def examples(count: int) -> hypothesis.settings:
    """The same examples on every run, whatever profile is loaded."""
    return hypothesis.settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=[hypothesis.HealthCheck.too_slow],
    )


def noise(*shape: int, seed: int = 0) -> Any:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def randomise(model: Any) -> Any:
    """With gamma 1 and beta 0, a layer that lost its weights would pass."""
    for seed, weight in enumerate(model.weights):
        weight.assign(1 + 0.25 * noise(*weight.shape, seed=seed))
    return model


def assert_within(expected: Expected, got: Any) -> None:
    assert expected.judged.all(), expected.reason
    assert expected.error_over_bound(np.asarray(got)).max(initial=0) <= 1


def assert_same_bits(got: Any, wanted: Any) -> None:
    for one, other in zip(tf.nest.flatten(got), tf.nest.flatten(wanted), strict=True):
        np.testing.assert_array_equal(np.asarray(one), np.asarray(other), strict=True)


def assert_same_model(got: Any, wanted: Any) -> None:
    """For whole float32 models, which `reference` has no bound for.

    Each of their few hundred roundings is 2^-24 of the largest value at most, so 2^-16 of it holds
    them all. A lost weight or a wrong mode shows near 2^-3.
    """
    for one, other in zip(tf.nest.flatten(got), tf.nest.flatten(wanted), strict=True):
        assert np.shape(one) == np.shape(other)
        assert np.abs(np.asarray(one) - other).max() <= 2**-16 * np.abs(other).max()


def op_types(graph_def: Any) -> list[str]:
    bodies = [graph_def.node, *(function.node_def for function in graph_def.library.function)]
    return [node.op for nodes in bodies for node in nodes]


def fused_ops(call: Any, x: Any) -> int:
    """How many of our ops a fresh trace of `call` holds."""
    graph = tf.function(lambda x: call(x)).get_concrete_function(x).graph
    return sum(op.startswith("Normcheck") for op in op_types(graph.as_graph_def()))


def run_python(*arguments: Any, returncode: int = 0) -> str:
    """Runs a new interpreter that can import this normcheck, and returns what it printed."""
    paths = [str(Path(normcheck.__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == returncode, done.stderr[-4000:]
    return done.stdout
