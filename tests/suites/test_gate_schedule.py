"""Which processes a gate starts, and what it times in them. Processes and clock are simulated."""

from collections import Counter
from types import SimpleNamespace
from unittest.mock import MagicMock, Mock

import numpy as np
import pytest

from normcheck.suites import _gate, _generations
from normcheck.suites._judge import FAILED, PASSED, Verdict
from normcheck.suites._process import Launch
from normcheck.suites._workloads import Workload


class Side:
    """`kernel(side)` gives the milliseconds of a call, and its page faults; or None, to die."""

    def __init__(self, world, launch):
        self._world, self._name, self._kernel = world, launch.spec, world.kernels[launch.spec]
        world.starts[self._name] += 1
        world.now += world.start_seconds / 2
        self.generation, self.process = world.starts[self._name], Mock(running=False)
        self.sources = dict
        self.start = Mock(return_value=MagicMock(routes={}))
        self.check_again = self.release = Mock()

    def prepare(self, workload):
        self._world.visits[self._name] += 1
        self.visit, self.has_room, self.in_stretch = self._world.visits[self._name], False, False
        self.verdict, self.can_run, self.case = Verdict(PASSED), True, workload.shape[0] - 1

    def make_room(self, size):
        self.has_room = True

    def round(self, seconds):
        self.in_stretch = seconds > 0.05
        if (found := self._kernel(self)) is None:
            self.verdict, self.can_run = Verdict(FAILED), False
            return []
        milliseconds, self._faults = found
        self._world.now += seconds
        self._world.with_room[self._name] += self.has_room and not self.in_stretch
        return list(milliseconds / 1000 * self._world.random.lognormal(0, 0.01, 8))

    def faults_per_call(self):
        return self._faults if self.can_run else 0


@pytest.fixture
def gate(monkeypatch):
    def run(base, head, budget=45, start_seconds=1, device="cpu", count=1, threshold=5):
        world = SimpleNamespace(now=0, starts=Counter(), visits=Counter(), with_room=Counter())
        world.kernels, world.start_seconds = {"base": base, "head": head}, start_seconds
        world.random = np.random.default_rng(0)
        for module in (_gate, _generations):
            monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: world.now))
        monkeypatch.setattr(_generations, "Contestant", lambda launch: Side(world, launch))
        monkeypatch.setattr(_gate, "with_stand_ins", lambda workloads, *_: workloads)
        cases = [Workload("layer_norm", "forward", "float32", (1 + k, 16)) for k in range(count)]
        gate = _gate.Gate(
            Launch("base", device), Launch("head", device), cases, threshold, lambda *_: False
        )
        gate.run(budget, Mock())
        row = gate.rows()[0]
        has_room = any("freed memory kept" in str(note) for note in gate.notes)
        return SimpleNamespace(
            **row,
            generations=world.starts["head"],
            has_room=has_room,
            rounds_with_room=world.with_room["head"],
        )

    return run


def steady(milliseconds=1):
    return lambda side: (milliseconds, 0)


def by_generation(*milliseconds):
    """The last time holds for all later generations."""
    return lambda side: (milliseconds[min(side.generation, len(milliseconds)) - 1], 0)


def faulting_in(visits, otherwise=1):
    def kernel(side):
        return (5, 3000) if visits(side.visit) and not side.has_room else (otherwise, 0)

    return kernel


def odd(visit):
    return visit % 2


def even(visit):
    return not visit % 2


def test_a_head_that_is_unlucky_in_its_first_three_processes_is_no_regression(gate):
    assert gate(by_generation(1, 1, 1, 3), by_generation(3, 3, 3, 1)).verdict != "regression"


def test_one_unlucky_process_is_outweighed_by_fresh_ones(gate):
    assert gate(steady(), by_generation(1.1, 1), start_seconds=4).verdict == "fine"


def test_luck_is_weighed_at_a_threshold_of_zero_too(gate):
    found = gate(steady(), by_generation(1.1, 0.9, 1), start_seconds=4, threshold=0)
    assert (found.verdict, found.generations > 6) == ("undecided", True)


def test_a_case_whose_luck_is_beyond_the_budget_does_not_take_the_others_time(gate):
    def head(side):
        if side.case:
            return (1.5 if odd(side.generation) else 0.7, 0)
        return (1.4 if odd(side.visit // 2) else 0.75, 0)

    assert gate(steady(), head, start_seconds=4, count=2).generations == 3


def test_no_process_is_started_against_luck_once_the_time_is_short(gate):
    found = gate(steady(), by_generation(1.1, 1), budget=17, start_seconds=4)
    assert (found.verdict, found.generations) == ("undecided", 3)


def test_noise_between_visits_gets_more_visits_rather_than_more_processes(gate):
    found = gate(steady(), lambda side: (1.4 if odd(side.visit) else 0.75, 0), start_seconds=4)
    assert (found.verdict, found.generations) == ("undecided", 3)


@pytest.mark.parametrize(("budget", "generations"), [(45, 6), (25, 5), (1, 3)])
def test_a_regression_is_timed_in_six_generations_if_the_budget_allows(gate, budget, generations):
    found = gate(steady(), steady(1.1), budget, start_seconds=5)
    assert (found.verdict, found.generations) == ("regression", generations)


def test_a_regression_by_the_mean_call_is_confirmed_too(gate):
    def stalling(side):
        return (np.array([1] * 7 + [9]), 0)

    found = gate(steady(), stalling, start_seconds=3)
    assert (found.verdict, "by the mean call" in found.message) == ("regression", True)
    assert found.generations >= 6


def test_a_regression_stands_while_later_processes_still_show_a_slowdown(gate):
    found = gate(steady(), by_generation(1.1, 1.1, 1.1, 1.03, 1.04, 1.03))
    assert (found.verdict, found.generations) == ("regression", 6)
    assert found.low > 1.05


def test_a_large_but_uneven_slowdown_gets_more_generations_than_the_budget_has(gate):
    found = gate(steady(), by_generation(1.7, 2.0, 2.4, 2.0), budget=1)
    assert (found.verdict, found.generations) == ("regression", 4)


def test_those_generations_end_even_if_base_dies_in_all_of_them(gate):
    def base(side):
        return (1, 0) if side.generation <= 3 else None

    found = gate(base, by_generation(1.7, 2.0, 2.4, 2.0), budget=1)
    assert (found.verdict, found.generations) == ("undecided", 6)


@pytest.mark.parametrize(("otherwise", "verdict"), [(1, "fine"), (1.1, "regression")])
def test_a_case_whose_faults_take_turns_is_decided_without_them(gate, otherwise, verdict):
    found = gate(faulting_in(odd), faulting_in(even, otherwise))
    assert (found.verdict, found.has_room) == (verdict, True)
    assert found.ratio == pytest.approx(otherwise, rel=0.02)
    assert found.samples == found.rounds_with_room


@pytest.mark.parametrize("budget", [0.5, 2, 4, 5, 6, 8])
@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_starting_over_never_leaves_a_case_without_an_interval(gate, budget, device):
    found = gate(faulting_in(odd), faulting_in(even), budget, start_seconds=2, device=device)
    assert found.high < np.inf


def test_a_case_does_not_start_over_once_the_budget_is_used_up(gate):
    assert not gate(faulting_in(odd), faulting_in(even), budget=0.5).has_room


def test_a_head_that_alone_has_page_faults_pays_for_them(gate):
    found = gate(steady(), faulting_in(lambda visit: True))
    assert (found.verdict, found.has_room) == ("regression", False)


def test_page_faults_that_only_stretches_meet_stay_in_the_mean(gate):
    def head(side):
        if side.in_stretch:
            return (1, 0) if side.has_room else (1.3, 100)
        return np.array([1.2 if side.visit in (1, 3) else 1] * 7 + [4]), 0

    found = gate(steady(), head)
    assert (found.verdict, found.has_room) == ("regression", False)


def test_a_case_that_started_over_is_not_new_when_base_then_dies(gate):
    def base(side):
        return None if side.has_room else faulting_in(odd)(side)

    assert gate(base, faulting_in(even, otherwise=3)).verdict == "undecided"
