"""The TensorFlow ops on a mock GPU: their placement, streams and copies."""

import json

from tests.support import python

START = """
import ctypes, json, warnings
import numpy as np
import tensorflow as tf
from normcheck import impl, reference
from tests.support import noise

x, gamma = tf.constant(noise(3, 8)), tf.constant(noise(8))
assert "GPU:0" in x.backing_device

def step(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = impl.rms_norm(impl.layer_norm(x, gamma, gamma))
    return tape.gradient(y, x, x)
"""
WITH_KERNELS = "import tests.mock_gpu.candidate" + START

COPIES = """
copies = ctypes.CDLL("libcuda.so.1").mock_copies_to_host
layer = impl.LayerNormalization()
graph = tf.function(impl.layer_norm)

def around_a_graph(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = graph(x)
    return tape.gradient(y, x, x)

ways = {
    "eager": step,
    "layer": layer,
    "graph": tf.function(step),
    "tape around a graph": around_a_graph,
    "reduction": lambda x: impl.reduce(x, "std"),
    "numpy": lambda x: impl.layer_norm(x).numpy(),
}
counts = {}
for name, way in ways.items():
    way(x)
    before = copies()
    way(x)
    counts[name] = copies() - before
print(json.dumps({name: count for name, count in counts.items() if count}))
"""

PLACES = """
wanted = step(x).numpy()
for run in (step, tf.function(step)):
    for device in ("GPU:1", "GPU:0"):
        with tf.device(device):
            got = run(x)
        assert device in got.backing_device and (got.numpy() == wanted).all()

# TensorFlow keeps int32 on the host, also where it says that it is on a GPU.
of_shape = tf.function(lambda x: impl.reduce(tf.shape(x), "prod"))
assert of_shape.get_concrete_function(tf.TensorSpec(None))(x).numpy() == 24
assert impl.reduce(tf.Variable([1, 2, 3]), "sum").numpy() == 6

strategy = tf.distribute.MirroredStrategy()
for run in (lambda: step(x), tf.function(lambda: step(x))):
    results = strategy.experimental_local_results(strategy.run(run))
    assert [result.backing_device[-5:] for result in results] == ["GPU:0", "GPU:1"]
    assert all((result.numpy() == wanted).all() for result in results)
"""

WITHOUT_NVCC = """
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    found = []
    for xla in (True, False):
        traced = tf.function(lambda x: impl.layer_norm(x), jit_compile=xla).get_concrete_function(x)
        found.append([op.type for op in traced.graph.get_operations()].count("NormcheckLayerNorm"))
        found.append(sum("plain TensorFlow ops" in str(each.message) for each in caught))
print(found)
"""


def test_no_call_waits_for_the_device_to_copy_something_back():
    assert json.loads(python(WITH_KERNELS + COPIES)) == {"numpy": 1}


def test_each_device_runs_the_kernels_on_its_own_stream_and_memory():
    assert python(WITH_KERNELS + PLACES + "print('done')") == "done\n"


def test_xla_gets_the_lowering_without_nvcc_and_other_graphs_get_plain_ops():
    assert json.loads(python(START + WITHOUT_NVCC, CUDACXX="/absent")) == [1, 0, 0, 1]
