"""The plugin's options, read and checked once."""

import argparse
from dataclasses import dataclass
from pathlib import Path

import pytest

from normcheck.suites import _case_file, _user_inputs
from normcheck.suites._expected_failures import Entry, read_entries
from normcheck.suites._selection import note_on
from normcheck.suites._settings import Settings


def add_options(parser: pytest.Parser) -> None:
    add = parser.getgroup("normcheck").addoption
    add("--candidate", action="append", default=[], help="a built-in name, file or dotted name")
    add("--level", choices=("standard", "strict"), help="default: standard")
    add("--profile", choices=("quick", "full"), default="quick")
    add("--device", choices=("cpu", "gpu"), default="cpu")
    add("--inputs", action="append", default=[], type=Path, help="an .npz file of your own tensors")
    add("--replay", type=Path, help="run only this saved case")
    add("--expect-failures", type=Path, help="a file of glob patterns on case ids")
    add("--case-filter", default="", help=argparse.SUPPRESS)  # The -k of `normcheck run`.
    add("--seed", type=int, default=0)
    add("--call-timeout", type=float, default=60.0, help="seconds for one call of a candidate")
    add("--out", type=Path, default=Path("normcheck-report"), help="the folder for the report")
    add("--no-report", action="store_true", help="write no files, and shrink no failures")
    add("--shape", action="append", default=[], help="benchmarks only: ROWSxWIDTH")
    add("--dtype", action="append", default=[], help="benchmarks only")


@dataclass(frozen=True)
class Options:
    candidates: list[str]
    settings: Settings
    device: str
    timeout: float
    out: Path | None
    expected_failures: list[Entry]
    notes: list[str]

    @classmethod
    def of(cls, config: pytest.Config) -> "Options":
        """Raises InputError."""
        given = config.option
        saved_level = _case_file.load(given.replay).level if given.replay else None
        level = given.level or saved_level or "standard"
        notes = note_on(given.case_filter or given.keyword)
        notes += [
            f"{path}: these keys are not used: {', '.join(ignored)}"
            for path in given.inputs
            if (ignored := _user_inputs.load(path).ignored)
        ]
        notes += ["Warning: --inputs does not apply to a replay"] * bool(
            given.inputs and given.replay
        )
        return cls(
            candidates=list(dict.fromkeys(given.candidate)) or ["fused"],
            settings=Settings(level, given.profile, given.seed, tuple(given.inputs), given.replay),
            device=given.device,
            timeout=given.call_timeout,
            out=None if given.no_report else given.out,
            expected_failures=read_entries(given.expect_failures),
            notes=notes,
        )

    def entries_matching(self, candidate: str, case_id: str) -> list[Entry]:
        return [entry for entry in self.expected_failures if entry.matches(candidate, case_id)]
