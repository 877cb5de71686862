"""The user's list of cases that are known to fail: `--expect-failures FILE`."""

import codecs
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from normcheck.suites._settings import InputError


@dataclass(frozen=True)
class Entry:
    line: int
    pattern: str

    def matches(self, candidate: str, case_id: str) -> bool:
        """A pattern with a colon is CANDIDATE:CASE; one without is for every candidate."""
        name, _, pattern = self.pattern.replace("\\", "/").rpartition(":")
        return fnmatchcase(case_id.lower(), pattern.strip().lower()) and (
            not name or fnmatchcase(candidate, name.strip())
        )


def read_entries(path: Path | None) -> list[Entry]:
    if path is None:
        return []
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Case ids are ASCII, so a comment in another encoding does no harm.
    text = data.decode("utf-16" if utf16 else "utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not text. Save it as UTF-8, with one pattern a line")
    entries = []
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        pattern = line.partition("#")[0].strip("\ufeff\u200b\x1a").strip().strip("\"'")
        if pattern:
            entries.append(Entry(number, pattern))
    return entries


def notes_on(entries: list[Entry], rows: list[dict[str, Any]]) -> list[str]:
    """Entries that expect nothing any more would hide the next real failure."""
    notes = []
    for entry in entries:
        statuses = {row["status"] for row in rows if entry.matches(row["candidate"], row["case"])}
        if "expected failure" not in statuses:
            what = "matches no case that fails" if statuses else "matches nothing"
            notes.append(f"expected failures, line {entry.line}: {entry.pattern} {what}")
    return notes
