"""normcheck bench"""

import argparse

from normcheck._cli._suite import run_and_print


def main(arguments: argparse.Namespace) -> int:
    flags = ["-p", "pytest_benchmark.plugin"]
    flags += [f"--shape={shape}" for shape in arguments.shape]
    flags += [f"--dtype={dtype}" for dtype in arguments.dtype]
    for name, value in vars(arguments).items():
        if name.startswith("benchmark_") and value is not None:
            flag = "--" + name.replace("_", "-")
            if value is True:
                flags.append(flag)
            else:
                flags += [flag, *value] if isinstance(value, list) else [f"{flag}={value}"]
    # Its own table is the one that sets a run beside a saved one.
    show_pytest = (
        arguments.benchmark_compare is not None
        or arguments.benchmark_save
        or arguments.benchmark_autosave
    )
    return run_and_print("benchmarks", arguments, flags, bool(show_pytest))
