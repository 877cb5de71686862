"""What a candidate's verdict leaves unsaid: how it ran, and what was not checked."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from normcheck.reports._document import counted
from normcheck.reports._names import CLAIMED_GRADIENTS


def passes_with_values(rows: pd.DataFrame) -> bool:
    """A refusal of bad input, or an empty result, proves nothing of the arithmetic."""
    has_values = (rows["rows"] != 0) & (rows["width"] != 0) & (rows["check"] != "short-parameters")
    return bool((has_values & (rows["status"] == "passed")).any())


def notes(name: str, description: dict[str, Any], rows: pd.DataFrame, verdict: str) -> list[str]:
    found = [*_on_candidate(name, description), *_on_gaps(name, rows, verdict)]
    found += _on_caveats(name, rows)
    versions = [f"{p} {version}" for p, version in description.get("versions", {}).items()]
    if device := description.get("device_name"):
        versions.append(device)
    return found + [f"{name} ran with {', '.join(versions)}"] * bool(versions)


def _on_candidate(name: str, description: dict[str, Any]) -> Iterator[str]:
    if description.get("emulated"):
        yield f"{name} ran in an emulator on the CPU, not on a GPU"
    if description.get("has_views") is False:
        yield f"{name} has no layout checks, since {description['framework']} has no strided views"
    if overwrites := description.get("overwrites"):
        yield f"{name} declares that it overwrites {', '.join(overwrites)}"


def _on_gaps(name: str, rows: pd.DataFrame, verdict: str) -> Iterator[str]:
    if missing := list(rows[rows["status"] == "not provided"]["op"]):
        yield f"{name} has not provided {', '.join(missing)}"
    for message, cases in rows[rows["status"] == "not run"].groupby("message")["case"]:
        yield f"Not run for {name}: {_such_as(message, cases)}"
    if verdict == "nothing judged":
        declined = (rows["status"] == "declined").any()
        why = (
            "it declines every case that has values"
            if declined
            else "no case was selected or judged"
        )
        yield f"Nothing ran for {name}: {why}"
        return
    yield from (f"{name} declines {what}" for what in _declined_checks(rows))
    if verdict.startswith("conforms") and not passes_with_values(rows):
        yield f"Warning: {name} has passed no case that has values"


def _on_caveats(name: str, rows: pd.DataFrame) -> Iterator[str]:
    own = rows[
        rows["check"].isin(["inputs", "replay"]) & rows["status"].isin(["passed", "not judged"])
    ]
    for message, cases in own[own["message"] != ""].groupby("message")["case"]:
        yield f"{name}: {_such_as(message, cases)}"
    if (rows["symptom"] == CLAIMED_GRADIENTS).any():
        yield (
            f"{name} raises on inputs that need a gradient, or keeps their graph. So they only "
            "claimed to need a gradient, which can miss a forward path for training"
        )
    if len(drifts := rows[rows["symptom"] == "drift"]):
        first = drifts.iloc[0]
        yield (
            f"{name} drifts on large inputs, within level standard "
            f"({counted(len(drifts), 'case')}). In {first['case']}, {first['message']}"
        )


def _such_as(message: object, cases: "pd.Series[Any]") -> str:
    return f"{message} ({counted(len(cases), 'case')}, such as {cases.iloc[0]})"


def _declined_checks(rows: pd.DataFrame) -> list[str]:
    """The checks of which an op takes no case. The verdict says nothing of their faults."""
    ops: dict[str, list[str]] = {}
    for op, own in rows.groupby("op"):
        is_declined = (own["status"] == "declined").groupby(own["check"]).all()
        if checks := ", ".join(is_declined[is_declined].index):
            ops.setdefault("all of this run" if is_declined.all() else checks, []).append(str(op))
    return [f"whole checks of {', '.join(names)}: {checks}" for checks, names in ops.items()]
