"""A machine that is short of memory must not decide the gate's verdict."""

from pathlib import Path

import pytest

from normcheck.suites import _machine, _workloads
from tests.suites.shortage import KILLED, RAISES, either_way, scripted, side
from tests.support import QUICK, candidate, verdicts


def gate(cli, base, head, *words):
    result = cli("gate", base, head, *QUICK, *words)
    return result.code, verdicts(result)["layer_norm"]


@either_way
@pytest.mark.parametrize("first", [0, 1], ids=["HEAD is short", "BASE is short"])
def test_a_case_is_undecided_if_the_sides_fit_only_one_at_a_time(cli, monkeypatch, shortage, first):
    monkeypatch.setattr("random.sample", lambda sides, _: [sides[first], sides[1 - first]])
    result = cli("gate", side("base.py", 1, shortage), side("head.py", 1, shortage), *QUICK)
    assert (result.code, verdicts(result)) == (3, {"layer_norm": "undecided"})
    assert "too little memory for both sides at once" in result.text


@either_way
@pytest.mark.parametrize(
    ("base", "head", "code", "wanted"),
    [(0, 9, 0, {"new"}), (9, 0, 1, {"missing", "wrong"}), (0, 0, 3, {"undecided"})],
)
def test_a_side_that_does_not_fit_even_alone_lacks_the_case(
    cli, shortage, base, head, code, wanted
):
    result = cli("gate", side("base.py", base, shortage), side("head.py", head, shortage), *QUICK)
    assert result.code == code
    assert verdicts(result)["layer_norm"] in wanted


@pytest.mark.parametrize(
    ("shortage", "seconds", "wanted"), [(RAISES, 0.002, "fine"), (KILLED, 0.1, "regression")]
)
def test_a_machine_that_fits_one_pair_but_not_three_gives_its_verdict(
    cli, shortage, seconds, wanted
):
    sides = side("base.py", 2, shortage, 0.002), side("head.py", 2, shortage, seconds)
    result = cli("gate", *sides, *QUICK, "--budget=60", "-k", "layer_norm/")
    assert verdicts(result) == {"layer_norm": wanted}
    assert "one pair of processes at a time" in result.text


def test_a_wrong_result_stands_when_base_runs_out_of_memory_beside_it(cli):
    base = scripted("base.py", f"if start == 2: {RAISES}")
    assert gate(cli, base, scripted("head.py", "if start == 2: return x")) == (1, "wrong")


def test_a_wrong_result_stands_when_its_process_is_killed_afterwards(cli):
    # Only the last check has other values.
    steps = f"""seen = vars(right).setdefault("x", x.copy())
            if start == 1 and (x != seen).any(): {KILLED}
            if start == 1 and call > 1: return x"""
    assert gate(cli, scripted("base.py"), scripted("head.py", steps)) == (1, "wrong")


def test_a_crash_is_no_shortage_whatever_it_printed(cli):
    crash = "if start == 2: print('allocate memory'); os.kill(os.getpid(), signal.SIGSEGV)"
    assert gate(cli, scripted("base.py"), scripted("head.py", crash)) == (1, "wrong")


def test_a_leak_is_the_fault_of_its_side(cli):
    # Every first visit makes more calls than that.
    head = scripted("head.py", f"time.sleep(0.07)\n            if call > 8: {RAISES}")
    assert gate(cli, scripted("base.py"), head) == (1, "wrong")


def test_a_regression_stands_when_memory_runs_out_later(cli):
    short = f"if start > 3: {RAISES}"
    head = scripted("head.py", f"time.sleep(0.05)\n            {short}")
    flags = "--threshold=100", "--budget=60"
    assert gate(cli, scripted("base.py", short), head, *flags) == (1, "regression")


@pytest.mark.parametrize(
    "fault",
    [KILLED, "raise RuntimeError('std::bad_alloc')", "os.kill(os.getpid(), signal.SIGBUS)"],
    ids=["killed", "bad_alloc", "crash"],
)
def test_a_base_that_fails_once_does_not_make_the_case_new(cli, fault):
    base, head = scripted("base.py", f"if start == 1: {fault}"), scripted("head.py")
    assert gate(cli, base, head, "--threshold=100000") == (0, "fine")


def test_a_shortage_that_begins_between_the_two_sides_is_blamed_on_neither(cli):
    steps = f"""if Path("full").exists() and not Path(f"has-{{os.getpid()}}").exists(): {RAISES}
            Path("full").touch(), Path(f"has-{{os.getpid()}}").touch()"""
    assert gate(cli, scripted("base.py", steps), scripted("head.py", steps)) == (3, "undecided")


def test_a_shortage_can_be_an_expected_failure(cli):
    Path("known").write_text("*/16x16")
    both = scripted("kernel.py", f"if len(x) == 16: {RAISES}")
    flags = "--shape=16x16", "--expect-failures=known", "--threshold=100000"
    assert gate(cli, both, both, *flags) == (0, "expected failure")


def test_a_process_that_is_killed_as_it_loads_is_started_again_with_more_room(cli):
    head = scripted("head.py", on_import=f"if start == 3: {KILLED}")
    assert gate(cli, scripted("base.py"), head, "--threshold=100000") == (0, "fine")


def test_what_was_found_stands_when_a_side_no_longer_loads(cli):
    head = scripted("head.py", "if len(x) == 16: return x", f"if start > 1: {KILLED}")
    assert gate(cli, scripted("base.py"), head, "--shape=16x16") == (1, "wrong")


def test_the_files_that_a_side_loaded_outlast_its_restart(cli):
    Path("lazy_part.py").touch()
    base = scripted("base.py", "if len(x) == 8: import lazy_part")
    head = scripted("head.py", f"if len(x) == 16 and start == 1: {RAISES}")
    assert "lazy_part.py" in cli("gate", base, head, *QUICK, "--shape=16x16").text


def test_a_gate_that_runs_out_of_memory_itself_replaces_the_earlier_report(cli, monkeypatch):
    def call(*arguments):
        raise MemoryError

    monkeypatch.setattr(_workloads.Workload, "call", call)
    assert cli("gate", candidate(), candidate(), *QUICK).code == 2
    assert "out of memory" in Path("normcheck-report/summary.md").read_text()


def test_the_gold_of_a_case_that_neither_side_has_needs_no_memory(cli, monkeypatch):
    monkeypatch.setattr(_machine, "free_memory", lambda: 8 * 16 * 100)
    assert gate(cli, candidate(), candidate(), "--threshold=100000") == (0, "fine")


@pytest.mark.parametrize("command", [("bench", "numpy"), ("gate", "numpy", "numpy")])
def test_a_shape_whose_gold_cannot_fit_is_refused(cli, monkeypatch, command):
    monkeypatch.setattr(_machine, "free_memory", lambda: 2**25)
    result = cli(*command, "--shape=1031x1024", "-k", "reduce/sum")
    assert result.code == 2
    assert "the gold of 1031x1024 needs" in result.text
