"""normcheck selftest"""

import argparse
import sys
from fnmatch import fnmatchcase

from normcheck._cli import refuse
from normcheck.suites._selftest import selftest
from normcheck.suites.catalogue import KERNELS


def main(arguments: argparse.Namespace) -> int:
    patterns = arguments.kernels or ["*"]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in KERNELS):
            return refuse(f"no kernel matches {pattern}. The kernels: {', '.join(KERNELS)}")
    kernels = [name for name in KERNELS if any(fnmatchcase(name, p) for p in patterns)]
    width = max(map(len, kernels))
    if sound := sum(KERNELS[name].is_sound for name in kernels):
        wait = f"the sound kernels ({sound}) run every case before the first result shows"
        print(f"normcheck: {wait}", file=sys.stderr, flush=True)
    right = []
    for outcome in selftest(kernels, arguments.profile, arguments.seed):
        print(f"{outcome.kernel:{width}}  {outcome.evidence}", flush=True)
        right += [outcome.kernel] * outcome.is_right

    def tally(is_sound: bool) -> str:
        good, every = (
            [n for n in names if KERNELS[n].is_sound == is_sound] for names in (right, kernels)
        )
        return f"{len(good)} of {len(every)}"

    print(f"\n{tally(False)} faulty kernels caught; {tally(True)} sound kernels passed")
    return 0 if len(right) == len(kernels) else 1
