"""The commands on the machines that people have: odd folders, streams and settings."""

import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from normcheck.suites import _selftest
from tests.support import candidate, environment

# As the installed command starts: without the current folder on the module path.
COMMAND = (sys.executable, "-P", "-m", "normcheck")
FEW = ("-k", "values/float32/13x33/noise")
ONE_FAULT = ("selftest", "faulty:max-skips-nan")


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*words, then="", **variables):
        line = f"exec {shlex.join([*COMMAND, *words])} {then}"
        options = {"env": environment(**variables), "timeout": 120, "text": True}
        return subprocess.run(line, shell=True, capture_output=True, **options)

    return run


@pytest.mark.parametrize("words", [("run", "sound:two-pass", *FEW, "--jobs=2"), ONE_FAULT])
def test_a_file_named_like_a_standard_module_is_not_imported(shell, words):
    Path("random.py").write_text("")
    assert shell(*words).returncode == 0


def test_a_candidates_own_scripts_still_find_their_neighbours(shell):
    source = "import os; assert 'PYTHONSAFEPATH' not in os.environ"
    assert shell("run", candidate(source), *FEW, "--jobs=2").returncode == 0


@pytest.mark.parametrize("then", ["2>&-", "2>/dev/full", ">/dev/full"])
def test_a_stream_that_takes_nothing_does_not_change_the_verdict(shell, then):
    assert shell("run", candidate(), *FEW, "--jobs=1", then=then).returncode == 0
    assert "conforms" in Path("normcheck-report/summary.md").read_text()


def test_the_selftest_takes_a_long_temporary_folder(shell, tmp_path):
    (folder := tmp_path / ("long" * 25)).mkdir()
    assert shell(*ONE_FAULT, TMPDIR=folder).returncode == 0


class EndsItsReader:
    def __reduce__(self):
        return signal.raise_signal, (signal.SIGKILL,)


def test_a_selftest_process_that_dies_ends_the_run():
    with pytest.raises(ChildProcessError, match="faulty:max-skips-nan"):
        list(_selftest._in_processes([(["faulty:max-skips-nan"], [EndsItsReader()])]))


def test_checks_by_assert_are_not_passed_where_python_drops_them(shell):
    done = shell("run", "fused", "-k", "api/static-shapes", "--jobs=1", PYTHONOPTIMIZE=1)
    assert "PYTHONOPTIMIZE" in done.stdout
    assert ",passed," not in Path("normcheck-report/results.csv").read_text()
