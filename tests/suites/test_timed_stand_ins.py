"""A kernel that insists on other settings than the usual ones is still timed."""

from pathlib import Path

import pytest

from tests.support import QUICK, candidate, restricted

BRIEF = ("--benchmark-max-time=0.02", "--benchmark-min-rounds=2")
FORWARD = "layer_norm/forward/float32/8x16"


def narrow(condition, name="kernel.py", source=""):
    """A kernel that fails on whatever it declines."""
    return candidate(
        f"""
        from types import SimpleNamespace
        def supports(case):
            return {condition}
        def layer_norm(x, gamma, beta, epsilon):
            given = next(a for a in (gamma, beta, x) if a is not None)
            assert supports(SimpleNamespace(
                op="layer_norm", shape=x.shape, dtype=x.dtype.name, param_dtype=given.dtype.name,
                scale=gamma is not None, center=beta is not None, epsilon=epsilon,
            ))
            {source}
            return right(x, gamma, beta, epsilon)
        """,
        name,
    )


def outcomes(result, file, column):
    table = result.table(file)
    return dict(zip(table["case"], table[column], strict=True))


@pytest.mark.parametrize(
    ("condition", "variant"),
    [
        ("case.param_dtype == 'float32'", "float32-parameters"),
        ("not case.center", "no-beta"),
        ("not case.scale and not case.center", "no-gamma-no-beta"),
        ("len(case.shape) == 3 and case.shape[1] % 16 == 0", "3-axes"),
        ("len(case.shape) == 4 and case.epsilon == 1e-6", "4-axes-epsilon-1e-06"),
    ],
)
def test_a_declined_benchmark_gets_the_nearest_that_is_accepted(cli, condition, variant):
    result = cli("bench", narrow(condition), "--shape=512x1000", "--dtype=bfloat16", *BRIEF)
    case = "layer_norm/forward/bfloat16/512x1000"
    wanted = {case: "declined", f"{case}/{variant}": "timed"}
    assert (result.code, outcomes(result, "bench.csv", "status")) == (0, wanted)


def test_a_reduction_can_be_timed_flat_and_with_abs(cli):
    source = """
        del layer_norm
        supports = lambda case: len(case.shape) == 1 and case.abs and case.reduction == "max"
        reduce = lambda x, name, abs: np.abs(x[: len(x)]).max(axis=0)
    """
    result = cli("bench", candidate(source), "--shape=512x1000", *BRIEF)
    timed = [case for case, s in outcomes(result, "bench.csv", "status").items() if s == "timed"]
    assert (result.code, timed) == (0, ["reduce/max/float32/512x1000/1-axis-abs"])


def test_peers_take_the_stand_in_too_and_are_compared_on_it_apart(cli):
    mine = restricted("sound:two-pass", "not case.center")
    result = cli("bench", "sound:two-pass", mine, "--shape=8x16", "-k", "layer_norm", *BRIEF)
    table = result.table("bench.csv")
    stand_ins = table[table["case"].str.endswith("/no-beta")]
    assert (result.code, list(stand_ins["status"])) == (0, ["timed"] * 6)
    assert "together, no-beta" in Path("normcheck-report/summary.md").read_text()
    assert cli("report", "normcheck-report").code == 0


def test_a_kernel_that_takes_matrices_gets_no_other_axes(cli):
    # Read as a width limit, which it is on a matrix, this would let 32x16x8192 through.
    kernel = narrow("case.shape[1] <= 4096", source="rows, width = x.shape")
    result = cli("bench", kernel, "--shape", "8x16", "512x8192", *BRIEF)
    assert (result.code, list(result.table("bench.csv")["status"])) == (0, ["timed", "declined"])


def test_together_is_declined_with_its_forward_pass(cli):
    kernel = restricted("sound:two-pass", "case.op != 'layer_norm'")
    result = cli("bench", kernel, "--shape=8x16", "-k", "layer_norm_grad", *BRIEF)
    assert list(result.table("bench.csv")["status"]) == ["timed", "declined"]


def test_a_supports_that_crashes_fails_its_case_and_not_the_run(cli):
    kernel = candidate("import os\nsupports = lambda case: os.abort()")
    result = cli("bench", kernel, "--shape=8x16", *BRIEF)
    assert (result.code, outcomes(result, "bench.csv", "status")) == (1, {FORWARD: "wrong"})


def test_a_supports_that_crashes_only_on_a_stand_in_is_reported(cli):
    kernel = candidate("import os\nsupports = lambda case: not case.center and os.abort()")
    result = cli("gate", kernel, kernel, *QUICK)
    assert result.code == 2
    assert "has no stand-ins for declined cases: in supports(), its process crashed" in result.text


@pytest.mark.parametrize(
    ("condition", "source", "code", "wanted"),
    [
        ("not case.center", "import time; time.sleep(0.1)", 1, ["declined", "regression"]),
        ("not case.center", "x = -x", 1, ["declined", "wrong"]),
        ("True", "", 0, ["new", "fine"]),
        ("case.center", "", 1, ["new", "missing"]),
    ],
)
def test_the_gate_judges_a_stand_in(cli, condition, source, code, wanted):
    sides = narrow("not case.center", "base.py"), narrow(condition, "head.py", source)
    result = cli("gate", *sides, *QUICK, "--budget=30" if code else "--threshold=100000")
    verdicts = dict(zip((FORWARD, f"{FORWARD}/no-beta"), wanted, strict=True))
    assert (result.code, outcomes(result, "gate.csv", "verdict")) == (code, verdicts)


@pytest.mark.parametrize(
    ("selection", "wanted"),
    [("no-beta", {f"{FORWARD}/no-beta": "fine"}), ("not no-beta", {FORWARD: "declined"})],
)
def test_the_gate_selects_a_stand_in_by_its_own_id(cli, selection, wanted):
    kernel = narrow("not case.center")
    result = cli("gate", kernel, kernel, *QUICK, "--threshold=100000", "-k", selection)
    assert outcomes(result, "gate.csv", "verdict") == wanted
