"""Identical code is no regression, however lucky one side's processes are."""

import numpy as np
import pytest

from normcheck.suites._evidence import Evidence


def verdict(seed, lucks, slower=1.0, generations=12):
    """Of the first case. Each process has a luck for each case, of that size as a log time."""
    random, cases = np.random.default_rng(seed), [Evidence(5) for _ in lucks]

    def rounds(seconds, luck):
        times = seconds * random.lognormal(0, luck) * random.lognormal(0, 0.03, 6)
        return [[time] * 2 for time in times]

    for generation in range(generations):
        for case, luck in zip(cases, lucks, strict=True):
            if case.needs_rounds:
                case.add_rounds(generation, rounds(1, luck), rounds(slower, luck))
        Evidence.estimate(cases)
        if not cases[0].needs_rounds:
            break
    return cases[0].as_row()["verdict"]


@pytest.mark.parametrize("lucks", [[0.5], [0.5, 0, 0, 0]])
@pytest.mark.parametrize("generations", [3, 12])
def test_great_luck_seldom_raises_an_alarm(lucks, generations):
    found = [verdict(seed, lucks, generations=generations) for seed in range(300)]
    assert found.count("regression") <= 5  # 0.5% of 300, and three standard deviations.


def test_a_slowdown_beyond_the_luck_is_still_a_regression():
    assert {verdict(seed, [0.1, 0, 0], slower=1.5) for seed in range(30)} == {"regression"}
