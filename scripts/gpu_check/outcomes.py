"""What each step's output means, and the table that sums it up."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

FINISHED = "gpu-check: the step reached its end"
DECLINED = "gpu-check: the step cannot run here: "

PASSED, FAILED, NOT_RUN, GOAL_MISSED = "passed", "FAILED", "not run", "goal missed"
EMULATED = "emulated"

_SHARE_OF_COPY = {"forward": 0.9, "backward": 0.8}


@dataclass(frozen=True)
class Finished:
    """A child process. `code` is None if it was stopped at its time limit."""

    code: int | None
    output: str


@dataclass(frozen=True)
class Outcome:
    status: str
    detail: str = ""


def of_command(done: Finished, proof: str = "") -> Outcome:
    """`proof` is a text that a command prints only if it did all its work."""
    lines = done.output.strip().splitlines() or ["no output"]
    if done.code is None:
        return Outcome(FAILED, "stopped at its time limit")
    if done.code == 0 and lines[-1].startswith(DECLINED):
        return Outcome(NOT_RUN, lines[-1].removeprefix(DECLINED))
    if done.code or proof not in done.output:
        return Outcome(FAILED, f"exit code {done.code}: {lines[-1]}")
    return Outcome(PASSED)


def of_sanitizer(done: Finished) -> Outcome:
    refusal = re.search(
        r"^=+ Error: ((Device not supported|Failed to initialize).*)", done.output, re.MULTILINE
    )
    if refusal:
        return Outcome(NOT_RUN, refusal[1].strip())
    summary = re.search(r"^=+ (\w+ SUMMARY: (\d+) .*)", done.output, re.MULTILINE)
    if summary and int(summary[2]):
        return Outcome(FAILED, summary[1])
    if (outcome := of_command(done, FINISHED)).status != PASSED:
        return outcome
    return Outcome(PASSED, summary[1]) if summary else Outcome(FAILED, "it printed no summary")


def of_speed(rows: Sequence[Mapping[str, str]], direction: str) -> Outcome:
    """Holds the slowest shape to the goal."""
    rows = [row for row in rows if row["op"].endswith("_grad") == (direction == "backward")]
    if not rows:
        return Outcome(FAILED, "nothing was timed")
    if any(row["device"] == EMULATED for row in rows):
        return Outcome(NOT_RUN, f"{len(rows)} emulated timings say nothing of a GPU")
    of_copy, of_torch = (
        [float(row["normcheck_gb_per_s"]) / float(row[f"{rival}_gb_per_s"]) for row in rows]
        for rival in ("copy", "torch")
    )
    goal, worst = _SHARE_OF_COPY[direction], rows[of_copy.index(min(of_copy))]
    return Outcome(
        PASSED if min(of_copy) >= goal and min(of_torch) > 1 else GOAL_MISSED,
        f"{min(of_copy):.1%} to {max(of_copy):.1%} of a copy (goal {goal:.0%}; least at "
        f"{worst['op']} {worst['dtype']} {worst['width']}), "
        f"{min(of_torch):.2f} to {max(of_torch):.2f} times PyTorch's speed",
    )


def table(outcomes: Mapping[str, Outcome]) -> str:
    lines = (f"{step:<16}{o.status:<13}{o.detail}".rstrip() for step, o in outcomes.items())
    return "\n".join(lines)


def exit_code(outcomes: Mapping[str, Outcome]) -> int:
    statuses = {outcome.status for outcome in outcomes.values()}
    return 1 if FAILED in statuses else 0 if statuses == {PASSED} else 3
