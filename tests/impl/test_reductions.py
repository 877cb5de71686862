import math

import numpy as np
import pytest
import tensorflow as tf

from normcheck import impl, reference
from normcheck.impl import _library
from tests.support import noise

NAMES = reference.ALLOWED_REDUCTIONS + reference.ALLOWED_NORMS


@pytest.fixture(params=["eager", "graph", "xla", "plain"])
def run(request, monkeypatch):
    if request.param == "plain":
        monkeypatch.setattr(_library, "native_ops", lambda x: None)
    if request.param in ("eager", "plain"):
        return lambda function, x: function(tf.constant(x))
    return lambda function, x: tf.function(function, jit_compile=request.param == "xla")(
        tf.constant(x)
    )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "int8", "uint64", "bool"])
def test_a_summary_has_every_reduction_in_the_documented_dtype(run, dtype):
    x = np.array([[1, 2, 5], [3, 1, 1]]).astype(dtype)
    summary = run(impl.summarize, x)
    assert sorted(summary) == sorted([*NAMES, "nan_count", "inf_count"])
    for name in NAMES:
        assert summary[name].dtype == ("float32" if "16" in dtype else "float64")
        assert float(summary[name]) == pytest.approx(reference.reduce(x, name), rel=1e-6)


def test_nan_and_infinity_are_counted_wherever_they_are(run):
    x = noise(200003)
    x[[0, 70000, -1]], x[[5, 140000]] = np.nan, [np.inf, -np.inf]
    summary = run(impl.summarize, x)
    assert (int(summary["nan_count"]), int(summary["inf_count"])) == (3, 2)
    assert all(math.isnan(summary[name]) for name in NAMES)


def gradients(x, abs=False):
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        values = {name: impl.reduce(x, name, abs) for name in NAMES}
    return {name: tape.gradient(value, x) for name, value in values.items()}


@pytest.mark.parametrize("abs", [False, True])
def test_the_gradients_agree_with_finite_differences(run, abs):
    x = noise(2, 3, dtype=np.float64)
    for name, gradient in run(lambda x: gradients(x, abs), x).items():
        steps = 1e-6 * np.eye(6).reshape(6, 2, 3)
        wanted = [
            (reference.reduce(x + s, name, abs) - reference.reduce(x - s, name, abs)) / 2e-6
            for s in steps
        ]
        np.testing.assert_allclose(gradient.numpy().ravel(), wanted, atol=1e-7)


@pytest.mark.parametrize(
    ("x", "wanted"),
    [
        ([0, 0, 0, 0], {"std": [0] * 4, "l2": [0] * 4, "prod": [0] * 4, "max": [0.25] * 4}),
        ([0.1, 0.1, 0.1, 0.1], {"std": [0] * 4, "variance": [0] * 4}),
        ([2, 0, -3, 1], {"prod": [0, -6, 0, 0]}),
    ],
)
def test_the_gradients_are_finite_at_zero_spread_norm_and_factor(run, x, wanted):
    got = run(gradients, np.float32(x))
    assert all(np.isfinite(gradient).all() for gradient in got.values())
    assert {name: got[name].numpy().tolist() for name in wanted} == wanted


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("end", ["max", "tiny"])
def test_the_gradients_of_spread_and_norm_hold_at_the_ends_of_the_range(run, dtype, end):
    unit = {"max": np.finfo(dtype).max / 16, "tiny": np.finfo(dtype).tiny}[end]
    x = np.array([15, -14, -14, -14, -13, -14], dtype)
    got, d = run(gradients, x * unit), x - x.mean()
    np.testing.assert_allclose(got["std"], d / x.std() / 6, rtol=1e-6)
    np.testing.assert_allclose(got["l2"], x / np.linalg.norm(x), rtol=1e-6)
    np.testing.assert_allclose(got["variance"], d / 3 * unit, rtol=1e-6)


@pytest.mark.parametrize(
    ("x", "wanted"),
    [
        ([math.inf, 2, -3], [-6, -math.inf, math.inf]),
        ([math.inf, 2, -math.inf], [-math.inf, -math.inf, math.inf]),
        ([2, math.nan, 3], [math.nan, 6, math.nan]),
        ([1e200, 2, -1e200], [-2e200, -math.inf, 2e200]),
        ([1e-200, 2, -1e-200], [-2e-200, 0, 2e-200]),
        ([1e300, 1e-300, 2], [2e-300, 2e300, 1]),
        ([1e200, 0, 1e200], [0, math.inf, 0]),
        ([], []),
    ],
)
def test_the_gradient_of_a_product_holds_where_the_product_does_not_fit(run, x, wanted):
    np.testing.assert_allclose(run(gradients, np.float64(x))["prod"], wanted, rtol=1e-14)


def test_the_gradient_of_the_variance_holds_where_the_sum_overflows(run):
    x = np.repeat(np.float32([1e36, 3e36]), 2048)
    got = run(gradients, x)["variance"]
    np.testing.assert_allclose(got, (x - 2e36) / 2048, rtol=1e-4)


def test_the_gradients_take_a_size_that_depends_on_the_values(run):
    got = run(lambda x: gradients(tf.boolean_mask(x, x > 0)), np.float32([3, -1, 4]))
    assert got["prod"].numpy().tolist() == [4, 3]
    assert got["l2"].numpy().tolist() == pytest.approx([0.6, 0.8])
    assert got["std"].numpy().tolist() == [-0.5, 0.5]


@pytest.mark.parametrize(("size", "step"), [(0, 0.1), (1e-30, 1e-9), (1e30, 1e9)])
def test_the_second_derivative_of_the_variance_does_not_depend_on_the_size(size, step):
    x, v = tf.constant([1.0, -2.0, 3.0]) * size, np.float32([1, 5, 9]) * np.float32(step)
    with tf.GradientTape(persistent=True) as outer:
        outer.watch(x)
        first = gradients(x)
    got = outer.gradient(first["variance"], x, tf.constant(v))
    np.testing.assert_allclose(got, (v - v.mean()) * 2 / 3, atol=1e-5 * step)
    if not size:
        assert all(abs(outer.gradient(first[n], x, x + v)).numpy().max() < 1 for n in ("std", "l2"))


def test_the_gradients_of_ordinary_values_pass_check_numerics():
    tf.debugging.enable_check_numerics()
    try:
        got = tf.function(gradients, autograph=False)(tf.constant([1.0, 2.0, -3.0]))
    finally:
        tf.debugging.disable_check_numerics()
    assert got["prod"].numpy().tolist() == [-6, -3, 2]


def test_the_second_derivative_of_a_product_with_a_zero_factor():
    x = tf.constant([2.0, 0.0, 3.0])
    with tf.GradientTape(persistent=True) as outer:
        outer.watch(x)
        first = gradients(x)["prod"]
    assert outer.jacobian(first, x, experimental_use_pfor=False).numpy().tolist() == [
        [0, 3, 0],
        [3, 0, 2],
        [0, 2, 0],
    ]


def test_subnormal_factors_count():
    x = np.float32([1e-42, 1e30, -1e12])
    assert float(impl.reduce(x, "prod")) == pytest.approx(reference.reduce(x, "prod"), rel=1e-6)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match=r"^Invalid reduction type 'l3'"):
        impl.reduce([1.0], "l3")
    with pytest.raises(TypeError, match="x has dtype complex64"):
        impl.summarize(np.ones(2, np.complex64))
