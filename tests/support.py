"""What several test modules share."""

import os
import signal
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from normcheck._cli import main

ROOT = Path(__file__).resolve().parent.parent

QUICK = ("--shape=8x16", "--budget=0.1", "--threshold=900")
"""The flags of a gate whose verdict no noise can change."""

QUICK_BENCH = ("--shape", "8x16", "--benchmark-max-time=0.02", "--benchmark-min-rounds=2")

SOUND = """
import numpy as np

def right(x, gamma, beta, epsilon):
    d = x.astype(np.float64, order="C")
    with np.errstate(all="ignore"):
        d = d - d.mean(-1, keepdims=True)
        y = d / np.sqrt((d * d).mean(-1, keepdims=True) + epsilon)
        y = y if gamma is None else y * gamma.astype(np.float64)
        return (y if beta is None else y + beta.astype(np.float64)).astype(x.dtype)

layer_norm = right
"""


def candidate(extra="", name="kernel.py"):
    """Writes a sound LayerNorm, which `extra` may redefine in terms of `right`."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(SOUND + textwrap.dedent(extra))
    return name


def restricted(kernel, condition):
    """Writes a kernel of the catalogue that declines what does not meet the condition."""
    return candidate(f"""
        from normcheck.suites.catalogue import KERNELS
        del layer_norm
        globals().update(vars(KERNELS[{kernel!r}].as_module()))
        def supports(case):
            return {condition}
    """)


@dataclass
class Result:
    code: int
    text: str

    @staticmethod
    def table(name="results.csv"):
        return pd.read_csv(Path("normcheck-report") / name, keep_default_na=False)

    def cases(self, status):
        table = self.table()
        return list(table[table["status"] == status]["case"])


def verdicts(result):
    table = result.table("gate.csv")
    return dict(zip(table["case"].str.partition("/")[0], table["verdict"], strict=True))


class Normcheck:
    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *words):
        handler = signal.getsignal(signal.SIGTERM)
        try:
            code = main(list(map(str, words)))
        except SystemExit as exit:
            code = exit.code
        finally:
            signal.signal(signal.SIGTERM, handler)
        return Result(code, "".join(self._capsys.readouterr()))

    def run(self, *words):
        return self("run", "--jobs=1", *words)


def environment(**variables):
    return {**os.environ, "PYTHONPATH": str(ROOT), **{k: str(v) for k, v in variables.items()}}


def python(source, *arguments, **variables):
    """Runs `source` in a new process, which must succeed, and returns what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)]
    done = subprocess.run(command, env=environment(**variables), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def bench_under_pytest(spec, *flags):
    """Runs the benchmarks as from a checkout, without a report."""
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", ROOT / "suites/benchmarks"]
    command += [f"--candidate={spec}", *QUICK_BENCH, "--no-report", *flags]
    return subprocess.run(command, env=environment(), capture_output=True, text=True)


def noise(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def git(*words):
    settings = ("user.name=t", "user.email=t@example.com", "protocol.file.allow=always")
    flags = [word for setting in settings for word in ("-c", setting)]
    subprocess.run(["git", *flags, *words], check=True, capture_output=True)


def commit(folder="."):
    git("-C", folder, "add", "--all")
    git("-C", folder, "commit", "-m", "next")
