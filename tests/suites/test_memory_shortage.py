"""A machine that is short of memory must not decide a verdict. The shortage is simulated."""

from pathlib import Path

import pytest

from normcheck.suites import _bench_session, _machine
from tests.support import QUICK, QUICK_BENCH, candidate, verdicts

# Each process that has run the kernel holds one share of the memory, until it ends.
MACHINE = """
    import os, signal, time
    from pathlib import Path
    Path("holders").mkdir(exist_ok=True)
    def short():
        {shortage}
    def layer_norm(*arguments):
        mine = Path("holders", str(os.getpid()))
        if not mine.exists():
            if sum(Path("/proc", p.name).exists() for p in mine.parent.iterdir()) >= {shares}:
                short()
            mine.touch()
        time.sleep({seconds})
        return right(*arguments)
"""
RAISES, KILLED = "raise MemoryError", "os.kill(os.getpid(), signal.SIGKILL)"
either_way = pytest.mark.parametrize("shortage", [RAISES, KILLED], ids=["raises", "killed"])


def side(name, shares, shortage=RAISES, seconds=0):
    return candidate(MACHINE.format(shares=shares, shortage=shortage, seconds=seconds), name)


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
    # Both happen once, in the second pair of processes.
    source = """
        from pathlib import Path
        seen = Path(__file__).with_suffix(".starts")
        seen.write_text(seen.read_text() + "x" if seen.exists() else "x")
        if seen.read_text() == "xx":
            def layer_norm(x, *rest):
                {}
    """
    base = candidate(source.format(RAISES), "base.py")
    result = cli("gate", base, candidate(source.format("return x"), "head.py"), *QUICK)
    assert (result.code, verdicts(result)) == (1, {"layer_norm": "wrong"})


def test_a_killed_process_is_put_down_to_memory(cli):
    result = cli("bench", side("kernel.py", 0, KILLED), *QUICK_BENCH)
    assert result.code == 1
    assert "SIGKILL, which the system sends when memory runs out" in result.text


@pytest.mark.parametrize("command", [("bench", "numpy"), ("gate", "numpy", "numpy")])
def test_a_shape_whose_gold_cannot_fit_is_refused(cli, monkeypatch, command):
    monkeypatch.setattr(_machine, "free_memory", lambda: 2**25)
    result = cli(*command, "--shape=1031x1024", "-k", "reduce/sum")
    assert result.code == 2
    assert "the gold of 1031x1024 needs" in result.text


def test_a_fault_of_the_benchmark_itself_is_named(cli, monkeypatch):
    def measure(*arguments):
        raise MemoryError("no room for the copy")

    monkeypatch.setattr(_bench_session, "measure", measure)
    result = cli("bench", candidate(), *QUICK_BENCH)
    assert result.code == 2
    assert "no room for the copy" in Path("normcheck-report/summary.md").read_text()
