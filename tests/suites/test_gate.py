"""The gate. Its thresholds here are so far from the kernels' ratios that no noise matters."""

import gc
import shutil
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from normcheck.reports import _gate_statistics
from normcheck.suites import _generations
from normcheck.suites._process import Launch
from tests.support import QUICK, QUICK_BENCH, ROOT, candidate, verdicts

RMS = "from normcheck.suites.catalogue._norm import Norm\nrms_norm = Norm().rms_norm"


STALLING = """
    import itertools, time
    calls = itertools.count()
    layer_norm = lambda *a: (next(calls) % 7 or time.sleep(0.1), right(*a))[1]
"""


def test_a_head_that_stalls_in_one_call_of_seven_is_a_regression(cli):
    sides = candidate("", "base.py"), candidate(STALLING, "head.py")
    result = cli("gate", *sides, *QUICK, "--budget=30")
    assert (result.code, verdicts(result)) == (1, {"layer_norm": "regression"})
    assert "regression, by the mean call" in result.text


def test_a_gate_with_no_time_to_check_for_stalls_warns(cli):
    result = cli("gate", candidate("", "base.py"), candidate(STALLING, "head.py"), *QUICK)
    assert result.code == 0
    assert "Warning: layer_norm/forward/float32/8x16 may stall" in result.text


def test_spare_time_finds_stalls_that_no_round_met(cli):
    # It stalls after 0.11 s without a break, which is longer than two rounds.
    source = """
        import time
        begun = last = 0
        def layer_norm(*arguments):
            global begun, last
            if time.monotonic() - last > 0.015:
                begun = time.monotonic()
            time.sleep(0.012)
            if time.monotonic() - begun > 0.11:
                time.sleep(0.3)
                begun = time.monotonic()
            last = time.monotonic()
            return right(*arguments)
    """
    base = candidate(source.replace("sleep(0.3)", "sleep(0)"), "base.py")
    head = candidate(source, "head.py")
    result = cli("gate", base, head, "--shape=8x16", "--threshold=50", "--budget=120")
    assert "regression, by the mean call" in result.text


def test_progress_counts_only_the_cases_that_a_side_provides(cli):
    result = cli("gate", candidate("", "base.py"), candidate("", "head.py"), *QUICK)
    assert "1 of 1 cases are undecided" in result.text


def test_words_in_a_kernel_s_error_do_not_label_it_an_expected_failure(cli):
    head = candidate("def layer_norm(*a): raise ValueError('x is not as expected')", "head.py")
    result = cli("gate", candidate("", "base.py"), head, *QUICK)
    assert (result.code, verdicts(result)) == (1, {"layer_norm": "wrong"})
    assert "expected failure" not in result.text


def test_the_time_of_an_expected_failure_is_labelled(cli):
    Path("known").write_text("layer_norm/*")
    side = candidate("layer_norm = lambda x, *rest: x")
    result = cli("gate", side, side, *QUICK, "--threshold=100000", "--expect-failures=known")
    assert result.code == 0
    assert "fine, with an expected failure" in result.text


def test_k_takes_an_expression(cli):
    side = candidate(RMS)
    result = cli("gate", side, side, *QUICK, "--threshold=100000", "-k", "norm and not layer")
    assert (result.code, verdicts(result)) == (0, {"rms_norm": "fine"})
    result = cli("gate", side, side, *QUICK, "-k", "norm and")
    assert result.code == 2
    assert "-k 'norm and' is not" in result.text


def test_two_files_over_one_package_pass_with_a_warning(cli):
    candidate(name="shared_kernel.py")
    Path("a.py").write_text("from shared_kernel import layer_norm")
    Path("b.py").write_text("from shared_kernel import layer_norm  # new")
    result = cli(
        "gate", "a.py", "b.py", *QUICK, "--threshold=100000", "--base-python", sys.executable
    )
    assert (result.code, verdicts(result)) == (0, {"layer_norm": "fine"})
    assert "Warning: apart from the candidate files" in result.text
    assert "shared_kernel.py" in result.text


@pytest.mark.parametrize("flag", ["--base-python", "--head-python"])
def test_the_warning_holds_when_only_one_side_brings_its_own_normcheck(cli, flag):
    side = candidate("import normcheck.reference")
    result = cli("gate", side, side, *QUICK, "--threshold=100000", flag, sys.executable)
    assert "the code is compared with itself" in result.text


@pytest.mark.parametrize(
    ("base", "head", "code", "wanted"),
    [
        (RMS, "layer_norm = lambda x, *rest: x", 1, {"layer_norm": "wrong", "rms_norm": "missing"}),
        ("layer_norm = lambda x, *rest: x", RMS, 0, {"layer_norm": "new", "rms_norm": "new"}),
        ("", "supports = lambda case: False", 1, {"layer_norm": "missing"}),
        ("", "import os\nlayer_norm = lambda *a: os._exit(1)", 1, {"layer_norm": "wrong"}),
        (
            "supports = lambda case: False",
            "supports = lambda case: False",
            2,
            {"layer_norm": "declined"},
        ),
    ],
)
def test_what_head_lacks_or_gets_wrong_fails_and_what_base_does_is_new(
    cli, base, head, code, wanted
):
    result = cli("gate", candidate(base, "base.py"), candidate(head, "head.py"), *QUICK)
    assert (result.code, verdicts(result)) == (code, wanted)


def test_a_head_that_dies_as_its_inputs_are_freed_is_wrong(cli):
    source = """
        import os, weakref
        def layer_norm(x, *rest):
            weakref.finalize(x, os._exit, 1)
            return right(x, *rest)
    """
    result = cli("gate", candidate("", "base.py"), candidate(source, "head.py"), *QUICK)
    assert (result.code, verdicts(result)) == (1, {"layer_norm": "wrong"})


def test_an_undecided_gate_leaves_no_process_behind(cli):
    note = "import os\nopen('pids', 'a').write(f'{os.getpid()}\\n')\n"
    # The two sides take as long, so no sample can settle a threshold this small.
    side = candidate(note + "import time\nlayer_norm = lambda *a: time.sleep(0.002) or right(*a)")
    cli("gate", side, side, "--shape=8x16", "--budget=3", "--threshold=0.001")
    pids = Path("pids").read_text().split()
    assert len(pids) >= 2 * _gate_statistics.LEAST_GENERATIONS
    assert not [pid for pid in pids if Path("/proc", pid).exists()]


@pytest.mark.parametrize("own", ["", "gc.set_threshold(123)"])
def test_a_candidate_runs_with_the_usual_garbage_collection_or_with_its_own(cli, own):
    source = f"""
        import gc
        {own}
        def layer_norm(*arguments):
            assert gc.get_threshold()[0] == {123 if own else gc.get_threshold()[0]}
            return right(*arguments)
    """
    result = cli("gate", candidate(source), candidate(source), *QUICK, "--threshold=100000")
    assert verdicts(result) == {"layer_norm": "fine"}


@pytest.mark.parametrize(("other", "number"), [(False, 3), (True, 4)])
def test_where_one_pair_lives_as_on_a_gpu_another_starts_on_demand(monkeypatch, other, number):
    monkeypatch.setattr(_generations, "Contestant", lambda launch: Mock())
    generations = _generations.Generations(*[Launch("", "gpu")] * 2)
    assert [generations.next(0).number for _ in range(3)] == [1, 2, 3]
    assert generations.next(0, other).number == number


@pytest.mark.parametrize(("cases", "number"), [(4, 4), (5, 1)])
def test_many_cases_leave_less_of_the_time_for_starts(monkeypatch, cases, number):
    clock = Mock(monotonic=Mock(return_value=0))

    def start():
        clock.monotonic.return_value += 1

    monkeypatch.setattr(_generations, "time", clock)
    monkeypatch.setattr(_generations, "Contestant", lambda launch: Mock(start=start))
    generations = _generations.Generations(*[Launch("")] * 2)
    for _ in range(3):
        generations.next(0)
    clock.monotonic.return_value += 20  # A fourth pair makes it 6 s of starts in 24.
    assert generations.next(100, cases=cases).number == number


TRAINS = """
    import time
    from normcheck import reference
    def layer_norm_vjp(x, gamma, beta, epsilon):
        time.sleep({})
        return right(x, gamma, beta, epsilon), lambda dy: [
            g.astype(x.dtype) for g in reference.layer_norm_grad(dy, x, gamma, epsilon)
        ]
"""


def test_a_slower_forward_pass_for_training_is_a_regression(cli):
    sides = candidate(TRAINS.format(0), "base.py"), candidate(TRAINS.format(0.03), "head.py")
    table = cli("gate", *sides, *QUICK, "-k", "grad/").table("gate.csv")
    assert list(table["step"][table["verdict"] == "regression"]) == ["together"]


@pytest.mark.parametrize("flag", ["--expect-failures=known", "-k=not backward"])
def test_what_excuses_a_backward_case_excuses_it_with_its_forward_pass(cli, flag):
    Path("known").write_text("*/backward/*")
    side = candidate(TRAINS.format(0).replace("g.astype", "2 * g.astype"))
    assert cli("gate", side, side, *QUICK, "--threshold=100000", flag).code == 0


@pytest.mark.parametrize("command", ["gate", "bench"])
@pytest.mark.parametrize(
    ("half", "wrong", "code"),
    [
        ("backward", "g", 0),
        ("backward", "y", 1),
        ("forward", "y", 0),
        ("forward", "g", 1),
        ("forward", "yg", 1),
    ],
)
def test_the_entry_of_a_half_excuses_its_own_outputs_together(cli, command, half, wrong, code):
    Path("known").write_text(f"*/{half}/*")
    source = TRAINS.format(0).replace("g.astype", f"{1 + ('g' in wrong)} * g.astype")
    side = candidate(source.replace("right(x", f"{1 + ('y' in wrong)} * right(x"))
    words = (side, *QUICK, "--threshold=100000") if command == "gate" else QUICK_BENCH
    result = cli(command, side, *words, "-k=together", "--expect-failures=known")
    assert (result.code, "matches no" in result.text) == (code, bool(code)), result.text


@pytest.mark.parametrize(("words", "step"), [("not", "backward"), ("together and not", "together")])
def test_forward_plus_backward_is_timed_only_on_request(cli, words, step):
    flags = (*QUICK, "--threshold=100000", "-k", f"layer_norm_grad and {words} 9x9")
    assert list(cli("gate", *["sound:two-pass"] * 2, *flags).table("gate.csv")["step"]) == [step]


def test_what_one_side_overwrites_is_written_again_for_both(cli):
    source = """
        from normcheck.suites._host.layouts import Placed
        refills, calls = [], []
        def refill(self, *arguments, real=Placed.refill):
            refills.append(real(self, *arguments))
        Placed.refill = refill
        def layer_norm(*arguments):
            calls.append(None)
            assert len(refills) >= len(calls)
            return right(*arguments)
    """
    sides = candidate(source, "base.py"), candidate("OVERWRITES = 'x'", "head.py")
    assert verdicts(cli("gate", *sides, *QUICK, "--threshold=100000")) == {"layer_norm": "fine"}


@pytest.mark.parametrize(("flags", "is_same"), [("-O2", True), ("-O0", False)])
def test_a_library_that_is_deleted_once_loaded_counts_as_a_source(cli, flags, is_same):
    for side, own in (("base", "-O2"), ("head", flags)):
        shutil.copytree(ROOT / "examples", side)
        Path(side, "flags").write_text(own)
        kernel = Path(side, "c_kernel.py")
        read = "Path(__file__).with_name('flags').read_text()"
        kernel.write_text(kernel.read_text().replace('"-O2"', read))
    result = cli("gate", "base/c_kernel.py", "head/c_kernel.py", *QUICK, "--threshold=100000")
    assert ("compared with itself" in result.text) == is_same
