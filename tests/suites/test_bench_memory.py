"""A shortage of memory must not make a benchmark wrong, nor let it pass with a case left out."""

import json
import signal
from pathlib import Path

import pytest

from normcheck.suites import _workloads
from normcheck.suites._contestant import Contestant
from tests.suites.shortage import KILLED, RAISES, either_way, scripted, side
from tests.support import QUICK_BENCH, bench_under_pytest, candidate

LARGE = "--shape=512x512"


def statuses(result):
    table = result.table("bench.csv")
    return dict(zip(table["candidate"] + " " + table["shape"], table["status"], strict=True))


def short_when_large(shortage):
    return scripted("kernel.py", f"if len(x) == 512: {shortage}")


@either_way
def test_candidates_that_do_not_fit_together_are_timed_apart(cli, shortage):
    names = [side(name, 1, shortage) for name in ("a.py", "b.py", "c.py")]
    result = cli("bench", *names, *QUICK_BENCH, LARGE)
    table = result.table("bench.csv")
    assert (result.code, list(table["status"])) == (0, ["timed"] * 6)
    assert (table["share_of_copy"] > 0).all()
    assert list(table["message"].str.startswith("timed alone")) == [False, True, True] * 2
    assert "b.py ran layer_norm/forward/float32/512x512 again, alone" in result.text


@either_way
def test_a_candidate_that_sits_out_a_case_gives_up_its_memory_too(cli, shortage):
    names = [side(name, 1, shortage) for name in ("first.py", "second.py")]
    chosen = "-k=(first and 8x16) or (second and 512x512)"
    assert cli("bench", *names, *QUICK_BENCH, LARGE, chosen).code == 0


@either_way
def test_a_large_case_that_does_not_fit_alone_leaves_the_run_incomplete(cli, shortage):
    result = cli("bench", short_when_large(shortage), *QUICK_BENCH, LARGE)
    assert statuses(result) == {"kernel.py 8x16": "timed", "kernel.py 512x512": "not run"}
    assert result.code == 2
    assert "512x512 was not run: memory ran out, even alone" in result.text


@either_way
def test_it_is_incomplete_without_a_report_too(cli, shortage):
    done = bench_under_pytest(short_when_large(shortage), LARGE)
    assert (done.returncode, "memory ran out" in done.stdout) == (2, True)
    assert "again, alone" in done.stdout


@either_way
def test_a_shortage_can_be_an_expected_failure(cli, shortage):
    Path("known").write_text("*/512x512")
    flags = LARGE, "--expect-failures=known"
    result = cli("bench", short_when_large(shortage), *QUICK_BENCH, *flags)
    assert (result.code, statuses(result)["kernel.py 512x512"]) == (0, "expected failure")


def test_a_small_case_that_does_not_fit_alone_is_the_fault_of_the_kernel(cli):
    result = cli("bench", side("kernel.py", 0, KILLED), *QUICK_BENCH)
    assert result.code == 1
    assert "SIGKILL, which the system sends when memory runs out" in result.text


def test_a_large_case_of_one_block_is_not_the_fault_of_the_kernel(cli):
    kernel = scripted("kernel.py", f"if len(x) == 521: {RAISES}")
    assert cli("bench", kernel, *QUICK_BENCH, "--shape=521x512").code == 2


def test_a_shortage_in_the_small_check_of_a_large_reduction_is_the_fault_of_the_kernel(cli):
    kernel = candidate(f"""
        from normcheck import reference
        def reduce(x, name, abs):
            if x.shape == (13, 33): {RAISES}
            return np.asarray(reference.reduce(x, name, abs=abs), x.dtype)
    """)
    result = cli("bench", kernel, *QUICK_BENCH, LARGE, "-k=sum and 512x512")
    assert (result.code, "MemoryError" in result.text) == (1, True)


@either_way
def test_a_leak_in_an_earlier_case_shows_again_alone(cli, shortage):
    steps = f"""leaked = vars(right).setdefault("leaked", [])
            if len(x) == 8: leaked.append(x)
            elif len(leaked) > 6: {shortage}"""
    result = cli("bench", scripted("kernel.py", steps), *QUICK_BENCH, "--shape=9x16")
    assert (result.code, statuses(result)["kernel.py 9x16"]) == (1, "wrong")


def test_a_fault_that_needs_an_earlier_case_outlasts_the_shortage_of_another(cli):
    stale = scripted("stale.py", 'if vars(right).setdefault("x", x).shape != x.shape: return x')
    once = scripted("once.py", f"if start == 1: {RAISES}")
    result = cli("bench", stale, once, *QUICK_BENCH, "--shape=8x32")
    assert (result.code, statuses(result)["stale.py 8x32"]) == (1, "wrong")


def test_what_was_found_stands_when_a_candidate_no_longer_loads(cli):
    gone = scripted("gone.py", KILLED, on_import=f"if start > 1: {KILLED}")
    result = cli("bench", scripted("bad.py", "return x"), gone, *QUICK_BENCH)
    assert result.code == 1
    assert statuses(result) == {"bad.py 8x16": "wrong", "gone.py 8x16": "not run"}


def test_a_wrong_result_gets_no_second_try(cli):
    steps = f"""seen = vars(right).setdefault("x", x.copy())
            if start == 1 and (x != seen).any(): {KILLED}
            if start == 1 and call > 1: return x"""
    result = cli("bench", scripted("kernel.py", steps), *QUICK_BENCH)
    assert (result.code, statuses(result)) == (1, {"kernel.py 8x16": "wrong"})


def fail_copies(monkeypatch, how, times):
    """The copy of the second case, whose input has 1024 bytes, fails so many times."""
    ask, left = Contestant.ask, [None] * times

    def failing(self, do, **arguments):
        if do != "prepare_copy" or arguments["size"] != 1024 or not left:
            return ask(self, do, **arguments)
        left.pop()
        if how == "raises":
            return ask(self, do, size=2**60)
        reply = ask(self, do, **arguments)
        self.process.signal(signal.SIGKILL)
        return reply

    monkeypatch.setattr(Contestant, "ask", failing)


@pytest.mark.parametrize("how", ["raises", "killed"])
def test_a_copy_that_fails_gives_no_figure(cli, monkeypatch, how):
    fail_copies(monkeypatch, how, times=9)
    result = cli("bench", candidate(), *QUICK_BENCH, "--shape=16x16", "--benchmark-json=run.json")
    assert result.code == 0
    assert [bool(share) for share in result.table("bench.csv")["share_of_copy"]] == [True, False]
    assert "No copy was timed for layer_norm/forward/float32/16x16" in result.text
    json.loads(Path("run.json").read_text(), parse_constant=pytest.fail)
    assert cli("gate", "run.json", "run.json", "--threshold=100000").code in (0, 3)


def test_a_copy_that_fails_once_is_timed_alone(cli, monkeypatch):
    fail_copies(monkeypatch, "killed", times=1)
    result = cli("bench", candidate(), *QUICK_BENCH, "--shape=16x16")
    assert all(result.table("bench.csv")["share_of_copy"])
    assert "The copy ran layer_norm/forward/float32/16x16 again, alone" in result.text


def test_a_fault_of_the_benchmark_itself_is_named(cli, monkeypatch):
    def call(*arguments):
        raise MemoryError("no room for the gold")

    monkeypatch.setattr(_workloads.Workload, "call", call)
    assert cli("bench", candidate(), *QUICK_BENCH).code == 2
    assert "no room for the gold" in Path("normcheck-report/summary.md").read_text()
