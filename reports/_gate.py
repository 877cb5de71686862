"""The record of a gate, its verdict, and its part of the report."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from normcheck.reports import _plots
from normcheck.reports._document import Figure, Finding, Section, Table, counted, duration
from normcheck.reports._gate_statistics import BY_MEAN, MAY_STALL
from normcheck.reports._record import Record

_FAILING = ("regression", "wrong", "missing")
_MOST_FILES_NAMED = 4


@dataclass(frozen=True, kw_only=True)
class GateResult(Record):
    FILE = "gate.json"
    TABLE_FILE = "gate.csv"
    COLUMNS = (
        *("case", "op", "step", "dtype", "shape", "verdict", "ratio", "low", "high"),
        *("base_seconds", "head_seconds", "samples", "message"),
    )

    base: str
    head: str
    threshold: float
    sources: list[dict[str, str]]
    """For BASE and HEAD, the files loaded, with a digest of each. The candidate's own is first."""

    @property
    def exit_code(self) -> int:
        verdicts = set(self.table["verdict"])
        if verdicts.intersection(_FAILING):
            return 1
        if self.problem or not verdicts & {"fine", "undecided", "new"}:
            return 2
        return 3 if "undecided" in verdicts else 0

    def section(self) -> Section:
        table = self.table
        counts = ", ".join(
            f"{count} {verdict}" for verdict, count in table["verdict"].value_counts().items()
        )
        slower = (table["verdict"] == "regression").any()
        outcome = (
            "passes",
            "regression" if slower else "fails",
            "incomplete" if self.problem else "nothing compared",
            "undecided",
        )[self.exit_code]
        timed = table[table["ratio"].notna()]
        files = [
            {"side": side, "file": path, "digest": digest}
            for side, loaded in zip(("BASE", "HEAD"), self.sources, strict=False)
            for path, digest in loaded.items()
        ]
        draw = partial(_plots.intervals, timed, self.threshold)
        # Saved files do not say which device they ran on; their hardware does.
        is_saved = self.head.lower().endswith(".json")
        context = self.context.removeprefix(f"{self.device}; " * is_saved)
        return Section(
            title="Gate",
            verdict=f"{outcome} at a threshold of {self.threshold:g}% ({counts or 'no cases'})",
            exit_code=self.exit_code,
            context=f"BASE {self.base}; HEAD {self.head}; {context}",
            tables=[
                Table("", self._cases()),
                Table("Files loaded", pd.DataFrame(files), detail=True, folded=True),
            ],
            notes=[f"The gate is incomplete: {self.problem}"] * bool(self.problem)
            + ["Warning: no case was timed on both sides"] * bool(len(table) and timed.empty)
            + [
                f"Warning: {row['case']} may stall. {row['message']}"
                for _, row in timed.iterrows()
                if str(row["message"]).startswith(MAY_STALL)
            ]
            + self._on_new_cases()
            + self._on_sources()
            + self.notes,
            findings=[
                Finding(f"{row['case']}: {row['verdict']}", [], [("reason", row["message"])])
                for _, row in table.iterrows()
                if row["verdict"] in ("wrong", "missing") or _is_by_mean(row)
            ],
            figures=[Figure("HEAD's time over BASE's, with its interval", draw)] * bool(len(timed)),
        )

    def _cases(self) -> pd.DataFrame:
        def line(row: "pd.Series[float]") -> dict[str, object]:
            timed = pd.notna(row["ratio"])
            remarks = [BY_MEAN] * _is_by_mean(row)
            # The message of a row without times can be the candidate's own.
            if timed and "as expected" in str(row["message"]):
                remarks.append("with an expected failure")
            return {
                "case": row["case"],
                "BASE": duration(row["base_seconds"]),
                "HEAD": duration(row["head_seconds"]),
                "HEAD/BASE": f"{row['ratio']:.3f}" if timed else "",
                "interval": f"{row['low']:.3f} to {row['high']:.3f}" if timed else "",
                "verdict": ", ".join([str(row["verdict"]), *remarks]),
            }

        return pd.DataFrame([line(row) for _, row in self.table.iterrows()])

    def _on_new_cases(self) -> list[str]:
        """They pass unmeasured, also if BASE fails only for a file that its revision lacks."""
        new, notes = self.table[self.table["verdict"] == "new"], []
        for status, rows in new.groupby(new["message"].map(lambda text: str(text).split(".")[0])):
            case, why = rows["case"].iloc[0], str(rows["message"].iloc[0]).partition("\n")[0]
            warning = "Warning: " * (status == "BASE: failed")
            notes.append(
                f"{warning}{counted(len(rows), 'new case')}, such as {case}. {why}".strip()
            )
        return notes

    def _on_sources(self) -> list[str]:
        if len(self.sources) != 2 or not all(self.sources):
            return []
        base, head = self.sources
        notes = [
            f"{side} loaded {_listed(list(files))}"
            for side, files in (("BASE", base), ("HEAD", head))
        ]
        shared = [path for path in base if path in head]
        if sorted(base.values()) == sorted(head.values()):
            notes.append(
                "Warning: both sides loaded the same source files; the code is compared with itself"
            )
        elif shared and len(shared) >= max(len(base), len(head)) - 1:
            notes.append(
                f"Warning: apart from the candidate files, both sides loaded the same source files "
                f"({_listed(shared)}). If the kernel is in those, it is compared with itself"
            )
        elif shared:
            notes.append(
                f"Both sides loaded the same {counted(len(shared), 'file')}: {_listed(shared)}"
            )
        return notes


def _is_by_mean(row: "pd.Series[Any]") -> bool:
    return str(row["message"]).startswith(f"judged {BY_MEAN}")


def _listed(paths: list[str]) -> str:
    more = len(paths) - _MOST_FILES_NAMED
    return ", ".join(paths[:_MOST_FILES_NAMED]) + f" and {more} more, listed in report.html" * (
        more > 0
    )
