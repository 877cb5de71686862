"""The command line. Each command's module is imported only when that command runs."""

import argparse
import importlib
import signal
import sys
from collections.abc import Sequence

from normcheck._cli._arguments import parse
from normcheck._cli._streams import lenient_streams


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse(argv)
    # A cancelled CI job gets its report too, even if its shell started it with SIGINT ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with lenient_streams():
        return _run(arguments)


def _run(arguments: argparse.Namespace) -> int:
    try:
        return int(importlib.import_module(f"normcheck._cli.{arguments.command}").main(arguments))
    except KeyboardInterrupt:
        return refuse("interrupted")
    except MemoryError:
        return refuse("out of memory")
    except OSError as error:
        return refuse(error)


def refuse(reason: object) -> int:
    print(f"normcheck: {reason}", file=sys.stderr)
    return 2
