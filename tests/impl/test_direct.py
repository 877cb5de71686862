"""The direct call to the CPU kernels must be the op in everything but time."""

import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import op_callbacks

import normcheck
from normcheck import impl
from normcheck.impl import _direct, _library
from normcheck.impl._build import Build
from normcheck.reference._dtypes import FLOATS
from tests.impl.support import step, tensors
from tests.support import noise, python

pytestmark = pytest.mark.usefixtures("direct")


def test_a_plain_training_step_runs_no_op(direct, monkeypatch):
    dy, x, gamma, beta = tensors()
    monkeypatch.setattr(_library, "_ops", "no ops")
    monkeypatch.setattr(direct, "_grad_ops", None)
    assert len(step(impl.layer_norm, dy, x, gamma, beta)[1]) == 3
    assert len(step(impl.rms_norm, dy, x, None)[1]) == 1


@pytest.mark.parametrize("axis", [2, [-1], (2,)], ids=str)
def test_the_last_axis_runs_no_op_however_it_is_named(axis, monkeypatch):
    _, x, gamma, beta = tensors((8, 8, 8))
    wanted = impl.layer_norm(x, gamma, beta), impl.rms_norm(x, gamma)
    monkeypatch.setattr(_library, "_ops", "no ops")
    got = impl.layer_norm(x, gamma, beta, axis=axis), impl.rms_norm(x, gamma, axis=axis)
    np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("axis", [1, [0], (-2,), [1, 2]], ids=str)
def test_no_other_axis_is_taken_for_the_last(axis):
    _, x, _, _ = tensors((8, 8, 8))
    normcheck.assert_layer_norm_close(impl.layer_norm(x, axis=axis), x, axis=axis)


@pytest.mark.parametrize("param_dtype", FLOATS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_it_has_the_bits_of_the_op(dtype, param_dtype, on_both_routes):
    for shape in [(7,), (0, 4), (3, 0), (2, 3, 33), (700, 1600), (3, 20000)]:
        dy, x, gamma, beta = tensors(shape, dtype, param_dtype)
        calls = [(impl.layer_norm, dy, x, g, b) for g in (gamma, None) for b in (beta, None)]
        calls += [(impl.rms_norm, dy, x, gamma), (impl.rms_norm, dy, x, None)]
        calls += [(impl.layer_norm, dy, x, gamma, tf.cast(beta, tf.float32))]
        on_both_routes(lambda calls=calls: [(step(*c), c[0](*c[2:])) for c in calls])


def test_a_sparse_upstream_gradient(on_both_routes):
    _, x, gamma, beta = tensors()
    on_both_routes(lambda: step(lambda *a: tf.gather(impl.layer_norm(*a), 1), None, x, gamma, beta))


def test_one_tensor_as_both_parameters(on_both_routes):
    dy, x, gamma, _ = tensors()
    on_both_routes(lambda: step(impl.layer_norm, dy, x, gamma, gamma))


@pytest.mark.parametrize("scale", [True, False])
def test_a_tape_that_opens_after_the_forward_pass_sees_the_backward_pass(scale, on_both_routes):
    dy, x, gamma, _ = tensors()

    def second_derivative():
        with tf.GradientTape() as inner:
            inner.watch(x)
            y = impl.layer_norm(x, gamma if scale else None)
        with tf.GradientTape() as outer:
            outer.watch([x, dy])
            dx = inner.gradient(y, x, dy)
        return outer.gradient(dx, [x, dy], dy)

    on_both_routes(second_derivative)


@pytest.mark.filterwarnings("ignore")
def test_a_jacobian_whose_backward_pass_is_traced(on_both_routes):
    _, x, gamma, beta = tensors((2, 3))

    def jacobian():
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = impl.layer_norm(x, gamma, beta)
        return tape.jacobian(y, x)

    on_both_routes(jacobian)


def test_a_tape_keeps_x_only_as_long_as_y():
    x = tensors()[1]
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = impl.layer_norm(x)
    watched = weakref.ref(x)
    del x, y, tape
    gc.collect()
    assert watched() is None


def test_an_op_callback_sees_the_ops():
    seen = []

    def note(op_type, *_, **__):
        seen.append(op_type)

    given = tensors()
    op_callbacks.add_op_callback(note)
    try:
        step(impl.layer_norm, *given)
    finally:
        op_callbacks.remove_op_callback(note)
    assert {"NormcheckLayerNorm", "NormcheckLayerNormGrad"} <= set(seen)


def test_a_profile_shows_the_op(direct, tmp_path):
    x = tensors()[1]
    assert direct.norm(True, x, None, None, 1e-5) is not None
    with tf.profiler.experimental.Profile(str(tmp_path)):
        impl.layer_norm(x)
    assert any(b"NormcheckLayerNorm" in file.read_bytes() for file in tmp_path.rglob("*.pb"))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"gamma": np.ones(5, np.float32)}, ValueError, "gamma has 5 elements"),
        ({"beta": np.ones((1, 8), np.float32)}, ValueError, r"beta has shape \[1, 8\]"),
        ({"x": np.float32(1)}, ValueError, "out of range"),
        ({"x": np.ones((2, 8), np.int32)}, TypeError, "x has dtype int32"),
        ({"gamma": np.array(["a"] * 8)}, TypeError, "gamma has dtype string"),
        ({"epsilon": -1.0}, ValueError, "epsilon must be finite"),
        ({"epsilon": float("nan")}, ValueError, "epsilon must be finite"),
    ],
)
def test_wrong_arguments_get_the_usual_errors(arguments, error, message):
    given = {k: v if k == "epsilon" else tf.constant(v) for k, v in arguments.items()}
    with pytest.raises(error, match=message):
        impl.layer_norm(**{"x": tensors()[1], **given})


@pytest.mark.parametrize("dy", [np.ones((2, 8), np.float32), np.ones((3, 8), np.float16)])
def test_a_wrong_upstream_gradient_is_refused(dy):
    with pytest.raises(tf.errors.InvalidArgumentError):
        step(impl.layer_norm, tf.constant(dy), *tensors()[1:])


def test_a_second_device_and_asynchronous_mode():
    source = """
        import numpy as np, tensorflow as tf, normcheck
        from tensorflow.python.eager import context
        from normcheck import impl
        x = tf.random.normal([4, 9])
        with context.execution_mode(context.ASYNC):
            y = impl.layer_norm(tf.py_function(lambda: x + 1, [], tf.float32))
        normcheck.assert_layer_norm_close(y, x + 1)

        context._reset_context()
        impl.layer_norm(x)
        context._reset_context()
        two = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], two)
        x = tf.random.normal([4, 9])
        with tf.device("CPU:1"):
            print(impl.layer_norm(x).device[-5:])
    """
    assert python(source).split() == ["CPU:1"]


def test_the_ops_load_where_tensorflow_lacks_what_the_direct_call_needs():
    source = """
        import tensorflow as tf, normcheck
        from tensorflow.python import _pywrap_tfe
        from normcheck import impl
        from normcheck.impl import _library
        del _pywrap_tfe.TFE_Py_TapeSetShouldRecordBackprop
        x = tf.random.normal([4, 9]) + 1e4
        normcheck.assert_layer_norm_close(impl.layer_norm(x), x, level="strict")
        print(_library.direct_norms())
    """
    assert python(source).split() == ["None"]


def test_it_is_refused_where_the_bindings_lack_a_native_function(direct, monkeypatch):
    monkeypatch.setattr(_direct.runtime, "__file__", "libm.so.6")
    with pytest.raises(AttributeError, match="bindings lack"):
        _direct.DirectNorms(Build().library(), _library.loaded_ops())
    assert direct.norm(True, *tensors()[1:], 1e-5) is not None


def test_no_reference_is_lost_or_left_over(direct):
    dy, x, gamma, beta = given = tensors()
    counts = [sys.getrefcount(tensor) for tensor in given]
    gc.collect()
    nones = sys.getrefcount(None)  # It can change only before Python 3.12.
    for _ in range(2000):
        assert direct.norm(True, x, gamma, None, -1.0) is None
    assert abs(sys.getrefcount(None) - nones) < 1000
    outputs = [step(impl.layer_norm, dy, x, gamma, beta), step(impl.rms_norm, dy, x, gamma)]
    watched = [weakref.ref(tensor) for tensor in tf.nest.flatten(outputs)]
    del outputs
    assert [tensor() for tensor in watched] == [None] * 7
    assert [sys.getrefcount(tensor) for tensor in given] == counts


def test_threads_get_their_own_results():
    dy, _, gamma, beta = tensors((300, 500))

    def bits(seed):
        x = tf.constant(noise(300, 500, seed=seed))
        outputs = tf.nest.flatten(step(impl.layer_norm, dy, x, gamma, beta))
        return [tensor.numpy().tobytes() for tensor in outputs]

    seeds = range(40)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(bits, seeds)) == list(map(bits, seeds))
