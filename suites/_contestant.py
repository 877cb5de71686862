"""A candidate in a process of its own, which is frozen whenever another is being timed."""

import random
import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from normcheck.suites import _machine
from normcheck.suites._call import Call
from normcheck.suites._judge import (
    FAILED,
    NOT_JUDGED,
    PASSED,
    Verdict,
    confirmed,
    failure,
    judge_death,
    judge_reply,
)
from normcheck.suites._process import Description, DiedError, Launch, Process
from normcheck.suites._workloads import Workload

NOT_PROVIDED = "not provided"

_SLICE_SECONDS = 0.1


class Contestant:
    def __init__(self, launch: Launch) -> None:
        timing = replace(launch, program="normcheck.suites._host.timing", threads=_machine.cores())
        self.process = Process(timing)
        self.verdict = Verdict(PASSED)
        """On the current workload."""
        self.can_run = False
        """Whether the current workload gives a result at all, right or wrong."""
        self.core: int | None = None
        """Where its calling thread starts each request. By default, wherever it last ran."""
        self.refilled: list[str] = []
        """The inputs that a rival overwrites. Writing them again changes what is in the caches."""
        self.seconds_in_rounds = 0.0
        """Those of its latest process."""
        self.was_large = False
        """Whether the input behind the verdict was so large that it could exhaust the memory."""

    def start(self) -> Description:
        """Raises CandidateError."""
        if not self.process.running:
            self.seconds_in_rounds = 0.0
        description = self.process.start(relay_progress=True)
        self.process.signal(signal.SIGSTOP)
        return description

    def ask(self, do: str, **arguments: Any) -> Any:
        # An idle thread pool spins for a while, and would take cores from the next contestant.
        self.process.thaw(self.core)
        try:
            timeout = self.process.launch.timeout * (10 if do == "prepare" else 3)
            return self.process.ask({"do": do, "core": self.core, **arguments}, timeout)
        finally:
            self.process.signal(signal.SIGSTOP)

    def prepare(self, workload: Workload) -> None:
        """Loads a workload, and checks the first result."""
        self.verdict, self.can_run = Verdict(PASSED), workload.is_offered(self.start().routes)
        if not self.can_run:
            self.verdict = Verdict(NOT_PROVIDED)
            return
        # The bound on a sum of millions of terms is wide, so a small sum shows its accuracy.
        small = [replace(workload, shape=(13, 33))] if workload.op == "reduce" else []
        for each in [*small, workload]:
            if self.verdict.status != FAILED:
                self.was_large = each.is_large
            self.can_run = True
            how = {"together": each.step == "together", "refilled": self.refilled}
            self._check(each.call(), "prepare", "", call=each.call().to_dict(), **how)
            if each is not workload and self.verdict.status != FAILED:
                self.verdict = Verdict(PASSED)

    def check_again(self, workload: Workload) -> None:
        """Finds a result that went wrong with repetition, came from a cache, or skipped input."""
        self._check(workload.call(), "check", "after timing: ")
        other = workload.call(1)
        self._check(other, "check", "after timing, on other values: ", call=other.to_dict())
        if self.verdict.status == PASSED and (lead := self._request("lead_of_repeats")):
            message = (
                f"a call on unchanged inputs is {lead:.0f} times faster, so its work is cached"
            )
            self.verdict = failure("result cached", message)
        remarked = Verdict(PASSED)
        for call in workload.marked_calls():
            if self.verdict.status != PASSED:
                break
            verdict = confirmed(self._try(call), call, "standard", self._try)
            self.verdict = remarked = verdict if verdict.message else remarked

    def _try(self, call: Call) -> Verdict:
        """The verdict on one more call, whatever those before it were."""
        self.verdict = Verdict(PASSED)
        self._check(call, "check", call=call.to_dict())
        return self.verdict

    def round(self, seconds: float) -> list[float]:
        """The time of each call. The first only warms the caches."""
        begun = time.monotonic()
        times = self._request("round", seconds=seconds)
        self.seconds_in_rounds += time.monotonic() - begun
        return times if self.can_run else []

    def faults_per_call(self) -> float:
        """The page faults in the usual round since `prepare`."""
        return self._request("faults_per_call") or 0

    def sources(self) -> dict[str, Any]:
        """Its "files" and what it "sought", as in _host/sources.py; empty if it is gone."""
        try:
            return self.ask("sources") if self.process.running else {}
        except DiedError:
            return {}

    def make_room(self, size: int) -> None:
        """Until `release`, the heap keeps so many freed bytes."""
        self._request("make_room", size=size)

    def release(self) -> None:
        """Frees the workload's memory. A kernel that has corrupted the heap often dies only now."""
        try:
            if self.process.running:
                self.ask("release")
        except DiedError as error:
            self._fail(judge_death(error))

    def _fail(self, verdict: Verdict) -> None:
        self.can_run = False
        if not (verdict.lacks_memory and self.verdict.status == FAILED):  # That would excuse it.
            self.verdict = verdict

    def _ask_or_fail(self, do: str, **arguments: Any) -> Any:
        try:
            return self.ask(do, **arguments) if self.can_run else None
        except DiedError as error:
            self._fail(judge_death(error))
            return None

    def _request(self, do: str, **arguments: Any) -> Any:
        """For those whose reply is not judged. None if it raised, or the process is gone."""
        reply = self._ask_or_fail(do, **arguments)
        if isinstance(reply, dict):
            self._fail(failure("raises", reply["error"], reply["error"]))
            return None
        return reply

    def _check(self, judged: Call, do: str, when: str = "", **arguments: Any) -> None:
        reply = self._ask_or_fail(do, **arguments)
        if reply is None:
            return
        self.can_run = "outputs" in reply
        if "not_differentiable" in reply:
            self.verdict = Verdict(NOT_PROVIDED, reply["not_differentiable"])
        elif self.verdict.status != FAILED:
            if judged.marks and judged.reduction in reply.get("outputs", ()):  # One of all nine.
                reply["outputs"] = {judged.reduction: reply["outputs"][judged.reduction]}
            self.verdict = judge_reply(judged, reply.get("route", ""), reply, "standard")
            if self.verdict.status == FAILED:
                self.verdict = replace(self.verdict, message=when + self.verdict.message)
            self.can_run &= self.verdict.status != NOT_JUDGED


def note_caveat(who: str, verdict: Verdict, workload: Workload, notes: list[str]) -> None:
    """On a very large input, level standard can admit a poor result. The pass then says so."""
    is_own = verdict.symptom == "drift"  # Any other caveat is the case's, and is noted once.
    caveat = who + verdict.message.removeprefix("it") if is_own else verdict.message
    note = f"Warning: {workload.id} is timed, but {caveat}"
    if verdict.status == PASSED and verdict.message and note not in notes:
        notes.append(note)


def interleave(
    contestants: Sequence[Contestant], seconds: float, go_on: Callable[[int], bool]
) -> list[list[list[float]]]:
    """For each contestant, the times of each round. A slow spell of the machine hits all alike."""
    rounds: list[list[list[float]]] = [[] for _ in contestants]
    order, done = list(range(len(contestants))), 0
    while go_on(done):
        random.shuffle(order)
        for index in order:
            rounds[index].append(contestants[index].round(seconds))
        done += 1
    return rounds


def try_each_alone(sides: Sequence[Contestant], workload: Workload) -> None:
    """Judges each again with the machine to itself, for long enough that a leak shows again."""
    seconds = 2 * max(_SLICE_SECONDS, *(side.seconds_in_rounds for side in sides))
    for side in sides:
        for each in sides:
            each.process.stop()  # A framework keeps the memory that it has once used.
        side.prepare(workload)
        end = time.monotonic() + seconds
        while side.can_run and time.monotonic() < end:
            side.round(_SLICE_SECONDS)
        side.check_again(workload)
        side.release()
