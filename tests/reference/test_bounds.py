"""The bounds are the documented ones, and the comparison lets nothing slip through."""

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

import normcheck
from normcheck import reference
from normcheck.reference._reduction_bounds import expect_reduce_tiles
from tests.support import noise

U = 2.0**-24
TINY = 2.0**-126


@pytest.mark.parametrize("level", ["standard", "strict"])
def test_the_bounds_are_those_of_the_docs(level):
    x, dy = (noise(2, 6, 9) + 2).astype(ml_dtypes.bfloat16)
    gamma, beta = noise(2, 9)
    standard = level == "standard"
    wide, up = x.astype(float), dy.astype(float)
    r = 1 / np.sqrt(wide.var(1, keepdims=True) + 1e-5)
    h, w = (wide - wide.mean(1, keepdims=True)) * r, up * gamma

    def mean(values):
        return values.mean(1, keepdims=True)

    cn, cm = (8 + 9 * standard) * U, (8 + 6 * standard) * U
    k, e, uh = standard * r * np.sqrt(mean(wide**2)), (1 + standard), standard * 2 * 2.0**-8
    eh = cn * (1 + k) * (1 + abs(h))
    y = reference.expect_layer_norm(x, gamma, beta, level=level)
    dx, dgamma, dbeta = reference.expect_layer_norm_grad(dy, x, gamma, level=level)
    spread = (cn * (1 + k) + uh) * (abs(w) + mean(abs(w)) + abs(h) * mean(abs(w * h)))
    for expected, wanted in [
        (
            y,
            abs(gamma) * eh
            + 4 * U * abs(beta)
            + e * 2.0**-8 * (abs(y.gold) + standard * abs(gamma * h)),
        ),
        (
            dx,
            r * (spread + eh * abs(mean(w * h)) + abs(h) * mean(abs(w) * eh))
            + e * 2.0**-8 * abs(dx.gold),
        ),
        (dgamma, (abs(up) * eh).sum(0) + (cm + uh) * abs(up * h).sum(0) + e * U * abs(dgamma.gold)),
        (dbeta, cm * abs(up).sum(0) + e * U * abs(dbeta.gold)),
    ]:
        np.testing.assert_allclose(expected.bound, wanted + TINY, rtol=1e-6)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 7.0])
def test_one_bad_element_fails(value):
    expected = reference.expect_layer_norm(noise(3, 4))
    got = expected.gold.copy()
    got[1, 2] = value
    assert np.argwhere(expected.error_over_bound(got) > 1).tolist() == [[1, 2]]


def test_a_non_finite_input_excuses_its_own_row_alone_and_must_show_there():
    expected = reference.expect_rms_norm(np.float32([[1, np.inf], [3, 3]]), epsilon=0)
    assert expected.error_over_bound([[0, np.nan], [1, 1]]).max() == 0
    assert expected.error_over_bound([[np.nan, np.inf], [1, 1]]).max() == 0
    for wrong in ([[0, 1], [1, 1]], [[5, np.nan], [1, 1]], [[0, np.nan], [np.nan, 1]]):
        assert expected.error_over_bound(wrong).max() > 1


def test_infinity_passes_only_where_the_result_overflows_and_with_its_sign():
    expected = reference.expect_rms_norm(np.float16([9] + [0] * 99), np.full(100, 9000, np.float16))
    rest = [0] * 99
    assert expected.error_over_bound([np.inf, *rest]).max() == 0
    assert expected.error_over_bound([-np.inf, *rest]).max() > 1
    assert expected.error_over_bound([np.inf, np.inf, *rest[1:]]).max() > 1


def test_an_ill_conditioned_row_must_be_finite_at_standard_and_right_at_strict():
    x = np.full((1, 256), 1234, np.float32)
    assert reference.expect_layer_norm(x).error_over_bound(x).max() == 0
    assert reference.expect_layer_norm(x).error_over_bound(x * np.nan).min() > 1
    assert reference.expect_layer_norm(x, level="strict").error_over_bound(x * 1e-8).min() > 1


def test_the_assertions_name_the_worst_element():
    x, gamma = noise(4, 8), noise(8)
    y = reference.layer_norm(x, gamma).astype(np.float32)
    normcheck.assert_layer_norm_close(y, x, gamma, level="strict")
    y[2, 5] += 1e-4
    with pytest.raises(AssertionError, match=r"y\[2, 5\]: got .*, wanted .*, bound .*1 of 32"):
        normcheck.assert_layer_norm_close(y, x, gamma)
    with pytest.raises(AssertionError, match=r"y has shape \[8\], not \[4, 8\]"):
        normcheck.assert_rms_norm_close(y[0], x)
    with pytest.raises(AssertionError, match="y is float16, but x is float32"):
        normcheck.assert_rms_norm_close(y.astype(np.float16), x)


@pytest.mark.parametrize("norm", ["layer_norm", "rms_norm"])
def test_the_gradient_assertions_judge_each_gradient(norm):
    (dy, x), gamma = noise(2, 4, 8), noise(8)
    grads = [g.astype(np.float32) for g in getattr(reference, f"{norm}_grad")(dy, x, gamma)]
    check = getattr(normcheck, f"assert_{norm}_grad_close")
    check(grads, dy, x, gamma)
    for k, name in enumerate(["dx", "dgamma", "dbeta"][: len(grads)]):
        with pytest.raises(AssertionError, match=rf"{name}\["):
            check([g * np.float32(1 + 0.001 * (j == k)) for j, g in enumerate(grads)], dy, x, gamma)
    with pytest.raises(AssertionError, match="dgamma is None"):
        check([grads[0], None, *grads[2:]], dy, x, gamma)


def test_an_assertion_never_passes_in_silence_on_what_it_cannot_judge():
    x = np.float32([[1e20, 2e20], [1, 3]])
    with pytest.raises(ValueError, match=r"nothing can be judged.*above 1e\+15"):
        normcheck.assert_layer_norm_close(x[:1], x[:1])
    with pytest.warns(RuntimeWarning, match="not judged in full"):
        normcheck.assert_layer_norm_close(np.float32([[0, 0], [-1, 1]]), x, epsilon=0)


@pytest.mark.parametrize("norm", ["layer_norm", "rms_norm"])
def test_an_assertion_warns_where_the_bound_on_a_column_sum_hides_its_value(norm):
    dy, x = noise(2, 2**18, 8)
    grads = [g.astype(np.float32) for g in getattr(reference, f"{norm}_grad")(dy, x)]
    halved = [grads[0], *(g / 2 for g in grads[1:])]
    check = getattr(normcheck, f"assert_{norm}_grad_close")
    with pytest.warns(RuntimeWarning, match="dgamma is not judged in full.*262144 terms"):
        check(halved, dy, x)
    with pytest.raises(AssertionError, match="dgamma"):
        check(halved, dy, x, level="strict")


@pytest.mark.parametrize(
    ("rows", "dy"),
    [(2**14, noise(2**14, 8)), (2**18, 1 + noise(2**18, 8)), (2**18, np.zeros((2**18, 8), "f4"))],
    ids=["fewer rows", "a mean", "zeros"],
)
def test_a_column_sum_that_is_judged_has_no_caveat(rows, dy):
    assert not reference.expect_layer_norm_grad(dy, noise(rows, 8, seed=1))[2].reason


@pytest.mark.parametrize("name", ["sum", "mean", "std", "variance", "l1", "l2"])
@pytest.mark.parametrize("level", ["standard", "strict"])
def test_a_reduction_has_a_caveat_just_where_half_of_it_would_pass(name, level):
    caveats = []
    for tiles in (1, 2**6, 2**12):
        block = noise(4096) + np.float32(0.02)
        expected = expect_reduce_tiles(block, name, False, level, np.float32, tiles)
        assert expected.judged
        assert bool(expected.reason) == (expected.error_over_bound(expected.gold / 2) <= 1)
        caveats.append(bool(expected.reason))
    assert (caveats[0], caveats[-1]) == (False, level == "standard")


def test_a_sum_that_no_level_can_tell_from_zero_has_no_caveat():
    x = noise(2**16).astype(np.float64)
    assert not reference.expect_reduce((x - x.mean()).astype(np.float32), "sum").reason


def test_a_row_too_wide_for_the_bound_of_rms_norm_has_a_caveat():
    x = noise(1, 2**21)
    expected = [reference.expect_rms_norm(x), *reference.expect_rms_norm_grad(x, x)]
    assert all("2097152 terms" in each.reason for each in expected)
    assert not reference.expect_rms_norm(x, level="strict").reason


@pytest.mark.parametrize("garbage", [0, np.nan])
def test_an_assertion_says_so_if_an_output_has_replaced_its_input(garbage):
    x = np.full((4, 8), garbage, np.float32)
    with pytest.warns(RuntimeWarning, match="y lies in the memory of x"):
        normcheck.assert_rms_norm_close(x[:], x)
    dy = noise(4, 8, seed=1)
    with pytest.raises(AssertionError, match="dx lies in the memory of dy"):
        normcheck.assert_layer_norm_grad_close((dy, None, None), dy, noise(4, 8))
    normcheck.assert_rms_norm_close(x[:0], x[:0])


def test_an_assertion_says_so_if_a_variable_was_assigned_its_own_norm():
    x = tf.Variable(noise(4, 8))
    with pytest.warns(RuntimeWarning, match="y lies in the memory of x"):
        normcheck.assert_rms_norm_close(x.assign(0 * x), x)


def test_an_assertion_warns_where_an_offset_hides_dgamma():
    dy, x = noise(2, 4096, 64)
    x += 10_000
    dx, dgamma, dbeta = (g.astype(np.float32) for g in reference.layer_norm_grad(dy, x))
    with pytest.warns(RuntimeWarning, match="dgamma is not judged in full.*offset"):
        normcheck.assert_layer_norm_grad_close((dx, 0 * dgamma, dbeta), dy, x)
    assert not reference.expect_layer_norm_grad(dy, x, level="strict")[1].reason


@pytest.mark.parametrize("width", [2**16, 2**19, 2**20])
def test_a_row_has_a_caveat_just_where_a_shift_by_a_tenth_passes(width):
    expected = reference.expect_layer_norm(noise(1, width))
    assert bool(expected.reason) == (expected.error_over_bound(expected.gold + 0.1).max() <= 1)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["gamma", "beta"])
def test_a_non_finite_parameter_excuses_its_own_column_of_y_alone(name, value):
    expected = reference.expect_layer_norm(noise(2, 3), **{name: np.float32([value, 1, 1])})
    ratios = expected.error_over_bound(np.full((2, 3), np.nan))
    assert (ratios > 1).tolist() == [[False, True, True]] * 2


def test_a_gradient_in_a_narrower_dtype_than_gamma_is_told_so():
    (dy, x), gamma = noise(2, 4, 8), noise(8)
    dx, dgamma = reference.rms_norm_grad(dy, x, gamma)
    with pytest.raises(AssertionError, match="dgamma is float16, but is judged in a wider dtype"):
        normcheck.assert_rms_norm_grad_close((dx.astype("f4"), dgamma.astype("f2")), dy, x, gamma)


def test_the_reference_takes_the_arrays_that_the_assertions_take():
    x = tf.constant([1, 2], tf.bfloat16)
    assert reference.expect_reduce(x, "sum").error_over_bound(tf.reduce_sum(x)) == 0
