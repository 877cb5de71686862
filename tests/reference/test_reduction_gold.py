import math

import ml_dtypes
import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from normcheck import reference

NAMES = reference.ALLOWED_REDUCTIONS + reference.ALLOWED_NORMS


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=9))
def test_the_gold_agrees_with_mpmath_on_any_float64(values):
    with mpmath.workprec(4400):
        x = list(map(mpmath.mpf, values))
        mean = sum(x) / len(x)
        variance = sum((v - mean) ** 2 for v in x) / len(x)
        truths = [min(x), max(x), mean, mpmath.sqrt(variance), variance, sum(x), math.prod(x)]
        truths += [sum(map(abs, x)), mpmath.sqrt(sum(v * v for v in x))]
        for name, truth in zip(NAMES, truths, strict=True):
            expected = reference.expect_reduce(values, name, level="strict")
            gold = float(expected.gold)
            if math.isinf(gold):
                assert gold == float(truth)
            else:
                assert (
                    abs(gold - truth)
                    <= math.ulp(gold) / 2 + mpmath.mpf(float(expected.bound)) / 10**6 + 5e-324
                )


@pytest.mark.parametrize(
    ("x", "wanted"),
    [
        ([[1, -2], [3, 4]], {"l1": 10, "l2": 30**0.5, "variance": 5.25, "prod": -24}),
        (-3.0, {"l1": 3, "l2": 3, "min": -3, "std": 0}),
        (np.ones(1000, ml_dtypes.bfloat16), {"sum": 1000}),
        ([True, False, True], {"sum": 2, "min": 0}),
        (np.int64([2**62, 2**62, 2**62]), {"sum": 3 * 2.0**62}),
        ([1e300, 1e300, 1e-300, 1e-300], {"prod": 1, "l2": 2**0.5 * 1e300}),
        ([1, np.inf], {"sum": np.inf, "l2": np.inf, "min": 1, "variance": np.nan, "prod": np.inf}),
        ([np.nan, 1, 3], dict.fromkeys(NAMES, np.nan)),
        ([], dict(zip(NAMES, [np.inf, -np.inf, np.nan, np.nan, np.nan, 0, 1, 0, 0], strict=True))),
    ],
)
def test_the_definition(x, wanted):
    got = {name: reference.get_basic_numpy_reduction(name, x) for name in wanted}
    assert got == pytest.approx(wanted, rel=1e-15, nan_ok=True)


def test_abs_comes_after_widening():
    assert reference.get_numpy_reduction("max", np.int8([-128, 1]), abs=True) == 128


@pytest.mark.parametrize(
    ("x", "name", "right", "wrong"),
    [
        ([np.nan, 1], "max", [np.nan], [1, np.inf]),
        ([], "min", [np.inf], [-np.inf, np.nan, 0]),
        ([1, -np.inf], "min", [-np.inf], [np.inf, np.nan]),
        ([1, 3], "max", [3], [3.0000002, np.nan, np.inf]),
        ([1, 3], "sum", [4, 4.000001], [4.0001, np.nan, np.inf]),
    ],
)
def test_the_comparison_tells_nan_and_the_infinities_apart(x, name, right, wrong):
    expected = reference.expect_reduce(np.float32(x), name, dtype=np.float32)
    passes = [float(expected.error_over_bound(np.float32(value))) <= 1 for value in right + wrong]
    assert passes == [True] * len(right) + [False] * len(wrong)


def test_an_unknown_name_lists_the_valid_ones():
    with pytest.raises(ValueError, match=r"^Invalid reduction type 'median'.*min, max, .*l2$"):
        reference.reduce([1], "median")


def test_only_a_trailing_index_leaves_the_name():
    name = reference.get_reduction_tensor_name
    assert name("dense/kernel:0", "max", True) == "smdebug/reductions/abs_max/dense/kernel"
    assert name("a:0/b:c", "l2", False) == "smdebug/reductions/l2/a:0/b:c"


@pytest.mark.parametrize(
    "name", ["", "max/w", "smdebug/reductions/max", "smdebug/reductions/abs_abs_max/w"]
)
def test_a_malformed_name_is_refused(name):
    with pytest.raises(ValueError, match=r"is not of the form|Invalid reduction type"):
        reference.reverse_reduction_tensor_name(name)


@pytest.mark.parametrize("level", ["standard", "strict"])
def test_integers_that_float64_rounds_may_be_reduced_exactly_or_after_rounding(level):
    x = np.int64([2**60, 2**60 + 1, 2**60 + 2])
    expected = reference.expect_reduce(x, "variance", level=level)
    assert max(expected.error_over_bound(np.float64(value)) for value in (0, 2 / 3)) <= 1
    exact = reference.expect_reduce(x - 2**60 + 2**52, "variance", level="strict")
    assert exact.error_over_bound(np.float64(0.6666)) > 1


@pytest.mark.parametrize(("dtype", "judged"), [("i8", False), ("i4", True), ("f8", True)])
def test_a_product_that_no_integer_holds_is_not_judged_in_the_widest(dtype, judged):
    assert reference.expect_reduce(np.full(30, 7), "prod", dtype=dtype).judged == judged
    assert reference.expect_reduce(np.full(20, 7), "prod", dtype=dtype).judged
