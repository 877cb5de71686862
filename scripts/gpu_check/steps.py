"""Runs conformance, the sanitizers and timing on a GPU, each in a process with a time limit.

Exit codes: 0 everything passed on a GPU; 1 something failed; 2 nothing could be run;
3 nothing failed, but a step was not run, was emulated, or missed the speed goal.
"""

import argparse
import contextlib
import csv
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import asdict
from pathlib import Path

from normcheck.impl import _cuda_build, _cuda_driver, _cuda_toolchain
from normcheck.impl._toolchain import BuildError, find_compiler
from scripts.gpu_check import outcomes
from scripts.gpu_check.outcomes import EMULATED, FINISHED, NOT_RUN, PASSED, Finished, Outcome

_CHECKOUT = Path(__file__).resolve().parents[2]
_SECONDS = 465

_SANITIZERS = {
    # The launchers check their own calls, and PyTorch makes some that it expects to fail.
    "memcheck": ("--padding", "64", "--report-api-errors", "no"),
    "racecheck": (),
}


class Steps:
    def __init__(self, out: Path, emulated: bool, deadline: float) -> None:
        self._out, self._emulated, self._deadline = out, emulated, deadline

    def conformance(self, only: str | None) -> Outcome:
        target = ["cuda-emulated"] if self._emulated else ["cuda", "--device", "gpu"]
        options = ["--level", "strict", "--out", str(self._out / "conformance")]
        command = [sys.executable, "-m", "normcheck", "run", *target, *options]
        done = self._run("conformance", command + (["-k", only] if only else []), share=0.55)
        outcome = outcomes.of_command(done)
        if only and outcome.status == PASSED:
            return Outcome(NOT_RUN, f"only the checks that match {only!r} ran, without a failure")
        return outcome

    def sanitizer(self, tool: str, program: str | None) -> Outcome:
        if not program:
            return Outcome(
                NOT_RUN, "no GPU" if self._emulated else "no compute-sanitizer was found"
            )
        options = ["--tool", tool, "--error-exitcode", "1", *_SANITIZERS[tool]]
        # In PyTorch's pool, an overrun would land in memory that counts as allocated.
        return outcomes.of_sanitizer(
            self._run(
                tool,
                [program, *options, *self._module("workload")],
                share=0.5,
                PYTORCH_NO_CUDA_MEMORY_CACHING="1",
            )
        )

    def module(self, name: str, share: float, *arguments: str) -> Outcome:
        return outcomes.of_command(self._run(name, self._module(name, *arguments), share), FINISHED)

    def timing(self) -> dict[str, Outcome]:
        path = self._out / "timing.csv"
        if (outcome := self.module("timing", 1.0, str(path))).status != PASSED:
            return {"timing": outcome}
        rows = list(csv.DictReader(path.read_text().splitlines()))
        return {f"{way} speed": outcomes.of_speed(rows, way) for way in ("forward", "backward")}

    def _module(self, name: str, *arguments: str) -> list[str]:
        command = [sys.executable, "-m", f"scripts.gpu_check.{name}", *arguments]
        return command + ["--emulated"] * self._emulated

    def _run(self, name: str, command: list[str], share: float, **variables: str) -> Finished:
        """A step may take `share` of the time that is left, so one that hangs starves no other."""
        log = self._out / f"{name}.log"
        print(f"gpu-check: running {name}; its output goes to {log}", flush=True)
        with log.open("w") as file:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
                cwd=_CHECKOUT,
                env=os.environ | variables,
                start_new_session=True,
            )
        code = None
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                code = child.wait(max(share * (self._deadline - time.monotonic()), 0))
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        return Finished(code, log.read_text(errors="replace"))


def main() -> int:
    deadline = time.monotonic() + _SECONDS
    options = _parser().parse_args()
    out = options.out.resolve()
    try:
        title = _build(options.emulated)
        program = _find_sanitizer(options.sanitizer, options.emulated)
        out.mkdir(parents=True, exist_ok=True)
    except (BuildError, OSError) as error:
        print(f"gpu-check: nothing was run: {error}", file=sys.stderr)
        return 2

    steps = Steps(out, options.emulated, deadline)
    found = {"conformance": steps.conformance(options.k)}
    found |= {tool: steps.sanitizer(tool, program) for tool in _SANITIZERS}
    found["large input"] = steps.module("huge", 0.5)
    found |= steps.timing()
    if options.emulated:
        found |= {s: Outcome(EMULATED, o.detail) for s, o in found.items() if o.status == PASSED}

    summary = f"{title}\n{outcomes.table(found)}\n"
    (out / "summary.txt").write_text(summary)
    results = {"title": title, "steps": {step: asdict(o) for step, o in found.items()}}
    (out / "results.json").write_text(json.dumps(results, indent=2) + "\n")
    print(f"gpu-check: the full results are in {out}\n\n{summary}", end="")
    return outcomes.exit_code(found)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "gpu-check", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    out = _CHECKOUT / "reports/out/gpu-check"
    parser.add_argument("--out", type=Path, default=out, metavar="DIR", help=f"default: {out}")
    parser.add_argument("--emulated", action="store_true", help="rehearse without a GPU")
    parser.add_argument("--sanitizer", metavar="PATH", help="the compute-sanitizer to use")
    parser.add_argument("-k", metavar="EXPR", help="run only the conformance checks that match")
    return parser


def _build(emulated: bool) -> str:
    """Builds the kernels that all the steps share, and says what they will run on."""
    if not emulated:
        _cuda_driver.find_driver()
    if not importlib.util.find_spec("torch"):
        raise BuildError("it needs PyTorch, for device memory and as the rival in timing")
    recipe = (_cuda_build.for_emulation if emulated else _cuda_build.for_gpu)(find_compiler())
    recipe.library()
    if emulated:
        return "EMULATED: nothing here ran on a GPU"
    return f"{recipe.title}, by nvcc {_cuda_toolchain.find_nvcc().version}"


def _find_sanitizer(named: str | None, emulated: bool) -> str | None:
    if named:
        if not (found := shutil.which(named)):
            raise BuildError(f"--sanitizer is {named!r}, which is not a program")
        return os.path.abspath(found)
    if emulated:
        return None
    beside = (
        Path(n).resolve().with_name("compute-sanitizer") for n in _cuda_toolchain.installed_nvccs()
    )
    return next(filter(None, map(shutil.which, ["compute-sanitizer", *map(str, beside)])), None)
