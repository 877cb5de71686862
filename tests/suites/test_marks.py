"""A reduction that skips part of a large input is caught, and a sound one is not accused."""

import ctypes
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from normcheck import reference
from normcheck.reference._dtypes import FLOATS
from normcheck.suites import _marks, _reduction_grid
from normcheck.suites._comparison import worst_element
from normcheck.suites._host.frameworks import Framework
from normcheck.suites._host.layouts import Placed
from normcheck.suites._judge import confirmed, judge_reply
from normcheck.suites._settings import Settings
from tests.support import candidate, restricted

NAMES = _reduction_grid.NAMES
LOOPS = Path(__file__).with_name("sound_loops.c")
BENCH = ("--shape=600x1000", "--benchmark-max-time=0.02", "--benchmark-min-rounds=2")
SKIPS_THE_END = """
    from normcheck.suites.candidates import numpy as sound
    del layer_norm
    reduce = lambda x, name, abs: sound.reduce(x.ravel()[:599_990], name, abs)
"""
DRIFTS = """
    from normcheck.suites.candidates import numpy as sound
    del layer_norm
    def reduce(x, name, abs):
        return sound.reduce(x, name, abs) * (1.03 if name == "mean" and x.size > 999 else 1)
"""


def calls(name, dtype="float32", block=(3, 1031), tiles=5, abs=False):
    random = np.random.default_rng(0)
    kinds = _marks.kinds(name)
    return [_marks.marked_call(random, dtype, block, tiles, name, kind, abs) for kind in kinds]


def whole(call):
    return Placed(Framework("cpu"), call.x, tiles=call.tiles, marks=call.marks).value


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("tiles", [1, 5])
@pytest.mark.parametrize("abs", [False, True])
def test_the_gold_is_that_of_the_whole_input_and_every_mark_shows_in_it(name, dtype, tiles, abs):
    for call in calls(name, dtype, (4, 1031), tiles, abs):
        expected, x = _marks.expect_marked(call, "strict"), whole(call)
        np.testing.assert_allclose(expected.gold, reference.reduce(x, name, abs), rtol=1e-12)
        assert expected.error_over_bound(expected.gold.astype(x.dtype)) < 0.3
        for lost in call.marks:
            rest = call.but(marks=tuple(mark for mark in call.marks if mark != lost))
            result = reference.reduce(whole(rest), name, abs).astype(x.dtype)
            assert expected.error_over_bound(result) > 1


@pytest.mark.parametrize("name", NAMES)
def test_a_float16_result_can_show_a_lost_mark_beyond_2_to_the_31_elements(name):
    recipes = [r for r in _reduction_grid.huge(Settings(profile="full")) if r.dtype == "float16"]
    call = [recipe for recipe in recipes if recipe.options["name"] == name][-1].call()
    assert call.marks[-1][0] > 2**31
    expected = _marks.expect_marked(call, "strict")
    other = _marks.expect_marked(
        call.but(marks=call.marks[:-1] or ((0, call.x.flat[0]),)), "strict"
    )
    assert expected.error_over_bound(np.float16(expected.gold)) < 0.3
    assert expected.error_over_bound(np.float16(other.gold)) > 1
    drifted = worst_element("value", np.asarray(1.1 * expected.gold), expected)
    for single in _marks.one_by_one(call, drifted):
        assert _marks.expect_marked(single, "standard").error_over_bound(np.float16(0)) > 1


@pytest.fixture(scope="module")
def loops(tmp_path_factory):
    library = tmp_path_factory.mktemp("loops") / "loops.so"
    subprocess.run(["g++", "-xc", "-O2", "-shared", "-fPIC", LOOPS, "-o", library], check=True)
    return ctypes.CDLL(str(library))


def verdict_on(kernel, call, level="standard"):
    def attempt(call):
        reply = {"changed": [], "overrun": [], "stale": []}
        reply["outputs"] = {"value": np.asarray(kernel(whole(call).ravel()), np.float32)}
        return judge_reply(call, "reduce", reply, level)

    return confirmed(attempt(call), call, level, attempt)


@pytest.mark.parametrize("loop", re.findall(r"^float (\w+)", LOOPS.read_text(), re.MULTILINE))
@pytest.mark.parametrize(("block", "tiles"), [((64, 64), 1), ((4, 4096), 1027)])
def test_one_float32_chain_over_all_elements_is_not_accused(loops, loop, block, tiles):
    (call,) = calls(loop.rpartition("_")[2], block=block, tiles=tiles)
    function = getattr(loops, loop)
    function.restype = ctypes.c_float
    verdict = verdict_on(lambda x: function(x.ctypes, ctypes.c_long(x.size)), call)
    assert verdict.status == "passed", verdict.message


@pytest.mark.parametrize(
    ("kernel", "level", "status"),
    [
        (lambda x: 1.1 * x.sum(), "standard", "passed"),
        (lambda x: 1.1 * x.sum(), "strict", "failed"),
        (lambda x: 2 * x.sum(), "standard", "failed"),
        (lambda x: x[: x.size // 4].sum() + x[x.size // 2 :].sum(), "standard", "failed"),
        (lambda x: np.nan, "standard", "failed"),
    ],
    ids=["drifts", "drifts at strict", "counts twice", "skips a middle part", "NaN"],
)
def test_only_level_standard_excuses_a_drift_and_nothing_else(kernel, level, status):
    (call,) = calls("sum", block=(4, 4096), tiles=128)
    assert verdict_on(kernel, call, level).status == status


@pytest.mark.parametrize(
    "first",
    [lambda x: np.nan, lambda x: x.max(), lambda x: 8 * x.sum()],
    ids=["NaN", "parts merged by max", "far too much"],
)
def test_no_second_try_excuses_what_no_drift_explains(first):
    (call,) = calls("sum", block=(4, 4096), tiles=1027)
    kernels = iter([first])
    assert verdict_on(lambda x: next(kernels, np.sum)(x), call).status == "failed"


@pytest.mark.parametrize("name", ["l1", "l2"])
def test_a_norm_that_skips_its_first_vector_is_caught(name):
    (call,) = calls(name, block=(4, 4096), tiles=64)
    assert verdict_on(lambda x: reference.reduce(x[4:], name), call).status == "failed"


@pytest.mark.parametrize("tiles", [11, 192, 1027])
@pytest.mark.parametrize(
    ("name", "kernel"),
    [
        ("sum", lambda x: max(part.sum() for part in np.array_split(x, 2))),
        ("l2", lambda x: sum(map(np.linalg.norm, np.array_split(x, 2)))),
    ],
    ids=["sums merged by max", "norms added"],
)
def test_a_wrong_merge_of_parts_that_are_each_right_is_no_drift(name, kernel, tiles):
    (call,) = calls(name, block=(4, 4096), tiles=tiles)
    assert verdict_on(kernel, call).status == "failed"


def test_a_run_notes_a_drift_that_it_excuses(cli):
    result = cli.run(candidate(DRIFTS), "-k", "huge/ and mean-spread")
    assert result.code == 0
    assert "kernel.py drifts on large inputs, within level standard (3 cases)" in result.text


def test_the_gate_says_which_side_drifts(cli):
    flags = ("--shape=600x1000", "--budget=0.1", "--threshold=9000", "-k", "mean")
    result = cli("gate", "numpy", candidate(DRIFTS), *flags)
    assert "is timed, but HEAD drifts (value: got" in result.text


def test_a_benchmark_warns_of_a_drift_that_it_excuses(cli):
    result = cli("bench", candidate(DRIFTS), *BENCH, "-k", "reduce/all")
    assert result.code == 0
    assert "reduce/all/float32/600x1000 is timed, but kernel.py drifts (mean: got" in result.text


def test_a_change_to_a_marked_input_is_seen():
    (call,) = calls("l2")
    placed = Placed(Framework("cpu"), call.x, tiles=call.tiles, marks=call.marks)
    assert not placed.values_changed()
    placed.value.flat[-1] = call.x.flat[-1]
    assert placed.values_changed()


def test_a_failure_names_the_element_and_replays(cli):
    kernel = "faulty:vector-partials-lost"
    result = cli.run(kernel, "-k", "huge/float32 and max-last")
    assert result.cases("failed") == ["reduce/huge/float32/4108x4096/max-last"]
    assert "which rests on element 16826367 of 16826368" in result.text
    (saved,) = Path("normcheck-report/cases").iterdir()
    assert cli.run(kernel, "--replay", saved).code == 1


def test_a_kernel_for_flat_16_bit_vectors_gets_a_large_input_too(cli):
    condition = "case.dtype == 'float16' and case.shape[1:] == () and sum(case.shape) % 64 == 0"
    result = cli.run(restricted("faulty:grid-capped", condition), "-x", "-k", "huge/ and l2-spread")
    assert result.cases("failed")


def test_a_benchmark_gives_no_time_to_a_reduction_that_skips_ten_elements(cli):
    result = cli("bench", candidate(SKIPS_THE_END), "numpy", *BENCH)
    statuses = result.table("bench.csv").groupby("candidate")["status"].apply(list)
    assert statuses.to_dict() == {"kernel.py": ["wrong"] * 10, "numpy": ["timed"] * 10}


def test_the_gate_fails_a_reduction_that_skips_ten_elements(cli):
    flags = ("--shape=600x1000", "--budget=0.1", "--threshold=900", "-k", "max or sum")
    result = cli("gate", "numpy", candidate(SKIPS_THE_END), *flags)
    assert (result.code, list(result.table("gate.csv")["verdict"])) == (1, ["wrong"] * 2)
