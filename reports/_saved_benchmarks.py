"""Compares two JSON files that pytest-benchmark saved."""

import json
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from normcheck.reports._gate_statistics import BY_MEAN
from normcheck.reports._record import RecordError
from normcheck.reports._saved_statistics import QUARTILE, Comparison, Run


@dataclass(frozen=True)
class Saved:
    hardware: str
    runs: dict[str, Run]
    details: dict[str, dict[str, Any]]

    @classmethod
    def read(cls, path: Path) -> "Saved":
        try:
            data = json.loads(path.read_bytes())
            details = {b["fullname"]: b.get("extra_info") or {} for b in data["benchmarks"]}
            runs = {
                b["fullname"]: _run(b["fullname"], b["stats"], details[b["fullname"]])
                for b in data["benchmarks"]
            }
            machine = data.get("machine_info", {})
            cpu = machine.get("cpu", {})
            names = [
                cpu.get("brand_raw"),
                machine.get("machine"),
                cpu.get("count") and f"{cpu['count']} CPUs",
            ]
            names += sorted({str(each.get("hardware", "")) for each in details.values()})
        except OSError as error:
            raise RecordError(f"cannot read {path}: {error.strerror}") from None
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
            raise RecordError(
                f"{path} is not a file that pytest-benchmark saved ({error!r})"
            ) from None
        return cls("; ".join(map(str, filter(None, names))), runs, details)

    @property
    def has_one_candidate(self) -> bool:
        candidates = {str(each.get("candidate", "")) for each in self.details.values()}
        return len(candidates) == 1 and all("case" in each for each in self.details.values())


def _run(name: str, stats: dict[str, Any], details: dict[str, Any]) -> Run:
    median, spread, calls = (float(stats[key]) for key in ("median", "iqr", "rounds"))
    if not (0 < median < math.inf and 0 <= spread + median < math.inf and 1 <= calls < math.inf):
        raise ValueError(f"{name} has no usable time")
    if not {"candidate", "case", "copy_gb_per_s"} <= details.keys():
        details = {}  # A user's own `extra_info` can mean something else by the same names.
    drift = _amount(details.get("drift"))
    return Run(
        median,
        calls,
        # Where it was not measured, all the spread of the calls may be drift.
        max(0, spread) / median / (2 * QUARTILE) if drift is None else drift,
        mean=_amount(stats.get("mean")),
        deviation=_amount(stats.get("stddev")),
        copy_speed=_amount(details.get("copy_gb_per_s")),
        copy_drift=_amount(details.get("copy_drift")),
        page_faults=_amount(details.get("page_faults")),
    )


def _amount(value: Any) -> float | None:
    """For the figures that a file can do without."""
    is_usable = type(value) in (float, int) and 0 <= value <= sys.float_info.max
    return float(value) if is_usable else None


def compare(base: Saved, head: Saved, threshold: float) -> tuple[list[dict[str, Any]], list[str]]:
    """The gate's rows and notes."""
    # Files of one candidate each are matched by case, so that two candidates can be compared.
    by_case = base.has_one_candidate and head.has_one_candidate
    old, new = (
        {str(saved.details[name]["case"]) if by_case else name: name for name in saved.runs}
        for saved in (base, head)
    )
    pairs = {case: (base.runs[old[case]], head.runs[new[case]]) for case in old if case in new}
    if not pairs:
        raise RecordError("the two files have no benchmark in common, so nothing was compared")
    comparison = Comparison(list(pairs.values()), threshold)
    rows = []
    remarks: list[str] = []
    for case in {**old, **new}:
        row: dict[str, Any] = {"case": case, "message": ""}
        if case in pairs:
            before, after = pairs[case]
            row |= comparison.of_medians(before, after).as_row(threshold)
            row |= {"base_seconds": before.median, "head_seconds": after.median}
            if row["verdict"] != "regression":
                remarks += _on_case(case, comparison, before, after, threshold)
            for side, own in (("BASE", base.details[old[case]]), ("HEAD", head.details[new[case]])):
                if own.get("status") == "expected failure":
                    row["message"] = f"{side} is wrong, as expected"
        elif case in old:
            row |= {"verdict": "missing", "message": "HEAD has no time for it"}
        else:
            row |= {"verdict": "new", "message": "BASE has no time for it"}
        rows.append(row)
    verdicts = {row["verdict"] for row in rows}
    return rows, [*_on_files(base, head, comparison, verdicts), *remarks]


def _on_case(
    case: str, comparison: Comparison, base: Run, head: Run, threshold: float
) -> Iterator[str]:
    # No verdict: between runs that were not interleaved, a mean moves too easily.
    means = comparison.of_means(base, head)
    if means and means.verdict(threshold) == "regression":
        yield (
            f"Warning: {BY_MEAN}, HEAD/BASE is {means.ratio:.3f} for {case}. Some of "
            "HEAD's calls stall, or its run was disturbed; the live gate can tell which"
        )
    if comparison.hangs_on_page_faults(base, head):
        yield (
            f"{case} is undecided because of page faults: {base.page_faults:.0f} a call in BASE "
            f"and {head.page_faults:.0f} in HEAD. The code or the heap's luck can cause that"
        )


def _on_files(
    base: Saved, head: Saved, comparison: Comparison, verdicts: set[str]
) -> Iterator[str]:
    for side, saved in (("BASE", base), ("HEAD", head)):
        if any(each.get("emulated") is True for each in saved.details.values()):
            yield f"Warning: {side} ran in an emulator, so its times say nothing of a GPU"
    if base.hardware != head.hardware:
        yield f"Warning: the hardware differs. BASE: {base.hardware}. HEAD: {head.hardware}"
    if (change := comparison.usual_copy_change) is None:
        yield (
            f"{'Warning: the' if 'regression' in verdicts else 'The'} two runs were not "
            "interleaved, so a change in the machine's speed shows as a change in the code"
        )
        return
    yield (
        "The two runs were not interleaved. A plain copy's speed differs between them by "
        f"{math.expm1(min(change, 100)):.1%} in the median case"
    )
    if "undecided" in verdicts:
        yield "To settle what is undecided, give the gate the two candidates instead"
