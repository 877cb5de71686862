"""The gate's rounds are as short as the refilling of the caches allows."""

import itertools

import numpy as np
import pytest

from normcheck.suites._evidence import Evidence
from normcheck.suites._gate import Gate
from normcheck.suites._generations import Generation
from normcheck.suites._judge import PASSED, Verdict
from normcheck.suites._process import Launch
from normcheck.suites._round_length import LONG_SECONDS, shortest_fair
from normcheck.suites._workloads import Workload


class Side:
    """A side whose calls take `cold` times as long in the first `refill` seconds of a round.

    Given several lengths of refill, its rounds take them in turn.
    """

    can_run, verdict = True, Verdict(PASSED)

    def __init__(self, call=1e-4, refill=0.0, cold=2.0, noise=0.0):
        self.call, self.cold, self.noise = call, cold, noise
        self.refills = itertools.cycle(np.atleast_1d(refill))
        self.random, self.asked = np.random.default_rng(0), []

    def faults_per_call(self):
        return 0

    def round(self, seconds):
        self.asked.append(seconds)
        times, clock, refill = [], 0, next(self.refills)
        while clock < seconds:
            factor = self.cold if clock < refill else 1
            times.append(self.call * factor * self.random.lognormal(0, self.noise))
            clock += times[-1]
        return times

    def long_rounds(self):
        return [self.round(LONG_SECONDS) for _ in range(4)]

    def prepare(self, workload): ...

    def check_again(self, workload): ...

    def release(self): ...


@pytest.mark.parametrize(
    ("side", "threshold", "wanted"),
    [
        ({}, 5, 0.0025),
        ({"call": 0.1}, 5, 0.0025),
        ({"refill": 0.002, "cold": 1.05}, 5, 0.005),
        ({"refill": 0.004, "cold": 1.05}, 5, 0.01),
        ({"refill": 0.002}, 5, 0.01),
        ({"refill": 0.004}, 5, 0.02),
        ({"refill": 0.004, "cold": 0.8}, 5, 0.02),
        ({"refill": 0.007}, 5, 0.02),
        ({"refill": 0.009, "noise": 0.2}, 5, 0.02),
        ({"refill": 0.007, "cold": 0.9}, 5, 0.02),
        ({"refill": 0.007, "cold": 1.02}, 5, 0.0025),
        ({"refill": 0.007, "cold": 1.02}, 1, 0.02),
    ],
)
def test_the_side_that_settles_last_sets_the_length(side, threshold, wanted):
    sides = [Side().long_rounds(), Side(**side).long_rounds()]
    assert shortest_fair(sides, threshold) == shortest_fair(sides[::-1], threshold) == wanted


@pytest.mark.parametrize(
    ("refill", "shortest"),
    [(0, 0.0025), (0.007, LONG_SECONDS), ([0.004] * 12 + [0.008] * 8, LONG_SECONDS)],
)
def test_a_base_that_is_slow_to_warm_up_does_not_hide_a_regression(refill, shortest):
    base, head = Side(refill=refill), Side(call=1.1e-4)
    workload = Workload("layer_norm", "forward", "float32", (8, 8))
    gate = Gate(Launch(""), Launch(""), [workload], 5, lambda *_: False)
    for number in range(3):
        assert gate._visit(gate._cases[0], Generation(number, (base, head)), 0.05)
    Evidence.estimate([gate._cases[0].evidence])
    (row,) = gate.rows()
    assert (row["verdict"], row["ratio"]) == ("regression", pytest.approx(1.1))
    assert base.asked == head.asked
    assert min(base.asked) == shortest
