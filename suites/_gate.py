"""Times BASE against HEAD until every case is decided, or the time is used up."""

import math
import random
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from normcheck.reports._gate_statistics import GENERATIONS_FOR_REGRESSION, LEAST_GENERATIONS
from normcheck.suites import _machine, _round_length
from normcheck.suites._contestant import Contestant, interleave, note_caveat, try_each_alone
from normcheck.suites._evidence import STRETCHES_IN_VISIT, Evidence
from normcheck.suites._generations import Generation, Generations
from normcheck.suites._heap_luck import HeapLuck, room_for
from normcheck.suites._process import Description, Launch
from normcheck.suites._round_length import Rounds
from normcheck.suites._timed_stand_ins import with_stand_ins
from normcheck.suites._untimed import Standing, hangs_on_memory, judge_untimed, shortage
from normcheck.suites._workloads import Workload, require_memory_for

_SECONDS_FOR_EACH_SHAPE = 45
_LEAST_ROUNDS = 4
_VISIT_SECONDS = 0.2  # Each visit to a case places its inputs anew, with new luck in the cache.
_SPARE_SHARE = 1 / 3  # Of the budget. The rest is for settling what the spare time finds.


@dataclass
class _Case:
    workload: Workload
    evidence: Evidence
    heap_luck: HeapLuck
    has_room: bool = False
    """Whether both sides' heaps keep the memory that a call frees."""
    settled: dict[str, Any] = field(default_factory=dict)
    """The verdict and its message, if they need no timing."""
    was_renewed: bool = False
    label: str = ""
    long_rounds: tuple[Rounds, Rounds] = field(default_factory=lambda: ([], []))


class Gate:
    def __init__(
        self,
        base: Launch,
        head: Launch,
        workloads: list[Workload],
        threshold: float,
        is_expected: Callable[[Contestant, Workload], bool],
        is_selected: Callable[[str], bool] = lambda case: True,
        always_together: bool = False,
    ) -> None:
        self._generations, self._is_on_cpu = Generations(base, head), base.device == "cpu"
        self._threshold, self._is_expected = threshold, is_expected
        self._workloads, self._is_selected = workloads, is_selected
        self._always_together = always_together
        self._refilled: list[str] = []
        self._cases = self._selected([w for w in workloads if w.step != "together"])
        self.sources: list[dict[str, str]] = [{}, {}]
        self.sought: list[list[str]] = [[], []]
        self._sweeps = 0
        self.notes: list[str] = []
        self.expected_failures: list[tuple[Contestant, str]] = []

    def run(self, budget: float | None, say: Callable[[str], None]) -> None:
        """Raises CandidateError or InputError. The budget starts once both sides are loaded."""
        try:
            self._run(budget, say)
        finally:
            self._generations.stop()
            absent = [c.workload.op for c in self._cases if c.settled.get("verdict") == "absent"]
            if absent:
                self.notes.append(f"Neither side has provided {', '.join(dict.fromkeys(absent))}")
            if self._generations.is_saving_memory:
                self.notes.append(
                    "Memory ran out, so the gate kept one pair of processes at a time"
                )

    @property
    def has_results(self) -> bool:
        return any(case.settled or case.evidence for case in self._reported())

    def _selected(self, workloads: list[Workload]) -> list[_Case]:
        selected = [w for w in workloads if self._is_selected(w.id)]
        return [_Case(w, Evidence(self._threshold), HeapLuck(self._threshold)) for w in selected]

    def _is_needed(self, workload: Workload, sides: Sequence[Description]) -> bool:
        """Where `together` is just forward plus backward, it would only widen every interval."""
        if workload.step != "together" or self._always_together:
            return True
        differs = any(side.has_training_forward(workload.op) for side in sides)
        return differs and self._is_selected(replace(workload, step="backward").id)

    def _run(self, budget: float | None, say: Callable[[str], None]) -> None:
        generation = self._generations.next(0)
        sides = [side.start() for side in generation.sides]
        for side, name in zip(sides, ("BASE", "HEAD"), strict=True):
            self.notes += [f"{name} ran {side.circumstances}", *side.warnings(name)]
        self._refilled = [name for side in sides for name in side.overwrites]
        workloads = with_stand_ins(self._workloads, generation.sides, self.notes.append)
        self._cases = self._selected([w for w in workloads if self._is_needed(w, sides)])
        routes = [side.routes for side in sides]
        selected = [case.workload for case in self._cases]
        require_memory_for(w for w in selected if any(map(w.is_offered, routes)))
        shapes = {(workload.shape, workload.dtype) for workload in selected}
        budget = budget or _SECONDS_FOR_EACH_SHAPE * len(shapes)
        self._sample(generation, budget, say)

    def _sample(self, generation: Generation, budget: float, say: Callable[[str], None]) -> None:
        end = time.monotonic() + budget
        cases, said = self._open_cases(budget), None
        owed = LEAST_GENERATIONS  # So many sweeps are completed, however long they take.
        while cases:
            begun = time.monotonic()
            self._sweep(cases, generation, budget, math.inf if owed > 0 else end)
            took, left = time.monotonic() - begun, end - time.monotonic()
            anew = LEAST_GENERATIONS * took < left and self._give_room()
            owed = LEAST_GENERATIONS if anew else owed - 1
            cases = self._open_cases(left)
            if cases and len(cases) != said:
                said = len(cases)
                say(f"{said} of {len(self._reported())} cases are undecided")
            cases = cases or self._cases_for_spare(left - (1 - _SPARE_SHARE) * budget)
            fresh = self._need_new_processes(cases, left)
            if owed <= 0 and left < 0:
                cases, owed, fresh = self._cases_for_overtime(), 1, True
            if cases:
                other = any(case.evidence.needs_another_generation for case in cases)
                generation = self._generations.next(left, other, fresh, len(self._reported()))

    def _sweep(self, cases: list[_Case], generation: Generation, budget: float, end: float) -> None:
        for case in cases:
            if time.monotonic() > end:
                break
            seconds = min(_VISIT_SECONDS, budget / 4 / len(cases))
            while not self._visit(case, generation, seconds):
                if not self._renew(case, generation.sides):
                    self._settle(case, generation.sides)
                    break
        self._sweeps += 1
        # The second generation can load what the other side has built in the first.
        if self._sweeps <= 2 or not all(self.sources):
            self._read_sources(generation.sides)
        Evidence.estimate([c.evidence for c in self._cases if c.evidence and not c.settled])

    def _read_sources(self, sides: Sequence[Contestant]) -> None:
        for known, sought, side in zip(self.sources, self.sought, sides, strict=True):
            found = side.sources()
            known |= found.get("files", {})
            sought += found.get("sought", [])

    def rows(self) -> list[dict[str, Any]]:
        rows = []
        for case in self._reported():
            measured = {} if case.settled else case.evidence.as_row()
            message = "; ".join(filter(None, [measured.get("message"), case.label]))
            row = case.workload.identity() | {
                "verdict": "undecided",
                **measured,
                "message": message,
            }
            rows.append(row | case.settled)
        return rows

    def _reported(self) -> list[_Case]:
        return [case for case in self._cases if case.settled.get("verdict") != "absent"]

    def _open_cases(self, seconds_left: float) -> list[_Case]:
        """Stretches are slow, so they wait until every median is decided."""
        cases = [case for case in self._cases if not case.settled]
        if seconds_left < self._generations.seconds_to_start:
            cases = [case for case in cases if not case.evidence.is_provisional]
        return [case for case in cases if case.evidence.needs_rounds] or [
            case for case in cases if case.evidence.needs_stretches
        ]

    def _need_new_processes(self, cases: list[_Case], seconds_left: float) -> bool:
        start = self._generations.seconds_to_start
        if cases and 2 * start < seconds_left:
            needed = [case.evidence.generations_against_luck for case in cases]
            # A case that no affordable number could decide must not take the others' time.
            most = self._generations.started + seconds_left / max(start, 1e-3)
            if all(needed) or 2 * sum(0 < count < most for count in needed) >= len(cases):
                return True
        return any(case.evidence.is_provisional for case in cases)

    def _cases_for_spare(self, seconds: float) -> list[_Case]:
        """Those with few stretches, if a visit to each fits into that time."""
        cases = [c for c in self._cases if not c.settled and c.evidence.lacks_stretches]
        cost = sum(2 * STRETCHES_IN_VISIT * case.evidence.stretch_seconds for case in cases)
        return cases if cost < seconds else []

    def _cases_for_overtime(self) -> list[_Case]:
        """Those that may be a clear regression, but for the few processes that it rests on."""
        if self._generations.started >= GENERATIONS_FOR_REGRESSION:
            return []
        return [case for case in self._cases if not case.settled and case.evidence.is_held_back]

    def _give_room(self) -> bool:
        """Starts over with the cases that the heap's luck rules; tells whether there are any."""
        cases = [c for c in self._cases if c.evidence.is_undecided_by_median and not c.settled]
        lucky = [case for case in cases if case.heap_luck.is_shown and not case.has_room]
        for case in lucky:
            case.has_room, case.evidence = True, Evidence(self._threshold)
            case.long_rounds = ([], [])
            self.notes.append(
                f"{case.workload.id} is timed with freed memory kept in the heap, "
                "since its page faults came and went by luck"
            )
        return bool(lucky)

    def _visit(self, case: _Case, generation: Generation, seconds: float) -> bool:
        """Adds to the evidence, if both sides give a time that counts; tells whether they did."""
        sides = generation.sides
        # A thread stays on its core for long, and of shared cores one can be a fifth slower.
        core = random.randrange(_machine.cores())
        for side in random.sample(sides, len(sides)):
            side.core, side.refilled = core, self._refilled
            side.prepare(case.workload)
            if case.has_room:
                side.make_room(room_for(case.workload.input_bytes))
        if not self._both_count(case, sides):
            return False
        in_rounds = case.evidence.needs_rounds
        if in_rounds:
            base, head = self._rounds(case, sides, time.monotonic() + seconds)
        else:
            length = case.evidence.stretch_seconds
            base, head = interleave(sides, length, lambda done: done < STRETCHES_IN_VISIT)
        faults = [side.faults_per_call() for side in sides] if in_rounds and self._is_on_cpu else []
        for side, name in zip(sides, ("BASE", "HEAD"), strict=True):
            if not case.evidence:
                side.check_again(case.workload)
                note_caveat(name, side.verdict, case.workload, self.notes)
            side.release()
        if not self._both_count(case, sides):
            return False
        add = case.evidence.add_rounds if in_rounds else case.evidence.add_stretches
        add(generation.number, base, head)
        if faults:
            faster_call = min(statistics.median(chain(*rounds)) for rounds in (base, head))
            case.heap_luck.add_visit(faults[0], faults[1], faster_call)
        return True

    def _rounds(self, case: _Case, sides: Sequence[Contestant], end: float) -> list[Rounds]:
        """Each side's rounds of one visit. Long ones come first, and set the length of the rest."""

        def go_on(done: int, least: int, until: float) -> bool:
            return all(side.can_run for side in sides) and (
                done < least or time.monotonic() < until
            )

        count = 1 if case.evidence else _LEAST_ROUNDS
        long = interleave(sides, _round_length.LONG_SECONDS, lambda done: go_on(done, count, 0))
        if not all(side.can_run for side in sides):
            return long
        for known, new in zip(case.long_rounds, long, strict=True):
            known.extend(_round_length.without_first(new))
        seconds = _round_length.shortest_fair(case.long_rounds, self._threshold)
        rest = interleave(sides, seconds, lambda done: go_on(count + done, _LEAST_ROUNDS, end))
        return [first + later for first, later in zip(long, rest, strict=True)]

    def _standings(self, case: _Case, sides: Sequence[Contestant]) -> tuple[Standing, Standing]:
        """Also records the expected failures among them."""
        base, head = (
            Standing(side.verdict, side.can_run, self._is_expected(side, case.workload))
            for side in sides
        )
        for side, standing, name in zip(sides, (base, head), ("BASE", "HEAD"), strict=True):
            if standing.is_excused:
                self._note_expected(side, case.workload)
                case.label = f"{name} is wrong, as expected: {side.verdict.message}"
        return base, head

    def _note_expected(self, side: Contestant, workload: Workload) -> None:
        self.expected_failures += [(side, i) for i in workload.ids_to_blame(side.verdict.culprits)]

    def _both_count(self, case: _Case, sides: Sequence[Contestant]) -> bool:
        return all(standing.counts for standing in self._standings(case, sides))

    def _renew(self, case: _Case, sides: Sequence[Contestant]) -> bool:
        """Makes way for fresh processes, once a case, if the machine may have caused a failure."""
        base, head = self._standings(case, sides)
        is_short = hangs_on_memory(base, head)
        # A new case passes unmeasured, so one death of BASE is not enough for that.
        is_new = head.counts and base.verdict.died and not (case.evidence or base.is_excused)
        if case.was_renewed or not (is_short or is_new):
            return False
        case.was_renewed = True
        name, failed = ("HEAD", head) if head.verdict.lacks_memory else ("BASE", base)
        cause = failed.verdict.cause
        self.notes.append(f"Warning: {case.workload.id} was tried again. {name}: {cause}")
        self._read_sources(sides)
        if is_short:
            self._generations.save_memory()
        for side in sides:
            side.process.stop()
        return True

    def _settle(self, case: _Case, sides: Sequence[Contestant]) -> None:
        """Gives the verdict, where one side has no time that counts."""
        base, head = self._standings(case, sides)
        if hangs_on_memory(base, head):
            self._read_sources(sides)
            self._generations.save_memory()
            try_each_alone(sides, case.workload)
            base, head = self._standings(case, sides)
            if why := shortage(base, head):
                measured = case.evidence.as_row()
                stands = measured.get("verdict") == "regression"
                case.settled = measured if stands else {"verdict": "undecided", "message": why}
                self.notes.append(f"{case.workload.id} was given up: {why}")
                return
        if head.counts and (case.evidence or case.has_room):
            return  # BASE has failed late. What it measured before still stands.
        verdict, message = judge_untimed(base, head)
        case.settled = {"verdict": verdict, "message": message}
        if verdict == "expected failure":
            self._note_expected(sides[1], case.workload)
