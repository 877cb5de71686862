"""The pairs of processes that a gate times. A process can be lucky for its whole life, in where its
memory lands, so evidence comes from several generations of them."""

import time
from collections import deque
from dataclasses import dataclass

from normcheck.reports._gate_statistics import LEAST_GENERATIONS
from normcheck.suites._contestant import Contestant
from normcheck.suites._host.candidate import CandidateError
from normcheck.suites._judge import judge_failed_load
from normcheck.suites._process import Launch

_MANY_CASES = 5


@dataclass(frozen=True)
class Generation:
    number: int
    sides: tuple[Contestant, Contestant]


class Generations:
    """Hands out generations in turn. Visiting each again tells its luck from the noise."""

    def __init__(self, base: Launch, head: Launch) -> None:
        self._launches = (base, head)
        # A framework keeps the GPU memory that it has once used, so there only one pair lives.
        self._usually_alive = 1 if base.device == "gpu" else LEAST_GENERATIONS
        self._most_alive = self._usually_alive
        self._alive: deque[Generation] = deque()
        self._first_start = time.monotonic()
        self._seconds_starting = 0.0
        self.started = 0

    def next(
        self, seconds_left: float, other: bool = False, fresh: bool = False, cases: int = 1
    ) -> Generation:
        """With `other`, not the same as last time; with `fresh`, a new one.

        Raises CandidateError.
        """
        must = fresh or self.started < LEAST_GENERATIONS or (other and len(self._alive) == 1)
        if must or self._can_afford_one_more(seconds_left, cases):
            self._start()
        else:
            self._alive.rotate(-1)
        return self._alive[-1]

    def stop(self, keep: int = 0) -> None:
        while len(self._alive) > keep:
            for side in self._alive.popleft().sides:
                side.process.stop()

    def save_memory(self) -> None:
        """From now on, only the latest generation lives."""
        self._most_alive = 1
        self.stop(keep=1)

    @property
    def is_saving_memory(self) -> bool:
        return self._most_alive < self._usually_alive

    @property
    def seconds_to_start(self) -> float:
        return self._seconds_starting / max(1, self.started - 1)

    def _can_afford_one_more(self, seconds_left: float, cases: int) -> bool:
        each = self.seconds_to_start
        # Many cases show the size of luck in few generations, and need the time for visits.
        share = 1 / 5 if cases >= _MANY_CASES else 1 / 3
        allowed = share * (time.monotonic() - self._first_start)
        return self._seconds_starting + each < allowed and 3 * each < seconds_left

    def _start(self) -> None:
        self.stop(keep=self._most_alive - 1)
        begun = time.monotonic()
        self.started += 1
        base, head = map(Contestant, self._launches)
        self._alive.append(Generation(self.started, (base, head)))
        try:
            _load(base, head)
        except CandidateError as error:
            if len(self._alive) == 1 or not judge_failed_load(error).lacks_memory:
                raise
            self.save_memory()
            _load(base, head)
        if self.started == 1:  # It may have had to build.
            self._first_start = time.monotonic()
        else:
            self._seconds_starting += time.monotonic() - begun


def _load(*sides: Contestant) -> None:
    for side in sides:
        side.process.begin()
    for side in sides:
        side.start()
