"""`normcheck run` from end to end: verdicts, exit codes and the report's files."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from normcheck.suites import _examiner
from tests.support import Result, candidate, environment, python

FEW = ("-k", "shapes/float32")
WRONG_IN_FLOAT16 = """
    def layer_norm(x, *rest):
        return right(x, *rest) + (x.dtype == np.float16)
"""


def test_a_sound_kernel_exits_0_and_gets_its_four_files(cli):
    result = cli.run(candidate(), *FEW)
    assert result.code == 0
    assert "kernel.py: conforms, at level standard" in result.text
    assert len(result.cases("passed")) == 5
    assert result.cases("not provided") == [
        "layer_norm_grad",
        "reduce",
        "rms_norm",
        "rms_norm_grad",
    ]
    assert list(result.table())[:8] == [
        "candidate",
        "op",
        "check",
        "dtype",
        "shape",
        "status",
        "error_over_bound",
        "message",
    ]
    suite = ElementTree.parse("normcheck-report/junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite.get("skipped")) == ("9", "0", "4")
    for name in ("summary.md", "report.html"):
        assert "conforms" in Path("normcheck-report", name).read_text()


def test_one_fault_makes_one_finding_with_what_its_failures_share(cli):
    result = cli.run(candidate(WRONG_IN_FLOAT16), "-k", "parameters or shapes")
    assert result.code == 1
    assert len(result.cases("failed")) > 15
    assert result.text.count("smallest failing input: float16 1x1") == 1
    assert "shared: only float16\n" in result.text
    got, wanted = re.search(r"got (\S+), wanted (\S+), bound", result.text).groups()
    assert float(got) == pytest.approx(float(wanted) + 1, abs=0.01)


@pytest.mark.parametrize(
    ("kernel", "select", "words"),
    [
        ("one-pass-variance", "offsets/float32", ["grows with the offset", "E[x^2] - mean^2"]),
        (
            "padding-lanes-counted",
            "values/float32 and noise and not x262147",
            ["not a multiple of 8", "padding lanes"],
        ),
        ("epsilon-outside-root", "epsilon/float32", ["epsilon is added outside the root"]),
        ("gamma-outside-the-means", "shapes/float32", ["gamma is applied after the means"]),
        ("mean-term-kept", "shapes/float32", ["dx has the mean(dy * gamma) term"]),
        ("last-rows-lost", "2049x16/ones", ["last rows are left out", "2049x1"]),
        ("alignment-assumed", "layouts", ["only misaligned views", "contiguous and aligned"]),
        ("sample-variance", "values/float32/13x33", ["only std and variance", "divided by n - 1"]),
        # On its smallest input, each of these gives what a wrong formula would.
        (
            "squares-in-float16",
            "values/float16/5x2",
            ["float16 1x1", "a square or a sum overflows"],
        ),
        ("narrow-abs", "integers/int8 and abs_max", ["int8 1x1", "integers are not widened"]),
    ],
)
def test_the_evidence_names_the_cause(cli, kernel, select, words):
    text = cli.run(f"faulty:{kernel}", "-k", select).text
    assert [word for word in words if word not in text] == []


@pytest.mark.parametrize(
    ("kernel", "select"),
    [
        ("mean-in-half-precision", "offsets/bfloat16"),
        ("alignment-assumed", "layouts/float32"),
        ("gamma-cached-by-identity", "state-in-place/bfloat16"),
        ("statistics-saved-globally", "interleaved/float32"),
        ("result-cached-by-shape", "values/float32/13x15"),
    ],
)
def test_a_saved_case_fails_again_and_passes_with_a_sound_kernel(cli, kernel, select):
    assert cli.run(f"faulty:{kernel}", "-k", select).code == 1
    command = next(filter(None, Result.table()["replay"])).split()
    assert command[:3] == ["normcheck", "run", f"faulty:{kernel}"]
    report = Path("normcheck-report/run.json").read_text()
    assert cli(*command[1:]).code == 1
    assert len(Result.table("replay/results.csv").query("status != 'not provided'")) == 1
    fixed = cli("run", "sound:two-pass", *command[3:])
    assert fixed.code == 0
    assert "conforms, at level standard, on one saved case" in fixed.text
    assert Path("normcheck-report/run.json").read_text() == report


@pytest.mark.parametrize(
    ("death", "words"),
    [
        ("os.kill(os.getpid(), 11)", "crashed with SIGSEGV"),
        ("sys.exit(0)", "exited with code 0"),
        ("time.sleep(999)", "timed out"),
    ],
)
def test_a_death_fails_its_own_case_and_no_other(cli, death, words):
    source = f"""
        import os, sys, time
        def layer_norm(x, *rest):
            if x.ndim == 4:
                {death}
            return right(x, *rest)
    """
    result = cli.run(candidate(source), *FEW, "--timeout=0.5")
    assert result.code == 1
    assert result.cases("failed") == ["layer_norm/shapes/float32/2x1x3x8/noise"]
    assert len(result.cases("passed")) == 4
    assert words in result.text
    assert "--timeout 0.5 --replay" in result.text


def test_a_first_call_gets_extra_time(cli):
    source = """
        import functools, time
        build = functools.cache(lambda: time.sleep(1))
        def layer_norm(*arguments):
            build()
            return right(*arguments)
    """
    assert cli.run(candidate(source), *FEW, "--timeout=0.5").code == 0


def test_declined_cases_and_declared_overwrites_show_and_are_not_passes(cli):
    source = """
        OVERWRITES = ("x",)
        def supports(case):
            return len(case.shape) == 3 and case.contiguous and case.aligned
        def layer_norm(x, *rest):
            x[...] = right(x, *rest)
            return x
    """
    result = cli.run(candidate(source), *FEW)
    assert (result.code, len(result.cases("passed")), len(result.cases("declined"))) == (0, 5, 3)
    assert "declares that it overwrites x" in result.text
    assert "declined" in result.text


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import no_such_package", "No module named 'no_such_package'"),
        ("def broken(:", "SyntaxError"),
        ("raise SystemExit(0)", "exited with code 0 while importing"),
        ("del layer_norm\nfrom functools import reduce", "defines none of the functions"),
        ("FRAMEWORK = 'pytorch'", "use one of numpy, tensorflow, torch"),
        ("OVERWRITES = ('y',)", "OVERWRITES"),
        ("supports = lambda case: False", "declines every case"),
    ],
)
def test_an_unusable_candidate_exits_2_with_the_reason(cli, source, words):
    result = cli.run(candidate(source), *FEW)
    assert result.code == 2
    assert words in result.text
    assert "conforms" not in Path("normcheck-report/summary.md").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["missing.py"], "no such file"),
        (["kernel.py", "-k", "nothing-like-it"], "Nothing ran"),
        (["kernel.py", "-k", "a and"], "is not words joined by"),
        (["kernel.py", "--out", "kernel.py"], "it is a file"),
        (["kernel.py", "--timeout", "0"], "not a positive number"),
        (["kernel.py", "--device", "gpu"], "no GPU was found"),
        (["kernel.py", "--expect-failures", "none.txt"], "cannot read none.txt"),
    ],
)
def test_bad_usage_exits_2(cli, monkeypatch, words, message):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    candidate()
    result = cli.run(*words)
    assert result.code == 2
    assert message in result.text


def test_expected_failures_show_as_such_and_idle_entries_are_reported(cli):
    Path("known.txt").write_text("# Known\n*/float16/*  # off by one\n*/float32/*\nrms_norm/*\n")
    result = cli.run(
        candidate(WRONG_IN_FLOAT16), "-k", "shapes/ and 2x3x4", "--expect-failures=known.txt"
    )
    assert result.code == 0
    assert result.cases("expected failure") == ["layer_norm/shapes/float16/2x3x4/noise"]
    assert "line 3: */float32/* matches no case that fails" in result.text
    assert "line 4: rms_norm/* matches nothing" in result.text


def test_x_stops_at_the_first_failure(cli):
    result = cli.run(candidate(WRONG_IN_FLOAT16), "-x")
    assert (result.code, len(result.cases("failed"))) == (1, 1)
    assert "stopped at the first failure" in result.text


def test_a_dotted_name_and_a_file_named_like_a_library_both_load(cli):
    candidate(name="package/kernel.py")
    assert cli.run("package.kernel", candidate(name="other/numpy.py"), *FEW).code == 0


@pytest.mark.parametrize(
    "source",
    [
        "from mine.other import layer_norm\nimport mine.layer_norm",
        "def layer_norm(*a):\n from mine import layer_norm as m\n return m.layer_norm(*a)",
        "from importlib.resources import files\nexec((files('mine') / 'other.py').read_text())",
        "from other import right\nexec('from mine import *', got := {})\nlayer_norm = got['right']",
    ],
    ids=["submodule of a function's name", "imported late", "resources", "star"],
)
def test_a_file_and_the_folder_of_its_name_stay_apart(cli, monkeypatch, source):
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    candidate(name="mine/layer_norm.py")
    candidate(name="mine/other.py")
    Path("mine/mine.py").write_text(source)
    result = cli.run("mine/mine.py", "-k", "layer_norm/values/float32/13x33")
    assert (result.code, bool(result.cases("passed"))) == (0, True), result.text


def test_a_fault_of_each_first_call_is_not_blamed_on_the_input(cli):
    source = """
        seen = set()
        def layer_norm(x, *rest):
            is_first = x.shape not in seen
            seen.add(x.shape)
            return right(x, *rest) + x.dtype.type(is_first)
    """
    result = cli.run(candidate(source), "-k", "values/float16/13x33/noise")
    assert "cause: it is right when the call is repeated" in result.text


def test_ctrl_c_leaves_a_report_that_says_it_is_incomplete(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = """
        import pathlib, time
        def layer_norm(x, *rest):
            if x.shape == (13, 15):
                pathlib.Path("reached").touch()
                time.sleep(999)
            return right(x, *rest)
    """
    command = [sys.executable, "-m", "normcheck", "run", candidate(source), "--jobs=2"]
    with subprocess.Popen(command, env=environment(), start_new_session=True) as run:
        while not Path("reached").exists():
            assert run.poll() is None
            time.sleep(0.05)
        os.killpg(run.pid, signal.SIGINT)
    assert run.returncode == 2
    assert "incomplete: interrupted" in Path("normcheck-report/summary.md").read_text()
    assert "passed" in set(Result.table()["status"])


def test_the_users_pytest_setup_stays_out_and_tensorflow_is_not_needed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("conftest.py").write_text("raise SystemExit('conftest.py was read')")
    Path("pytest.ini").write_text("[pytest]\naddopts = --no-such-flag")
    Path("blocked").mkdir()
    Path("blocked/tensorflow.py").write_text("import os; os._exit(99)")
    source = "import sys; from normcheck._cli import main; sys.exit(main(sys.argv[1:]))"
    paths = f"{tmp_path / 'blocked'}:{environment()['PYTHONPATH']}"
    hostile = {
        "PYTEST_ADDOPTS": "--nor-this",
        "PYTEST_PLUGINS": "no_such_plugin",
        "PYTHONPATH": paths,
    }
    assert "conforms" in python(source, "run", candidate(), *FEW, "--jobs=2", **hostile)
    assert not Path(".hypothesis").exists()


def test_plain_pytest_does_the_same_work(tmp_path):
    kernel = candidate(WRONG_IN_FLOAT16, tmp_path / "kernel.py")
    command = [
        sys.executable,
        "-m",
        "pytest",
        "suites",
        f"--candidate={kernel}",
        f"--out={tmp_path}",
        "-q",
        "-k",
        "shapes/ and 2x3x4",
    ]
    done = subprocess.run(command, cwd=environment()["PYTHONPATH"], capture_output=True, text=True)
    assert done.returncode == 1
    assert "1 failed, 3 passed" in done.stdout
    assert "fails" in (tmp_path / "summary.md").read_text()


def test_init_writes_a_conforming_candidate_and_overwrites_nothing(cli):
    assert cli("init", "mine.py").code == 0
    assert cli.run("mine.py", "-k", "shapes/ or parameters/bfloat16").code == 0
    Path("mine.py").write_text("edited")
    assert cli("init", "mine.py").code == 2
    assert Path("mine.py").read_text() == "edited"


def test_a_process_ends_after_a_case_that_needs_memory_to_itself(cli, monkeypatch):
    kernel = candidate("""
        import os

        def layer_norm(x, *rest):
            with open("calls", "a") as file:
                print(x.size, os.getpid(), file=file)
            return right(x, *rest)
    """)
    monkeypatch.setattr(_examiner, "_MOST_ELEMENTS_BESIDE_OTHERS", 23)
    assert cli.run(kernel, "-k", "shapes/ and (2x3x4 or 0x8)").code == 0
    sizes, processes = np.loadtxt("calls", int).T
    assert set(sizes) == {0, 24}
    assert list(processes[1:] != processes[:-1]) == list(sizes[:-1] == 24)


def test_a_forward_pass_with_other_settings_gets_the_time_to_compile(cli):
    source = """
        import functools, time
        from normcheck.suites.catalogue._norm import Norm
        build = functools.cache(lambda epsilon: time.sleep(1))
        def layer_norm_vjp(x, gamma, beta, epsilon):
            build(epsilon)
            return Norm().layer_norm_vjp(x, gamma, beta, epsilon)
    """
    assert cli.run(candidate(source), "--timeout=0.5", "-k", "interleaved/float32/13x33").code == 0
