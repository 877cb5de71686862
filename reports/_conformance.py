"""The record of a conformance run, its verdict, and its part of the report."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from normcheck.reports import _conformance_notes, _exports, _plots
from normcheck.reports._document import Figure, Finding, Section, Table, counted
from normcheck.reports._names import LACKS_MEMORY
from normcheck.reports._patterns import shared_traits
from normcheck.reports._record import Record

_STATUSES = ("passed", "failed", "expected failure", "declined", "not judged", "not run", "error")


@dataclass(frozen=True, kw_only=True)
class Run(Record):
    FILE = "run.json"
    TABLE_FILE = "results.csv"
    COLUMNS = (
        *("candidate", "op", "check", "dtype", "shape", "status", "error_over_bound", "message"),
        *("case", "symptom", "cause", "smallest", "smallest_size", "replay", "seconds"),
        *("rank", "rows", "width", "layout", "finite", "offset", "param_dtype", "scale", "center"),
        *("epsilon", "reduction", "abs"),
    )

    level: str
    profile: str
    seed: int
    candidates: dict[str, dict[str, Any]]

    @property
    def exit_code(self) -> int:
        verdicts = [self._verdict(name) for name in self.candidates]
        if "nothing judged" in verdicts:
            return 2
        return 1 if "fails" in verdicts else 2 if "incomplete" in verdicts else 0

    def section(self) -> Section:
        verdicts = {name: self._verdict(name) for name in self.candidates}
        headline = "; ".join(
            f"{self._label(name)}: {verdict}" for name, verdict in verdicts.items()
        )
        judged = self.table[
            self.table["error_over_bound"].notna() | (self.table["status"] == "failed")
        ]
        sweep = judged[judged["check"] == "offsets"]
        sizes = judged[judged["check"] == "values"]
        scope = ", on one saved case" * (self.profile == "replay")
        return Section(
            title="Conformance",
            verdict=f"{headline}, at level {self.level}{scope}",
            exit_code=self.exit_code,
            context=f"profile {self.profile}, seed {self.seed}; {self.context}",
            tables=[
                Table("", self._counts(verdicts)),
                Table("Checks", self._matrix(), detail=True),
                Table("Not passed, and not failed", self._left_out(), detail=True),
            ],
            notes=self._notes(verdicts),
            findings=self._findings(),
            figures=[
                Figure(f"Error over bound against {column}", partial(_plots.errors, rows, column))
                for column, rows in (("offset", sweep), ("width", sizes))
                if len(rows)
            ],
        )

    def other_files(self) -> dict[str, str]:
        rows = [
            row | {"status": "error"} if row.get("symptom") == LACKS_MEMORY else row
            for row in self.rows
        ]
        return {"junit.xml": _exports.junit(rows, list(self.candidates), self.problem)}

    def _of(self, candidate: str) -> pd.DataFrame:
        return self.table[self.table["candidate"] == candidate]

    def _label(self, candidate: str) -> str:
        return candidate + " (emulated)" * bool(self.candidates[candidate].get("emulated"))

    def _verdict(self, candidate: str) -> str:
        rows = self._of(candidate)
        statuses = set(rows["status"])
        if "failed" in statuses:
            return "fails"
        if self.problem or "error" in statuses or (rows["symptom"] == LACKS_MEMORY).any():
            return "incomplete"
        if "expected failure" in statuses:
            return "conforms but for expected failures"
        if "declined" in statuses and not _conformance_notes.passes_with_values(rows):
            return "nothing judged"
        return "conforms" if "passed" in statuses else "nothing judged"

    def _counts(self, verdicts: dict[str, str]) -> pd.DataFrame:
        lines = []
        for name, verdict in verdicts.items():
            rows = self._of(name)
            counts = {status: int((rows["status"] == status).sum()) for status in _STATUSES}
            worst = rows["error_over_bound"].dropna().max()
            worst_text = "" if pd.isna(worst) else f"{worst:.3g}"
            lines.append(
                {
                    "candidate": self._label(name),
                    "verdict": verdict,
                    **counts,
                    "worst error/bound": worst_text,
                }
            )
        frame = pd.DataFrame(lines)
        return frame.drop(columns=[s for s in _STATUSES[2:] if not frame[s].any()])

    def _matrix(self) -> pd.DataFrame:
        def cell(statuses: "pd.Series[str]") -> str:
            counts = statuses.value_counts()
            order = ("failed", "error", "expected failure", "passed", *_STATUSES[3:6])
            return ", ".join(f"{counts[status]} {status}" for status in order if status in counts)

        rows = self.table[self.table["status"] != "not provided"]
        cells = rows.groupby(["check", "candidate"])["status"].agg(cell)
        return (
            cells.unstack(fill_value="").rename(columns=self._label).reset_index()
            if len(cells)
            else rows
        )

    def _left_out(self) -> pd.DataFrame:
        rows = self.table[self.table["status"].isin(_STATUSES[2:6])]
        reasons = rows["message"].where(rows["status"] != "expected failure", rows["symptom"])
        groups = rows.assign(reason=reasons).groupby(["candidate", "status", "reason"])["case"]
        return groups.agg(cases="size", example="first").reset_index()

    def _notes(self, verdicts: dict[str, str]) -> list[str]:
        notes = [f"The run is incomplete: {self.problem}"] if self.problem else []
        for name, description in self.candidates.items():
            notes += _conformance_notes.notes(name, description, self._of(name), verdicts[name])
        return notes + self.notes

    def _findings(self) -> list[Finding]:
        findings = []
        bad = self.table[self.table["status"].isin(["failed", "error"])]
        for key, group in bad.groupby(["candidate", "op", "status", "symptom"]):
            name, op, status, symptom = map(str, key)
            rows = self._of(name)
            passed = rows[(rows["op"] == op) & (rows["status"] == "passed")]
            explained = group[group["replay"].notna()].sort_values("smallest_size")
            example = (explained if len(explained) else group).iloc[0]
            facts = [("for example", example["case"])]
            if status == "failed" and op != "api" and self.profile != "replay":
                passed = passed[passed["check"] != "short-parameters"]
                facts.append(("shared", ", ".join(shared_traits(group, passed))))
                facts.append(("likely cause", _likely_cause(explained)))
            if pd.notna(example["smallest"]):
                listings = [("smallest failing input", example["smallest"])]
            else:
                listings = [("failure", example["message"])]
            if pd.notna(example["replay"]):
                listings.append(("replay", example["replay"]))
            what = "an error in normcheck itself" if status == "error" else symptom
            heading = f"{name}: {op}: {what}, in {counted(len(group), 'case')}"
            findings.append(Finding(heading, [fact for fact in facts if fact[1]], listings))
        return findings


def _likely_cause(explained: pd.DataFrame) -> str:
    """The first row is the example. Another can have the same symptom from another fault."""
    for position, (case, cause) in enumerate(
        zip(explained["case"], explained["cause"], strict=True)
    ):
        if cause and pd.notna(cause):
            return f"in {case}, {cause}" if position else str(cause)
    return ""
