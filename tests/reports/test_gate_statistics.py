"""The error rates of the gate's intervals, on simulated rounds."""

import numpy as np
import pytest
from scipy import stats

from normcheck.reports import _gate_statistics


def simulated(random, cases, luck=0.0, visit_luck=0.0, noise=0.05):
    """Log ratios of identical code: three generations, of two visits, of eight rounds."""
    rounds = random.normal(0, noise, (cases, 3, 2, 8))
    return (
        rounds
        + random.normal(0, visit_luck, (cases, 3, 2, 1))
        + random.normal(0, luck, (cases, 3, 1, 1))
    )


@pytest.mark.parametrize(("luck", "visit_luck"), [(0, 0), (0.03, 0), (0, 0.05)])
@pytest.mark.parametrize("cases", [1, 14])
def test_false_alarms_are_rare_for_all_cases_together_and_misses_for_each(cases, luck, visit_luck):
    random, alarms, misses = np.random.default_rng(0), 0, 0
    for _ in range(200):
        found = _gate_statistics.intervals(simulated(random, cases, luck, visit_luck).tolist(), 5)
        alarms += any(interval.low > 1 for interval in found)
        misses += sum(interval.high < 1 for interval in found) / cases
    assert alarms <= 19  # 5% of 200, and three standard deviations.
    assert misses <= (11 if cases == 1 else 7)  # Likewise for 2.5%.


def test_misses_stay_rare_when_visits_differ_in_their_number_of_rounds():
    random, misses = np.random.default_rng(0), 0

    def visit(rounds):
        return (random.normal(0, 0.05) + random.normal(0, 0.02, rounds)).tolist()

    for _ in range(200):
        cases = [[[visit(n) for n in (4, 4, 4, 4, 24)] for _ in range(3)] for _ in range(14)]
        misses += sum(interval.high < 1 for interval in _gate_statistics.intervals(cases, 5))
    assert misses <= 95  # 2.5% of 2800, and three standard deviations.


def test_the_intervals_decide_even_if_one_side_is_starved_for_half_a_visit():
    rounds = simulated(np.random.default_rng(0), 14, noise=0.03)
    rounds[0] += np.log(1.1)
    rounds[1:, 1, 0, :4] += np.log(2)
    found = [interval.verdict(5) for interval in _gate_statistics.intervals(rounds.tolist(), 5)]
    assert found == ["regression"] + ["fine"] * 13


@pytest.mark.parametrize(
    ("generations", "chance", "verdict"),
    [(6, 0.002, "regression"), (24, 0.002, "undecided"), (24, 0.0001, "regression")],
)
def test_a_late_look_needs_more_evidence_than_an_early_one(generations, chance, verdict):
    """`chance` is that of such a mean in identical code."""
    lucks = np.resize([0.5, -0.5], generations)
    mean = stats.t.isf(chance, generations - 1) * stats.sem(lucks)
    case = [[[mean + luck] * 8] for luck in lucks]
    assert _gate_statistics.intervals([case], 5)[0].verdict(5) == verdict
