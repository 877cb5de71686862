"""The TensorFlow ops on a mock GPU: their placement, streams and copies."""

import json

from tests.support import python

START = """
import ctypes, json
import numpy as np
import tensorflow as tf
from normcheck import impl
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

def through_a_loop(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        more, again = lambda k, y: k < 2, lambda k, y: (k + 1, impl.rms_norm(y))
        _, y = tf.while_loop(more, again, (0, x))
    return tape.gradient(y, x, x)

ways = {
    "loop": tf.function(through_a_loop),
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
def native_ops():
    traced = tf.function(lambda x: impl.layer_norm(x), jit_compile=True).get_concrete_function(x)
    return [op.type for op in traced.graph.get_operations()].count("NormcheckLayerNorm")

for_users = native_ops()
import normcheck.suites.candidates.fused_xla
print([for_users, native_ops()])
"""


def test_no_call_waits_for_the_device_to_copy_something_back():
    assert json.loads(python(WITH_KERNELS + COPIES)) == {"numpy": 1}


def test_each_device_runs_the_kernels_on_its_own_stream_and_memory():
    assert python(WITH_KERNELS + PLACES + "print('done')") == "done\n"


def test_without_nvcc_the_candidate_for_xla_still_is_the_lowering():
    assert json.loads(python(START + WITHOUT_NVCC, CUDACXX="/absent")) == [0, 1]
