"""What the gate makes of a case's times. The kernels and the machine are simulated."""

import itertools

import numpy as np
import pytest

from normcheck.suites._evidence import Evidence

CALL = 0.0005


def kernel(random, slower=0.0, every=1, cold=(), steals=0.0):
    """Gives a round of calls, as the timing process does: one untimed, then more until time is up.

    On average it is `slower`, by a stall in `every` call. `cold` are the first calls' factors, and
    `steals` is the chance that the host takes up to 30 ms from a call.
    """
    count = itertools.count(random.integers(every))

    def call():
        stall = slower * every * (next(count) % every == 0)
        stolen = (random.random() < steals) * random.uniform(0, 0.03)
        return CALL * (random.lognormal(0, 0.03) + stall) + stolen

    def round(seconds):
        call()
        times = [call() * factor for factor in cold]
        while sum(times) < seconds:
            times.append(call())
        return times

    return round


def judged(base, head, seconds=0.005):
    evidence = Evidence(5)
    for visit in range(30):
        rounds = ([side(seconds) for _ in range(round(0.1 / seconds))] for side in (base, head))
        evidence.add_visit(visit % 5, *rounds)
        Evidence.estimate([evidence])
        if evidence.is_decided:
            break
    return evidence.as_row()


@pytest.mark.parametrize("every", [3, 10, 30, 70])
@pytest.mark.parametrize("slower", [0.3, 1.0])
def test_stalls_are_a_regression_and_their_cost_is_not_overstated(slower, every):
    random = np.random.default_rng(every)
    row = judged(kernel(random), kernel(random, slower, every))
    assert row["verdict"] == "regression"
    assert 1 + slower / 2 < row["ratio"] < 1 + slower * 1.15
    assert row["head_seconds"] / row["base_seconds"] == pytest.approx(row["ratio"], rel=0.1)
    assert "by the mean call" in row["message"]


def test_an_even_slowdown_is_judged_by_the_median():
    random = np.random.default_rng(0)
    row = judged(kernel(random), kernel(random, 0.1))
    assert (row["verdict"], row["message"]) == ("regression", "")


@pytest.mark.parametrize(
    ("base", "head"),
    [
        ({}, {"slower": 0.02, "every": 10}),
        ({"slower": 1.0, "every": 10}, {}),
        ({"slower": 1.0, "every": 10}, {"slower": 1.0, "every": 10}),
        ({}, {"cold": (4, 3, 2, 1.5)}),
    ],
    ids=["within the threshold", "in BASE", "on both sides", "cold caches"],
)
def test_slow_calls_that_are_no_regression_pass(base, head):
    random = np.random.default_rng(0)
    assert judged(kernel(random, **base), kernel(random, **head), 0.02)["verdict"] == "fine"


@pytest.mark.parametrize("steals", [0.001, 0.01])
def test_time_that_the_host_steals_from_either_side_raises_no_alarm(steals):
    random = np.random.default_rng(0)
    rows = [judged(kernel(random, steals=steals), kernel(random, steals=steals)) for _ in range(60)]
    assert [row["verdict"] for row in rows] == ["fine"] * 60
