"""The commands and their flags. Imports nothing heavy, so that --help answers at once."""

import argparse
import math
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import normcheck

_CANDIDATES = "a built-in name, a Python file or a dotted module name (default: fused)"
_EXIT_CODES = (
    "exit codes: 0 conforms or no regression; 1 fails or regressed; "
    "2 bad usage, cannot load, or nothing ran; 3 gate undecided"
)


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="normcheck",
        description="Is a LayerNorm, RMSNorm or reduction kernel right, and did it get slower?",
        epilog=_EXIT_CODES,
    )
    parser.add_argument("--version", action="version", version=f"normcheck {normcheck.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    run = command("run", "judge candidates against the gold")
    run.add_argument("candidates", nargs="*", metavar="CANDIDATE", help=_CANDIDATES)
    run.add_argument("--level", choices=("standard", "strict"), help="default: standard")
    run.add_argument("--profile", choices=("quick", "full"), default="quick")
    run.add_argument(
        "--inputs",
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE.npz",
        help="add your own tensors: x, and optionally gamma, beta, dy, epsilon",
    )
    run.add_argument("--replay", metavar="FILE", help="run only this saved case")
    run.add_argument("--seed", type=int, default=0, metavar="N")
    run.add_argument(
        "--jobs", type=_count, metavar="N", help="workers (default: one for each core or GPU)"
    )
    run.add_argument("-x", dest="stop", action="store_true", help="stop at the first failure")
    run.add_argument(
        "-k", dest="select", metavar="EXPR", help="run only the cases whose ids match, as in pytest"
    )
    _add_common(run)

    bench = command("bench", "time candidates, once their results are checked")
    bench.add_argument("candidates", nargs="*", metavar="CANDIDATE", help=_CANDIDATES)
    _add_workloads(bench)
    _add_common(bench)
    passed_on = bench.add_argument_group("passed on to pytest-benchmark").add_argument
    passed_on("--benchmark-save", metavar="NAME")
    passed_on("--benchmark-autosave", action="store_const", const=True)
    passed_on("--benchmark-save-data", action="store_const", const=True)
    passed_on("--benchmark-compare", nargs="?", const=True, metavar="ID")
    passed_on("--benchmark-compare-fail", nargs="+", action="extend", metavar="EXPR")
    passed_on("--benchmark-json", metavar="FILE")
    passed_on("--benchmark-storage", metavar="URI")
    passed_on("--benchmark-max-time", type=_positive, metavar="SECONDS")
    passed_on("--benchmark-min-rounds", type=_count, metavar="N")

    gate = command("gate", "decide whether HEAD is slower than BASE")
    side = "a candidate, git:REV:CANDIDATE, or a JSON file that pytest-benchmark saved"
    gate.add_argument("base", metavar="BASE", help=side)
    gate.add_argument("head", metavar="HEAD", help=side)
    gate.add_argument(
        "--threshold",
        type=_percent,
        default=5.0,
        metavar="PERCENT",
        help="the slowdown that is a regression (default: 5)",
    )
    gate.add_argument(
        "--budget", type=_positive, metavar="SECONDS", help="default: 45 for each shape and dtype"
    )
    gate.add_argument("--base-python", metavar="PATH")
    gate.add_argument("--head-python", metavar="PATH")
    _add_workloads(gate)
    _add_common(gate)

    report = command("report", "draw the report again from the data saved in a folder")
    report.add_argument("folder", type=Path, metavar="DIR")

    init = command("init", "write a working candidate to start from")
    init.add_argument("file", type=Path, metavar="FILE")
    init.add_argument(
        "--framework", choices=("numpy", "tensorflow", "torch", "jax", "cupy"), default="numpy"
    )

    selftest = command("selftest", "judge the catalogue of faulty and sound kernels")
    selftest.add_argument(
        "kernels",
        nargs="*",
        metavar="PATTERN",
        help="glob patterns, such as 'sound:*' (default: all)",
    )
    selftest.add_argument("--profile", choices=("quick", "full"), default="quick")
    selftest.add_argument("--seed", type=int, default=0, metavar="N")

    command("doctor", "show TensorFlow, the compiler, the SIMD target, CUDA and the cache")

    words = list(sys.argv[1:] if argv is None else argv)
    if words and words[0] in commands.choices:
        # Only a command's own parser lets candidates stand on both sides of a flag.
        own = commands.choices[words[0]]
        return own.parse_intermixed_args(words[1:], argparse.Namespace(command=words[0]))
    return parser.parse_args(words)


def _add_workloads(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-k",
        dest="select",
        metavar="EXPR",
        help="time only the cases whose ids match, as in pytest",
    )
    several: Any = {"nargs": "+", "action": "extend", "default": []}
    parser.add_argument("--shape", metavar="ROWSxWIDTH", **several)
    parser.add_argument("--dtype", metavar="NAME", help="default: float32", **several)


def _add_common(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=("cpu", "gpu"), default="cpu")
    parser.add_argument(
        "--expect-failures", type=Path, metavar="FILE", help="glob patterns on case ids, one a line"
    )
    parser.add_argument(
        "--timeout",
        type=_positive,
        default=60.0,
        metavar="SECONDS",
        help="for one call; a first call gets more (default: 60)",
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("normcheck-report"),
        metavar="DIR",
        help="default: normcheck-report",
    )


def _positive(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")
    return value


def _percent(text: str) -> float:
    return 0.0 if text in ("0", "0%") else _positive(text.removesuffix("%"))


def _count(text: str) -> int:
    if not re.fullmatch("[1-9][0-9]*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)
