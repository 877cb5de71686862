"""A contestant of a benchmark, which remembers its cases so that a new process can repeat them.

A leak, or a workspace that one case leaves to the next, does not show in a fresh process.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from normcheck.suites._contestant import Contestant
from normcheck.suites._host.candidate import CandidateError
from normcheck.suites._judge import FAILED, PASSED, Verdict, judge_failed_load
from normcheck.suites._process import Launch
from normcheck.suites._workloads import Workload


@dataclass
class _Turn:
    workload: Workload
    rounds: list[float] = field(default_factory=list)
    """The seconds of each."""
    was_wrong: bool = False
    gave_results: bool = False


class Entrant(Contestant):
    def __init__(self, launch: Launch) -> None:
        super().__init__(launch)
        self._turns: list[_Turn] = []
        self._is_loaded = False

    def resume(self) -> None:
        """Comes before each case. A new process first runs the last case that gave results."""
        latest = [turn.workload for turn in self._turns if turn.gave_results][-1:]
        is_new = not self.process.running
        if is_new:
            self._turns = []
        self._load()
        if is_new and self._is_loaded:
            for workload in latest:
                self.prepare(workload)
                self.release()

    def repeat_turns(self) -> bool:
        """Runs its process's cases in a new one, with twice the rounds. False if one now fails."""
        turns, self._turns = self._turns, []
        self._load()
        for turn in turns:
            self.prepare(turn.workload)
            for seconds in turn.rounds * 2:
                self.round(seconds)
            self.check_again(turn.workload)
            self.release()
            if self.verdict.lacks_memory or (self.verdict.status == FAILED and not turn.was_wrong):
                if turn is not turns[-1]:
                    message = f"repeating {turn.workload.id}: {self.verdict.message}"
                    self.verdict = replace(self.verdict, message=message)
                return False
        return self._is_loaded

    def prepare(self, workload: Workload) -> None:
        self._turns.append(_Turn(workload))
        if self._is_loaded:
            with self._loading():
                super().prepare(workload)

    def prepare_copy(self, size: int) -> None:
        """Its rounds then time a plain copy of so many bytes."""
        self._load()
        self.can_run = self._is_loaded
        self._request("prepare_copy", size=size)
        if not self.can_run:
            self.process.stop()  # On a GPU it may hold half of the copy's memory.

    def round(self, seconds: float) -> list[float]:
        if self._turns and self.can_run:
            self._turns[-1].rounds.append(seconds)
        return super().round(seconds)

    def release(self) -> None:
        super().release()
        for turn in self._turns[-1:]:
            turn.was_wrong = self.verdict.status == FAILED and not self.verdict.lacks_memory
            turn.gave_results = self.can_run

    def _load(self) -> None:
        self.verdict, self.can_run, self._is_loaded = Verdict(PASSED), False, True
        with self._loading():
            self.start()

    @contextmanager
    def _loading(self) -> Iterator[None]:
        """One that no longer loads must not take the others' results with it."""
        try:
            yield
        except CandidateError as error:
            self.can_run = self._is_loaded = False
            if self.verdict.status != FAILED:
                self.verdict = judge_failed_load(error)
