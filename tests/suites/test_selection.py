"""The gate's -k."""

import pytest

from normcheck.suites._selection import selector
from normcheck.suites._settings import InputError

IDS = ["layer_norm/forward/float32/8x16", "rms_norm_grad/backward/float16/8x16", "reduce/l1/a/8x16"]


@pytest.mark.parametrize(
    ("expression", "wanted"),
    [
        ("", [0, 1, 2]),
        ("or", [0, 1]),
        (" Reduce/L1 ", [2]),
        ("layer_norm/ or l1", [0, 2]),
        ("not norm", [2]),
        ("l1 or norm and float16", [1, 2]),
        ("(l1 or norm)and not(float16)", [0, 2]),
        ("not " * 499 + "l1", [0, 1]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_it_selects_as_pytest_does(expression, wanted):
    assert list(filter(selector(expression), IDS)) == [IDS[index] for index in wanted]


@pytest.mark.parametrize(
    "expression",
    ["a b", "a and", "(a", "()", "a(b)", "a or b()", "a not b", "(" * 240 + "a", "not " * 5000],
    ids=lambda value: value[:30],
)
def test_a_malformed_expression_is_refused(expression):
    with pytest.raises(InputError, match="-k"):
        selector(expression)
