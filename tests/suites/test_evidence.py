"""What the gate makes of a case's times. The kernels and the machine are simulated."""

import itertools
import operator
import statistics

import numpy as np
import pytest

from normcheck.reports._gate_statistics import MAY_STALL
from normcheck.suites._evidence import STRETCHES_IN_VISIT, Evidence
from normcheck.suites._round_length import LONG_SECONDS, shortest_fair, without_first


class Kernel:
    """On average it is `slower`, by a stall in `every` call: in turn, or else `by_chance`.

    `cold` are the factors of a round's first calls, and `steals` is the chance that the host takes
    up to 30 ms from a call.
    """

    def __init__(self, random, call=0.001, slower=0, every=1, by_chance=False, cold=(), steals=0):
        self._cold = cold
        count = itertools.count(random.integers(every))

        def once():
            turn = random.integers(every) if by_chance else next(count) % every
            stolen = (random.random() < steals) * random.uniform(0, 0.03)
            return call * (random.lognormal(0, 0.02) + slower * every * (turn == 0)) + stolen

        self._once = once

    def round(self, seconds):
        factors = itertools.chain(self._cold, itertools.repeat(1))
        times, spent = [self._once() * next(factors)], 0
        while spent < seconds:
            times.append(self._once() * next(factors))
            spent += times[-1]
        return times


def judged(seed, base, head, visits=40, spare=False):
    random, evidence = np.random.default_rng(seed), Evidence(5)
    sides = Kernel(random, **base), Kernel(random, **head)
    for visit in range(visits):
        if evidence.needs_rounds:
            long = [[side.round(LONG_SECONDS) for _ in range(4)] for side in sides]
            length = shortest_fair([*map(without_first, long)], 5)
            rounds = [[side.round(length) for _ in range(round(0.1 / length))] for side in sides]
            evidence.add_rounds(visit % 6, *map(operator.add, long, rounds))
        elif evidence.needs_stretches or (spare and evidence.lacks_stretches):
            seconds = [evidence.stretch_seconds] * STRETCHES_IN_VISIT
            evidence.add_stretches(visit % 6, *([*map(side.round, seconds)] for side in sides))
        else:
            break
        Evidence.estimate([evidence])
    return evidence.as_row()


@pytest.mark.parametrize("by_chance", [False, True])
@pytest.mark.parametrize(
    ("call", "slower", "every"),
    [(0.0002, 1.0, 100), (0.001, 0.2, 10), (0.001, 0.3, 20), (0.003, 0.5, 10), (0.003, 0.3, 6)],
)
def test_stalls_are_a_regression_of_about_their_true_size(call, slower, every, by_chance):
    head = {"call": call, "slower": slower, "every": every, "by_chance": by_chance}
    rows = [judged(seed, {"call": call}, head) for seed in range(10)]
    assert [row["verdict"] for row in rows] == ["regression"] * 10
    assert statistics.median(row["ratio"] for row in rows) == pytest.approx(1 + slower, rel=0.1)


def test_stalls_that_most_stretches_miss_count_in_full():
    head = {"call": 0.003, "slower": 1.0, "every": 200, "by_chance": True}
    rows = [judged(seed, {"call": 0.003}, head, visits=60, spare=True) for seed in range(10)]
    assert [row["verdict"] for row in rows].count("regression") >= 8
    assert statistics.median(row["ratio"] for row in rows) == pytest.approx(2, rel=0.15)


def after(*visits, suspect=True, stall=0.008):
    """The evidence of even medians, and then of visits in which HEAD pauses for so many seconds."""
    evidence, calls = Evidence(5), [0.001] * 120
    for generation in range(3):
        evidence.add_rounds(generation, [calls] * 8, [[*calls, 0.001 + suspect * stall]] * 8)
    Evidence.estimate([evidence])
    for generation, pause in enumerate(visits):
        evidence.add_stretches(generation, [calls] * 4, [calls] * 3 + [[*calls, 0.001 + pause]])
        Evidence.estimate([evidence])
    return evidence


def test_a_mean_within_the_threshold_is_sampled_further_while_it_rests_on_one_stall():
    assert after(0, 0, 0.04).needs_stretches
    assert not after(0, 0, 0).needs_stretches


def test_a_suspicion_that_is_still_sampled_when_the_gate_ends_is_told_with_its_interval():
    row = after(0, 0, 0.04).as_row()
    assert row["verdict"] == "fine"
    assert "by the mean call, HEAD/BASE is 1.028 (" in row["message"]


def test_stretches_that_miss_a_long_stall_clear_it_only_when_they_make_up_for_it():
    assert after(*[0] * 8, stall=0.2).needs_stretches
    assert not after(*[0] * 9, stall=0.2).needs_stretches


def regular(stall, every):
    return {"slower": stall / 0.001 / every, "every": every}


@pytest.mark.parametrize(
    ("base", "head", "verdict"),
    [
        ({"call": 0.004}, regular(0.12, 50), "fine"),
        ({"call": 0.0021}, regular(0.1, 100), "fine"),
        (regular(0.12, 50), regular(0.12, 20), "regression"),
        (regular(0.12, 50), regular(0.12, 40), "regression"),
    ],
)
def test_stalls_in_step_with_the_stretches_count_as_they_are(base, head, verdict):
    assert [judged(seed, base, head, spare=True)["verdict"] for seed in range(5)] == [verdict] * 5


@pytest.mark.parametrize(
    ("visits", "suspect", "verdict"),
    [
        ((0, 0, 1), True, "undecided"),
        ((0, 0, 1), False, "fine"),
        ((0, 0, 0.04, 1), True, "fine"),
        ((0, 0, 0.04, *[0, 0.06] * 10), True, "undecided"),
    ],
)
def test_one_pause_only_warns_of_a_case_that_looked_fine_before(visits, suspect, verdict):
    row = after(*visits, suspect=suspect).as_row()
    assert (row["verdict"], MAY_STALL in row["message"]) == (verdict, verdict == "fine")


def test_an_even_slowdown_is_judged_by_the_median():
    row = judged(0, {}, {"slower": 0.1})
    assert (row["verdict"], row.get("message")) == ("regression", None)


def test_a_suspicion_that_there_was_no_time_to_check_is_told():
    row = judged(0, {"call": 0.0002}, {"call": 0.0002, "slower": 0.2, "every": 10}, visits=4)
    message = f"{MAY_STALL}, and the gate ended before that was settled"
    assert (row["verdict"], row["message"]) == ("fine", message)


STALLS = {"slower": 1.0, "every": 10}


@pytest.mark.parametrize(
    ("base", "head"),
    [
        ({}, {"slower": 0.02, "every": 10}),
        (STALLS, {}),
        ({"call": 0.003, **STALLS}, {"call": 0.0024, "slower": 1.25, "every": 10}),
        ({}, {"cold": (9, 1.02)}),
        ({"steals": 0.001}, {"steals": 0.001}),
        ({"steals": 0.01}, {"steals": 0.01}),
    ],
    ids=["small", "BASE", "both, HEAD faster", "cold start", "steals", "many steals"],
)
def test_slow_calls_that_are_no_regression_pass(base, head):
    rows = [judged(seed, base, head) for seed in range(30)]
    assert [(row["verdict"], row.get("message")) for row in rows] == [("fine", None)] * 30


def test_the_same_stalls_on_both_sides_raise_no_alarm():
    # They reach the medians of short rounds, and can leave those undecided.
    verdicts = [judged(seed, STALLS, STALLS)["verdict"] for seed in range(30)]
    assert "regression" not in verdicts
    assert verdicts.count("fine") >= 27
