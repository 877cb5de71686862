"""normcheck run"""

import argparse

from normcheck._cli._suite import run_and_print
from normcheck.suites import _machine

_MOST_JOBS = 8  # Each holds every candidate's framework in memory.


def main(arguments: argparse.Namespace) -> int:
    flags = [f"--profile={arguments.profile}", f"--seed={arguments.seed}"]
    flags += [f"--inputs={path}" for path in arguments.inputs]
    flags += [f"--level={arguments.level}"] * bool(arguments.level)
    flags += [f"--replay={arguments.replay}"] * bool(arguments.replay)
    flags += ["-x"] * arguments.stop
    available = (
        len(_machine.gpus()) if arguments.device == "gpu" else min(_machine.cores(), _MOST_JOBS)
    )
    jobs = 1 if arguments.replay else arguments.jobs or available
    if jobs > 1:
        # Short chunks keep each worker going from small cases to large.
        flags += ["-p", "xdist.plugin", f"--numprocesses={jobs}", "--maxschedchunk=16"]
    return run_and_print(".", arguments, flags)
