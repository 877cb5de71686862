"""pytest-benchmark's flags for saving a run, and for comparing with a saved one."""

import json
from pathlib import Path

import pytest

from tests.support import QUICK, QUICK_BENCH, bench_under_pytest, candidate

COMPARE = ("--benchmark-compare", "--benchmark-compare-fail=median:10000%")
SLOW = "import time\nlayer_norm = lambda *a: time.sleep(0.2) or right(*a)"


@pytest.fixture
def bench(cli):
    return lambda *words, source="": cli("bench", candidate(source), *QUICK_BENCH, *words)


def summary():
    return Path("normcheck-report/summary.md").read_text().replace("\\", "")


def test_save_and_compare_work_and_a_comparison_that_matches_nothing_fails(cli, bench):
    assert bench("--benchmark-save=first").code == 0
    assert cli("bench", "./kernel.py", *QUICK_BENCH, *COMPARE).code == 0
    assert "0001_first.json" in summary()
    assert "Warning" not in summary()
    result = cli("bench", candidate(name="other.py"), *QUICK_BENCH, *COMPARE)
    assert (result.code, "matches nothing" in result.text) == (1, True)
    result = bench(*COMPARE, source=SLOW)
    assert (result.code, "Performance has regressed" in result.text) == (1, True)


def test_a_first_run_fails_its_comparison_and_is_saved(bench):
    assert bench(*COMPARE, "--benchmark-autosave").code == 1
    assert "no saved run was found" in summary()
    assert len(list(Path(".benchmarks").glob("*/0001_*.json"))) == 1


def test_another_machines_run_is_compared_from_a_folder_elsewhere(bench, tmp_path_factory):
    folder = tmp_path_factory.mktemp("storage")
    assert bench(f"--benchmark-storage={folder}", "--benchmark-save=first").code == 0
    (path,) = folder.glob("*/*.json")
    saved = json.loads(path.read_text())
    saved["machine_info"]["node"] = "another runner"
    saved["benchmarks"][0]["extra_info"].update(hardware="Abacus", versions="numpy 1.0")
    path.write_text(json.dumps(saved))
    result = bench(f"--benchmark-storage={folder}", *COMPARE, source=SLOW)
    assert (result.code, "Performance has regressed" in result.text) == (1, True)
    assert "Warning: the hardware differs. Saved: Abacus" in summary()
    assert "Saved: numpy 1.0" in summary()


@pytest.mark.parametrize("damage", ['{"benchmarks": [{"na', '{"benchmarks": [{"stats": {}}]}'])
def test_an_older_run_never_stands_in_for_a_damaged_one(bench, damage):
    assert bench("--benchmark-save=slow", source=SLOW).code == 0
    (path,) = Path(".benchmarks").glob("*/*.json")
    path.with_name("0002_fast.json").write_text(damage)
    assert bench(*COMPARE, source=SLOW).code == 1
    assert "0002_fast.json is not a file that pytest-benchmark saved" in summary()
    assert bench("--benchmark-compare=0001", COMPARE[1]).code == 0


def test_a_comparison_fails_under_pytest_with_no_report_too(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("run.json").write_text("{")
    done = bench_under_pytest(candidate(), "--benchmark-compare=run.json")
    assert (done.returncode, "Nothing was compared" in done.stdout) == (1, True)


def test_a_file_can_go_into_the_storage_that_the_run_makes(bench):
    assert bench("--benchmark-json=.benchmarks/run.json").code == 0


def test_the_report_names_the_cases_that_were_not_compared(bench):
    assert bench("--benchmark-save=first").code == 0
    assert bench("--shape=4x32", *COMPARE).code == 0
    assert "saved time: 1 case (kernel.py:layer_norm/forward/float32/4x32)" in summary()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--benchmark-compare-fail=median:7.5%"], "a whole percentage"),
        (["--benchmark-save=a/b"], "--benchmark-save: Must not contain"),
        (["--benchmark-compare=no/such/file.json"], "no/such/file.json"),
        ([COMPARE[1]], "needs --benchmark-compare"),
        (["--benchmark-compare=/absent.json"], "/absent.json"),
        (["--benchmark-json=absent/run.json"], "absent/run.json"),
        (["--benchmark-json=normcheck-report/bench.json"], "the report's own"),
        (["--benchmark-json=."], "Is a directory"),
        (["--benchmark-storage=nonsense://", "--benchmark-autosave"], "--benchmark-storage"),
        (["--benchmark-storage=kernel.py", "--benchmark-autosave"], "--benchmark-storage"),
    ],
)
def test_a_bad_flag_is_refused_in_one_line_before_any_call(bench, words, cause):
    result = bench(*words, source="layer_norm = lambda *a: open('called', 'w') and right(*a)")
    assert result.code == 2
    (line,) = result.text.splitlines()
    assert cause in line
    assert not Path("called").exists()


def test_a_save_that_fails_at_the_end_leaves_the_times_in_the_report(bench):
    result = bench("--benchmark-json=/dev/full")
    assert (result.code, "No space left" in result.text) == (2, True)
    assert result.table("bench.csv")["status"].tolist() == ["timed"]
    assert "No space left" in summary()


RMS = "def rms_norm(x, g, e): return x / np.sqrt((x * x).mean(-1, keepdims=True) + e) * g\n"


@pytest.mark.parametrize(
    ("source", "words", "code"),
    [
        ("", COMPARE, 1),
        (RMS + "supports = lambda case: case.op != 'rms_norm' or case.epsilon < 1e-5", COMPARE, 1),
        ("", (*COMPARE, "-k", "layer_norm"), 0),
        ("", COMPARE[:1], 0),
    ],
    ids=["not provided", "declined", "not selected", "not asked to fail"],
)
def test_a_saved_case_that_the_kernel_has_lost_fails_the_comparison(bench, source, words, code):
    assert bench("--benchmark-save=first", source=RMS).code == 0
    result = bench(*words, source=source)
    assert (result.code, "Saved, but now" in result.text) == (code, "-k" not in words)


def test_a_moved_candidate_does_not_pass_on_its_peers_comparison(cli):
    peer = candidate(name="peer.py")
    assert cli("bench", candidate(), peer, *QUICK_BENCH, "--benchmark-autosave").code == 0
    assert cli("bench", peer, *QUICK_BENCH, *COMPARE).code == 0
    assert cli("bench", "kernel.py", peer, "sound:two-pass", *QUICK_BENCH, *COMPARE).code == 0
    result = cli("bench", "kernel.py", "sound:two-pass", *QUICK_BENCH, *COMPARE)
    assert (result.code, "Warning: Nothing of sound:two-pass" in result.text) == (0, True)
    result = cli("bench", candidate(name="moved/kernel.py"), peer, *QUICK_BENCH, *COMPARE)
    assert (result.code, "Nothing of moved/kernel.py was compared" in result.text) == (1, True)


def test_an_earlier_json_file_does_not_stand_for_a_run_that_timed_nothing(cli, bench):
    assert bench("--benchmark-json=head.json").code == 0
    Path("base.json").write_bytes(Path("head.json").read_bytes())
    assert bench("--benchmark-json=head.json", source="layer_norm = lambda x, *a: x + 1").code == 1
    assert cli("gate", "base.json", "head.json", QUICK[2]).code == 2


def test_a_lost_stand_in_fails_the_comparison(bench):
    source = RMS + "supports = lambda case: case.op != 'rms_norm' or case.epsilon < 1e-5"
    assert bench("--benchmark-save=first", source=source).code == 0
    assert bench(*COMPARE, source=source).code == 0
    assert bench(*COMPARE).code == 1
