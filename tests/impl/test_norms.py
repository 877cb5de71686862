"""What the candidate interface cannot reach: other axes, execution modes and higher derivatives."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

import normcheck
from normcheck import impl
from normcheck.impl import _library
from normcheck.reference._dtypes import FLOATS
from tests.support import noise

norms = pytest.mark.parametrize("norm", ["layer_norm", "rms_norm"])


@pytest.fixture(params=["native", "plain"])
def level(request, monkeypatch):
    """Runs a test on the native ops, and on the plain ones that stand in for them."""
    if request.param == "native":
        impl.load()
        return "strict"
    monkeypatch.setattr(_library, "native_ops", lambda x: None)
    return "standard"


def forward_and_backward(norm, axis=-1):
    def both(dy, x, *parameters):
        with tf.GradientTape() as tape:
            tape.watch([x, *parameters])
            y = getattr(impl, norm)(x, *parameters, axis=axis)
        return y, tape.gradient(y, [x, *parameters], dy)

    return both


def inputs(norm, shape, parameter_shape, dtype=np.float32, param_dtype=np.float32):
    parameters = noise(2, *parameter_shape, dtype=param_dtype, seed=1)[
        : 2 if norm == "layer_norm" else 1
    ]
    return [tf.constant(a) for a in (*noise(2, *shape, dtype=dtype), *parameters)]


def assert_right(norm, given, result, level, axis=-1):
    (dy, x, *parameters), (y, grads) = given, result
    getattr(normcheck, f"assert_{norm}_close")(y, x, *parameters, axis=axis, level=level)
    getattr(normcheck, f"assert_{norm}_grad_close")(
        grads, dy, x, parameters[0], axis=axis, level=level
    )
    assert [g.dtype for g in grads] == [v.dtype for v in (x, *parameters)]


@norms
@pytest.mark.parametrize("axis", [0, -2, (1, 2), (2, 0), [-1, 1, 0], np.int64(1)], ids=str)
def test_any_axes_in_any_order(norm, axis, level):
    shape = (3, 4, 5)
    given = inputs(norm, shape, [shape[a] for a in sorted(np.atleast_1d(axis) % 3)])
    assert_right(norm, given, forward_and_backward(norm, axis)(*given), level, axis)


@pytest.mark.parametrize(("dtype", "param_dtype"), list(itertools.product(FLOATS, FLOATS)))
def test_parameters_of_any_float_dtype(dtype, param_dtype, level):
    given = inputs("layer_norm", (5, 19), [19], FLOATS[dtype], FLOATS[param_dtype])
    assert_right("layer_norm", given, forward_and_backward("layer_norm")(*given), level)


@norms
@pytest.mark.parametrize("jit_compile", [False, True])
@pytest.mark.parametrize(
    "static", [[None, None, None], None], ids=["unknown-dimensions", "unknown-rank"]
)
def test_in_a_function_with_unknown_shapes(norm, jit_compile, static, level):
    given = inputs(norm, (2, 3, 17), [17])
    signature = [tf.TensorSpec(static)] * 2 + [tf.TensorSpec([None])] * (len(given) - 2)
    function = tf.function(
        forward_and_backward(norm), input_signature=signature, jit_compile=jit_compile
    )
    assert_right(norm, given, function(*given), "standard" if jit_compile else level)


def test_a_dimension_that_is_dynamic_inside_xla():
    x = noise(6, 8)
    y = tf.function(
        lambda x: impl.layer_norm(tf.boolean_mask(x, x[:, 0] > 0), axis=(0, 1)), jit_compile=True
    )(x)
    normcheck.assert_layer_norm_close(y, x[x[:, 0] > 0], axis=(0, 1))


def test_the_input_survives_a_residual_connection_in_a_graph():
    x = noise(64, 64)
    y, kept = tf.function(lambda x: (impl.layer_norm(v := x * 2), v + 0.5))(x)
    normcheck.assert_layer_norm_close(y, x * 2, level="strict")
    assert (kept.numpy() == x * 2 + 0.5).all()


def test_the_ops_may_write_over_a_temporary():
    def step(dy, x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = impl.layer_norm(x) * 2
        return impl.layer_norm(x * 2), tape.gradient(y, x, dy)

    for shape in [(300, 40), (3, 20000)]:
        dy, x = noise(2, *shape) + 100
        y, dx = tf.function(step)(dy, x)
        normcheck.assert_layer_norm_close(y, x * 2, level="strict")
        normcheck.assert_layer_norm_grad_close((dx, None, None), dy * 2, x, level="strict")


def test_epsilon_reaches_the_kernel_as_a_float64():
    x = noise(3, 8, dtype=np.float64) * 0.3
    normcheck.assert_rms_norm_close(impl.rms_norm(x, epsilon=0.1), x, epsilon=0.1, level="strict")


X, SHORT, FULL = np.ones((4, 6), np.float32), np.ones(2, np.float32), np.ones(6, np.float32)


@pytest.mark.parametrize("mode", ["eager", "xla"])
@pytest.mark.parametrize(
    ("op", "arguments", "attributes", "message"),
    [
        ("layer_norm", (X, SHORT, FULL, 1e-5), {}, r"gamma has shape \[2\]"),
        ("layer_norm", (X, FULL, SHORT, 1e-5), {}, r"beta has shape \[2\]"),
        ("layer_norm", (X, FULL, FULL, 1e-5), {"axes": 3}, "rank"),
        ("layer_norm", (X, FULL, FULL, 1e-5), {"axes": 0}, "axes"),
        ("rms_norm", (X[0, 0], FULL, 1e-5), {}, "rank"),
        ("rms_norm", (X, FULL, np.zeros(0)), {}, "epsilon must be a scalar"),
        ("rms_norm", (X, FULL.astype(np.float16), 1e-5), {}, "parameters are half"),
        ("layer_norm_grad", (X[:2], X, FULL, 1e-5), {}, r"dy has shape \[2,6\]"),
        ("rms_norm_grad", (X, X, SHORT, 1e-5), {}, r"gamma has shape \[2\]"),
        ("reduce", (X,), {"R": tf.float64, "reduction": "sum"}, "R must be float"),
    ],
)
def test_the_raw_ops_check_their_arguments(op, arguments, attributes, message, mode):
    def call(*tensors):
        return getattr(_library.loaded_ops(), f"normcheck_{op}")(*tensors, **attributes)

    tensors = [tf.constant(np.asarray(a)) for a in arguments]
    if mode == "xla":  # Unknown shapes get past shape inference.
        call = tf.function(call, [tf.TensorSpec(None, t.dtype) for t in tensors], jit_compile=True)
    with pytest.raises((tf.errors.InvalidArgumentError, ValueError), match=message):
        call(*tensors)


def test_an_epsilon_that_is_wrong_only_at_run_time_raises_or_under_xla_gives_nan():
    def call(epsilon):
        return impl.layer_norm(noise(2, 3), epsilon=epsilon)

    with pytest.raises(tf.errors.InvalidArgumentError, match="epsilon must be finite"):
        tf.function(call)(tf.constant(-1e-9))
    assert np.isnan(tf.function(call, jit_compile=True)(tf.constant(-1e-9))).all()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("shape", [(100, 768), (2, 32768)])
def test_an_output_that_is_streamed_into_the_pool_has_the_bits_of_a_small_one(dtype, shape):
    dy, x, gamma, beta = inputs("layer_norm", shape, shape[1:], FLOATS[dtype], FLOATS[dtype])
    both = forward_and_backward("layer_norm")
    y, (dx, *_) = both(dy, x, gamma, beta)
    large = [tf.tile(tensor, [100, 1]) for tensor in (dy, x)]
    large_y, (large_dx, *_) = both(*large, gamma, beta)
    both(*reversed(large), gamma, beta)  # It must not be given memory that is still in use.
    assert tf.reduce_all((large_y == tf.tile(y, [100, 1])) & (large_dx == tf.tile(dx, [100, 1])))


@norms
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("width", [5, 64, 121, 300])
def test_a_row_keeps_its_bits_wherever_it_falls_in_the_pipeline(norm, dtype, width):
    dy, x, *parameters = inputs(norm, (35, width), (width,), FLOATS[dtype], FLOATS[dtype])
    # An offset makes LayerNorm measure a row again, and a huge value makes both norms do so.
    kind = np.arange(35)[:, None] % 5
    huge = 1 if dtype == "float16" else 1e12
    x = x * tf.constant(np.where(kind == 4, huge, 1), dtype) + tf.constant(100 * (kind == 2), dtype)
    both = forward_and_backward(norm)

    def bits(begin, end):
        y, (dx, *_) = both(dy[begin:end], x[begin:end], *parameters)
        return np.stack([y, dx], axis=1).tobytes()

    alone = [bits(k, k + 1) for k in range(35)]
    for count in range(2, 36):
        assert bits(0, count) == b"".join(alone[:count]), count


@norms
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("beyond_a_mib", [0, 1049])
def test_a_wide_row_has_the_same_bits_in_strips_of_columns(norm, dtype, beyond_a_mib):
    """Up to 16 such rows are written in strips, and 12 or more past the cache; 18 go row by row."""
    width = 2**20 // FLOATS[dtype].itemsize + beyond_a_mib
    _, x, *parameters = inputs(norm, (3, width), (width,), FLOATS[dtype], FLOATS[dtype])
    huge = {"float16": 1e3, "float64": 1e200}.get(dtype, 1e30)
    x = x * tf.constant(np.array([[1], [huge], [1]]), dtype) + tf.constant([[0], [0], [99]], dtype)
    x = tf.tile(x, [6, 1])
    by_rows = getattr(impl, norm)(x, *parameters).numpy()
    for rows in (1, 2, 3, 16):
        assert (
            getattr(impl, norm)(x[:rows], *parameters).numpy().tobytes() == by_rows[:rows].tobytes()
        )


@pytest.mark.parametrize("width", [5, 64, 300])
@pytest.mark.parametrize("every_third_row", [1, 1e12])
def test_every_row_of_the_pipeline_reaches_dbeta_once(width, every_third_row):
    for rows in range(1, 41):
        _, x, gamma, beta = inputs("layer_norm", (rows, width), (width,))
        x *= np.where(np.arange(rows)[:, None] % 3, 1, every_third_row)
        dy = tf.range(1.0, rows + 1)[:, None] * tf.ones(width)
        _, (_, _, dbeta) = forward_and_backward("layer_norm")(dy, x, gamma, beta)
        assert np.all(dbeta == rows * (rows + 1) / 2), rows


@pytest.mark.parametrize("dtype", FLOATS)
def test_an_absent_beta_keeps_the_sign_of_a_zero(dtype):
    x = tf.constant(np.tile([-1, 1], (3, 50)), dtype)
    y = impl.layer_norm(x, tf.zeros(100, dtype))
    assert np.array_equal(np.signbit(tf.cast(y, tf.float64)), x < 0)


def test_a_narrow_row_whose_sums_overflow_only_across_lanes():
    x = tf.constant([[1.0, -1.0] * 8])
    for norm, dy in [("layer_norm", tf.abs(x) * 2.0**125), ("rms_norm", x * 2.0**125)]:
        _, (dx,) = forward_and_backward(norm)(dy, x)
        getattr(normcheck, f"assert_{norm}_grad_close")(
            (dx * 2.0**-125, *[None] * (1 + (norm == "layer_norm"))),
            dy * 2.0**-125,
            x,
            level="strict",
        )
