"""What is said of a failure must be true, and its replay must fail for the same reason."""

import pytest

from tests.support import candidate

FLOAT32 = "supports = lambda case: case.dtype == 'float32'\n"

WITH_MOMENTS = """
def layer_norm(x, gamma, beta, epsilon):
    w = x.astype(np.float64)
    d = w - {}
    y = d / np.sqrt({} + epsilon)
    return (y * (1 if gamma is None else gamma) + (0 if beta is None else beta)).astype(x.dtype)
"""


def test_an_unwritten_tail_is_not_shrunk_to_where_fresh_memory_would_pass(cli):
    source = """
        def layer_norm(x, gamma, beta, epsilon):
            y = right(x, gamma, beta, epsilon)
            y[..., x.shape[-1] // 4 * 4 :] = {}
            return y
    """
    text = cli.run(candidate(source.format(7)), "-k", "values/float32/13x33/noise").text
    (replay,) = [line.split()[-1] for line in text.splitlines() if "--replay" in line]
    assert cli.run(candidate(source.format(0)), "--replay", replay).code == 1


@pytest.mark.parametrize(
    ("moments", "select", "words"),
    [
        (("w[:1].mean()", "w.var(-1, keepdims=True)"), "values/float32/5x2", "digits cancel"),
        (
            (
                "w[..., : w.shape[-1] // 8 * 8].sum(-1, keepdims=True) / w.shape[-1]",
                "(d * d).mean(-1, keepdims=True)",
            ),
            "values/float32/13x33",
            "cause: the mean is not subtracted",
        ),
    ],
    ids=["the first row's mean", "a sum without its remainder"],
)
def test_a_cause_that_fits_by_chance_is_not_named(cli, moments, select, words):
    found = cli.run(candidate(FLOAT32 + WITH_MOMENTS.format(*moments)), "-k", select)
    assert (found.code, words in found.text) == (1, False)


def test_a_wrapped_product_is_not_judged_as_a_python_integer_either(cli):
    source = """
        del layer_norm
        supports = lambda case: case.dtype == "uint8" and case.reduction == "prod"
        def reduce(x, name, abs):
            product = x.prod(dtype=np.float64)
            return int(product) if product < 2**53 else x.prod().item() | 2**63
    """
    found = cli.run(candidate(source), "-k", "uint8/13x33/prod-many-factors")
    assert (found.cases("failed"), len(found.cases("not judged"))) == ([], 1)


def test_a_traceback_reaches_into_the_error_that_was_wrapped(cli):
    source = """
        def deep(depth, then):
            return deep(depth - 1, then) if depth else then()
        def kernel():
            return deep(5, {}.popitem)  # The line to show.
        def launch():
            try:
                kernel()
            except Exception as error:
                raise RuntimeError("the interpreter failed") from error
        layer_norm = lambda *a: deep(5, launch)
    """
    assert "The line to show" in cli.run(candidate(source), "-k", "float32/13x33/noise").text


def test_a_second_fault_is_not_taken_for_a_remainder(cli):
    moments = (
        "w.mean(-1, keepdims=True)",
        "(w.std(-1, ddof=1, keepdims=True) + epsilon) ** 2 - epsilon",
    )
    supports = "supports = lambda case: case.dtype == 'float32' and case.shape[-1] > 1"
    found = cli.run(candidate(supports + WITH_MOMENTS.format(*moments)), "-k", "13x33/noise")
    assert (found.code, "remainder" in found.text) == (1, False)
