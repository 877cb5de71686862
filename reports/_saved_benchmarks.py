"""Compares two JSON files that pytest-benchmark saved."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from normcheck.reports._gate_statistics import BY_MEAN, interval_of_saved, interval_of_saved_means
from normcheck.reports._record import RecordError


@dataclass(frozen=True)
class Saved:
    hardware: str
    statistics: dict[str, dict[str, float]]
    details: dict[str, dict[str, Any]]

    @classmethod
    def read(cls, path: Path) -> "Saved":
        try:
            data = json.loads(path.read_bytes())
            details = {b["fullname"]: b.get("extra_info") or {} for b in data["benchmarks"]}
            statistics = {
                b["fullname"]: {key: float(b["stats"][key]) for key in ("median", "iqr", "rounds")}
                | _mean_in(b["stats"])
                for b in data["benchmarks"]
            }
            for name, s in statistics.items():
                if not (
                    s["median"] > 0 and s["rounds"] >= 1 and 0 <= s["iqr"] + s["median"] < math.inf
                ):
                    raise ValueError(f"{name} has no usable time")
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
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise RecordError(
                f"{path} is not a file that pytest-benchmark saved ({error!r})"
            ) from None
        return cls("; ".join(map(str, filter(None, names))), statistics, details)

    @property
    def has_one_candidate(self) -> bool:
        candidates = {str(each.get("candidate", "")) for each in self.details.values()}
        return len(candidates) == 1 and all("case" in each for each in self.details.values())


def _mean_in(stats: dict[str, Any]) -> dict[str, float]:
    """Only a warning needs it, so a file can do without."""
    found = {key: stats.get(key) for key in ("mean", "stddev")}
    usable = {k: v for k, v in found.items() if isinstance(v, float | int) and 0 <= v < math.inf}
    return usable if usable == found and usable["mean"] else {}


def compare(base: Saved, head: Saved, threshold: float) -> tuple[list[dict[str, Any]], list[str]]:
    """The gate's rows and notes."""
    # Files of one candidate each are matched by case, so that two candidates can be compared.
    by_case = base.has_one_candidate and head.has_one_candidate
    old, new = (
        {str(saved.details[name]["case"]) if by_case else name: name for name in saved.statistics}
        for saved in (base, head)
    )
    shared = old.keys() & new.keys()
    if not shared:
        raise RecordError("the two files have no benchmark in common, so nothing was compared")
    rows, warnings = [], []
    for case in {**old, **new}:
        row: dict[str, Any] = {"case": case, "message": ""}
        if case in shared:
            before, after = base.statistics[old[case]], head.statistics[new[case]]
            row |= interval_of_saved(before, after, len(shared)).as_row(threshold)
            row |= {"base_seconds": before["median"], "head_seconds": after["median"]}
            if row["verdict"] != "regression" and "mean" in before and "mean" in after:
                # No verdict: between runs that were not interleaved, a mean moves too easily.
                means = interval_of_saved_means(before, after, len(shared))
                if means.verdict(threshold) == "regression":
                    warnings.append(
                        f"Warning: {BY_MEAN}, HEAD/BASE is {means.ratio:.3f} for {case}. Some of "
                        "HEAD's calls stall, or its run was disturbed; the live gate can tell which"
                    )
            if head.details[new[case]].get("status") == "expected failure":
                row["message"] = "HEAD is wrong, as expected"
        elif case in old:
            row |= {"verdict": "missing", "message": "HEAD has no time for it"}
        else:
            row |= {"verdict": "new", "message": "BASE has no time for it"}
        rows.append(row)
    notes = [
        "The two runs were not interleaved, so a machine whose speed changed between them "
        "shows as a change in the code"
    ]
    if base.hardware != head.hardware:
        notes.insert(
            0, f"Warning: the hardware differs. BASE: {base.hardware}. HEAD: {head.hardware}"
        )
    return rows, notes + warnings
