"""What `run` and `bench` share: both hand their flags to a pytest suite."""

import argparse
import re

from normcheck._cli import refuse
from normcheck._cli._progress import ProgressPlugin
from normcheck.reports._exports import printable
from normcheck.reports._files import check_writable
from normcheck.suites import _machine
from normcheck.suites._pytest_run import run_suite


def run_and_print(
    folder: str, arguments: argparse.Namespace, own: list[str], show_pytest: bool = False
) -> int:
    flags = [f"--candidate={spec}" for spec in arguments.candidates]
    flags += [f"--device={arguments.device}", f"--call-timeout={arguments.timeout}"]
    flags += [f"--out={arguments.out}"]
    flags += [f"--expect-failures={arguments.expect_failures}"] * bool(arguments.expect_failures)
    flags += [f"--case-filter={arguments.select}"] * bool(arguments.select)
    progress, earlier = ProgressPlugin(), _saved_data(arguments)
    code, output = run_suite(folder, flags + own, [progress])
    own_output = output.replace(progress.summary, "").partition(" FAILURES ")[0]
    refusal = re.search(r"^(?:Exit|ERROR): (.*)", own_output, re.MULTILINE | re.DOTALL)
    if refusal or not progress.summary:
        reason = printable(_without_usage(refusal[1]) if refusal else output).strip()
        if _saved_data(arguments) == earlier and not check_writable(arguments.out):
            _show_refusal(arguments, reason)
        return refuse(reason)
    if show_pytest:
        print(printable(output.replace(progress.summary, "")))
    print(progress.summary)
    return code if code in (0, 1) else 2


def _saved_data(arguments: argparse.Namespace) -> tuple[int, int] | None:
    """Changes when the command saves its results."""
    try:
        status = (arguments.out / f"{arguments.command}.json").stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def _show_refusal(arguments: argparse.Namespace, reason: str) -> None:
    """An earlier report must not stand for this run, and a typing error must not cost its data."""
    from normcheck.reports import _benchmarks, _conformance, _folder  # pandas is slow to import.

    names = list(dict.fromkeys(arguments.candidates)) or ["fused"]
    fields = {"hardware": _machine.hardware(), "device": arguments.device}
    fields |= {"problem": reason, "notes": [], "rows": []}
    if arguments.command == "bench":
        bench = _benchmarks.Bench.new(candidates=names, comparison_failures=[], **fields)
        _folder.show(bench, arguments.out)
    else:
        fields |= {"level": arguments.level or "standard", "profile": arguments.profile}
        fields |= {"seed": arguments.seed, "candidates": {name: {} for name in names}}
        _folder.show(_conformance.Run.new(**fields), arguments.out)


def _without_usage(refusal: str) -> str:
    """pytest's usage line and files mean nothing to someone who ran normcheck."""
    error = re.match(r"usage: .*?: error: (.*?)\n", refusal, re.DOTALL)
    if not error:
        return refusal
    if error[1].startswith("argument --benchmark-compare-fail"):
        return f"{error[1]} Give a whole percentage or seconds, as in median:5% or mean:0.001."
    return error[1]
