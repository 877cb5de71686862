"""What `run` and `bench` share: both hand their flags to a pytest suite."""

import argparse
import re

from normcheck._cli import refuse
from normcheck._cli._progress import ProgressPlugin
from normcheck.reports._exports import printable
from normcheck.suites._pytest_run import run_suite


def run_and_print(
    folder: str, arguments: argparse.Namespace, own: list[str], show_pytest: bool = False
) -> int:
    flags = [f"--candidate={spec}" for spec in arguments.candidates]
    flags += [f"--device={arguments.device}", f"--call-timeout={arguments.timeout}"]
    flags += [f"--out={arguments.out}"]
    flags += [f"--expect-failures={arguments.expect_failures}"] * bool(arguments.expect_failures)
    flags += [f"-k={arguments.select}"] * bool(arguments.select)
    progress = ProgressPlugin()
    code, output = run_suite(folder, flags + own, [progress])
    own_output = output.replace(progress.summary, "").partition(" FAILURES ")[0]
    refusal = re.search(r"^(?:Exit|ERROR): (.*)", own_output, re.MULTILINE | re.DOTALL)
    if refusal or not progress.summary:
        return refuse(printable(_without_usage(refusal[1]) if refusal else output).strip())
    if show_pytest:
        print(printable(output.replace(progress.summary, "")))
    print(progress.summary)
    return code if code in (0, 1) else 2


def _without_usage(refusal: str) -> str:
    """pytest's usage line and files mean nothing to someone who ran normcheck."""
    error = re.match(r"usage: .*?: error: (.*?)\n", refusal, re.DOTALL)
    if not error:
        return refusal
    if error[1].startswith("argument --benchmark-compare-fail"):
        return f"{error[1]} Give a whole percentage or seconds, as in median:5% or mean:0.001."
    return error[1]
