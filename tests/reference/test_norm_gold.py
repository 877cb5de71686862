"""The gold against arithmetic that shares nothing with it: mpmath, and finite differences."""

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from normcheck import reference
from normcheck.reference._dtypes import FLOATS
from normcheck.suites._known_faults import known_faults
from normcheck.suites._norm_data import KINDS, norm_call
from tests.support import noise, python

exact = np.vectorize(lambda value: mpmath.mpf(float(value)), otypes=[object])


def exactly(dy, x, gamma, beta, epsilon, centre):
    """y, dx, dgamma and dbeta. dx goes through the full Jacobian, unlike the gold's formula."""
    dy, x, gamma, beta = map(exact, (dy, x, gamma, beta))
    n = x.shape[1]
    d = x - centre * x.sum(1, keepdims=True) / n
    root = np.vectorize(mpmath.sqrt)((d * d).sum(1, keepdims=True) / n + epsilon)
    identity = exact(np.eye(n)) - mpmath.mpf(centre) / n
    dx = [
        (g * gamma) @ (identity / s - np.outer(e, e) / (n * s**3))
        for g, e, (s,) in zip(dy, d, root, strict=True)
    ]
    return d / root * gamma + beta, np.array(dx), (dy * d / root).sum(0), dy.sum(0)


def assert_gold_is_far_inside_the_strict_bound(dy, x, gamma, beta, epsilon):
    layer = reference.expect_layer_norm(x, gamma, beta, epsilon, level="strict")
    rms = reference.expect_rms_norm(x, gamma, epsilon, level="strict")
    with mpmath.workprec(2400):
        for centre, expected in [
            (1, (layer, *reference.expect_layer_norm_grad(dy, x, gamma, epsilon, level="strict"))),
            (0, (rms, *reference.expect_rms_norm_grad(dy, x, gamma, epsilon, level="strict"))),
        ]:
            truths = exactly(dy, x, gamma, beta.astype(float) * centre, epsilon, centre)
            for output, truth in zip(expected, truths, strict=False):
                fits = np.isfinite(output.gold)
                assert (abs(truth[~fits]) > 1e308).all()
                # Returning float64 costs half a unit in the last place, whatever is computed.
                gold = output.gold[fits]
                beyond_rounding = (
                    abs(exact(gold) - truth[fits]) - exact(np.abs(np.spacing(gold))) / 2
                )
                assert (beyond_rounding <= exact(output.bound[fits]) / 10**6).all()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("kind", KINDS)
def test_the_gold_agrees_with_mpmath_on_every_kind_of_row(dtype, kind):
    for epsilon in [1e-5] if "constant" in kind or kind == "zeros" else [1e-5, 0.0]:
        call = norm_call(
            np.random.default_rng(0), "layer_norm_grad", dtype, (2, 7), kind, epsilon=epsilon
        )
        assert_gold_is_far_inside_the_strict_bound(call.dy, call.x, call.gamma, call.beta, epsilon)


@given(arrays(np.float64, (2, 5), elements=st.floats(allow_nan=False, allow_infinity=False)))
def test_the_gold_agrees_with_mpmath_on_any_float64(x):
    dy, (gamma, beta) = noise(2, 5, dtype=float), noise(2, 5, dtype=float, seed=1)
    assert_gold_is_far_inside_the_strict_bound(dy, x, gamma, beta, 1e-12)


def test_a_wide_nearly_constant_float64_row_is_correctly_rounded():
    n = 100003
    x = np.r_[np.full(n - 1, 0.1), np.nextafter(0.1, 1)]
    with mpmath.workprec(200):
        wanted = [float(-1 / mpmath.sqrt(n - 1)), float(mpmath.sqrt(n - 1))]
    assert reference.layer_norm(x, epsilon=0)[-2:].tolist() == wanted


@pytest.mark.parametrize("axis", [-1, 0, (2, 0), (1, 2)])
@pytest.mark.parametrize("norm", ["layer_norm", "rms_norm"])
def test_the_gradients_agree_with_finite_differences(norm, axis):
    x, dy = noise(2, 2, 3, 4, dtype=float)
    shape = [x.shape[a] for a in sorted(np.atleast_1d(axis) % 3)]
    arguments = [x, *noise(2, *shape, dtype=float)][: 3 if norm == "layer_norm" else 2]
    gradients = getattr(reference, f"{norm}_grad")(dy, x, arguments[1], 0.1, axis)
    for k, gradient in enumerate(gradients):
        for index in np.ndindex(gradient.shape):
            ends = []
            for step in (1e-6, -1e-6):
                moved = [a.copy() for a in arguments]
                moved[k][index] += step
                ends.append((getattr(reference, norm)(*moved, epsilon=0.1, axis=axis) * dy).sum())
            assert gradient[index] == pytest.approx((ends[0] - ends[1]) / 2e-6, abs=1e-7)


def test_parameters_follow_the_sorted_axes():
    x, gamma = noise(2, 3, 4, dtype=float), noise(2, 4, dtype=float)
    d = x - x.mean((0, 2), keepdims=True)
    wanted = d / np.sqrt(x.var((0, 2), keepdims=True) + 1e-5) * gamma[:, None, :]
    np.testing.assert_allclose(reference.layer_norm(x, gamma, axis=(2, 0)), wanted, rtol=1e-13)


@pytest.mark.parametrize(
    ("fault", "wanted"),
    [
        ("one-pass-variance", [-1.34164, -0.44721, 0.44721, 1.34164]),
        ("constant-row", [0] * 256),
        ("float16-squares", [1, 1]),
        ("float32-squares", [-1.22474, 0, 1.22474]),
        ("padding-lanes", [-1.22474, 0, 1.22474]),
        ("remainder-loop", [0, 0, 0, 0, -2.23607]),
        ("misplaced-epsilon", [0.30151, 0.30151]),
        ("gamma-in-dx", [0.25298, -0.12649]),
    ],
)
def test_the_known_faults_have_their_published_results(fault, wanted):
    call = known_faults(strict=True)[fault]
    if call.dy is None:
        got = getattr(reference, call.op)(call.x, call.gamma, epsilon=call.epsilon)
    else:
        got = getattr(reference, call.op)(call.dy, call.x, call.gamma, call.epsilon)[0]
    assert got[0] == pytest.approx(wanted, abs=1e-5)


def test_flush_to_zero_does_not_change_the_gold():
    source = """
        import ctypes, platform, sys
        import numpy as np
        from normcheck import reference

        rows = [np.array([1, 2, 4], "u4").view("f4"), np.array([1, 2, 4], "u8").view("f8"),
                3e-308 * np.array([1, 1.1, 1.3]), np.float32(2e-38) * np.float32([1, 1.1, 1.3])]
        gold = lambda: [reference.layer_norm(x, epsilon=0).tolist() for x in rows]
        before = gold()
        libm, state = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
        libm.fegetenv(state)
        word, bits = (7, 0x8040) if platform.machine() == "x86_64" else (0, 1 << 24)
        state[word] |= bits
        libm.fesetenv(state)
        assert not (rows[0] * np.float32(2)).view("u4").any(), "flush-to-zero is not on"
        assert gold() == before and np.isfinite(before).all(), (gold(), before)
    """
    python(source)


def test_the_gold_imports_only_numpy_and_ml_dtypes():
    source = """
        import sys, numpy, ml_dtypes
        before = set(sys.modules)
        from normcheck import impl, reference
        print(*{m.partition(".")[0] for m in set(sys.modules) - before} - sys.stdlib_module_names)
    """
    assert set(python(source).split()) <= {"normcheck", "numpy"}


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        (
            {"gamma": np.ones(2)},
            ValueError,
            r"gamma has 2 elements, but axis -1 of x \(shape \[3, 6\]\) has 6",
        ),
        ({"beta": np.ones((1, 6))}, ValueError, r"beta has shape \[1, 6\]"),
        ({"axis": 2}, ValueError, "out of range"),
        ({"axis": (1, -1)}, ValueError, "twice"),
        ({"epsilon": -1.0}, ValueError, "not negative"),
        ({"epsilon": None}, TypeError, "must be a number"),
        ({"x": np.ones(3, complex)}, TypeError, "complex128"),
    ],
)
def test_a_wrong_argument_is_named(arguments, kind, message):
    with pytest.raises(kind, match=message):
        reference.layer_norm(**{"x": np.ones((3, 6)), **arguments})
