"""What a command measured, saved as JSON with a format version. See docs/formats.md."""

import json
import math
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import pandas as pd

import normcheck
from normcheck.reports._document import Section

FORMAT_VERSION = 1


class RecordError(Exception):
    """Saved data cannot be read. The message says why."""


@dataclass(frozen=True, kw_only=True)
class Record:
    FILE: ClassVar[str]
    TABLE_FILE: ClassVar[str]
    COLUMNS: ClassVar[tuple[str, ...]]

    format_version: int
    normcheck_version: str
    created: str
    hardware: str
    device: str
    problem: str
    """Why the data is incomplete, if it is."""
    notes: list[str]
    rows: list[dict[str, Any]]

    @classmethod
    def new(cls, **fields: Any) -> Self:
        created = datetime.now(UTC).isoformat(timespec="milliseconds")
        version = normcheck.__version__
        return cls(
            format_version=FORMAT_VERSION, normcheck_version=version, created=created, **fields
        )

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            fields = json.loads(path.read_bytes(), object_hook=_with_infinities)
            if fields["format_version"] != FORMAT_VERSION:
                raise RecordError(
                    f"{path} has format version {fields['format_version']}, and this normcheck "
                    f"reads version {FORMAT_VERSION}. Upgrade normcheck"
                )
            record = cls(**fields)
            record.section()
            record.other_files()
        except (
            OSError,
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            ArithmeticError,
        ) as error:
            raise RecordError(f"{path} is damaged, or not from normcheck ({error!r})") from None
        return record

    def as_json(self) -> str:
        rows = [
            {key: "inf" if value == math.inf else value for key, value in row.items()}
            for row in self.rows
        ]
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__ if name.islower()}
        return json.dumps(fields | {"rows": rows})

    @cached_property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows, columns=list(self.COLUMNS), dtype=object)

    @property
    def context(self) -> str:
        when = datetime.fromisoformat(self.created).strftime("%Y-%m-%d %H:%M UTC")
        return f"{self.device}; {self.hardware}; normcheck {self.normcheck_version}; {when}"

    @property
    def exit_code(self) -> int:
        raise NotImplementedError

    def section(self) -> Section:
        raise NotImplementedError

    def other_files(self) -> dict[str, str]:
        return {}


def _with_infinities(row: dict[str, Any]) -> dict[str, Any]:
    """JSON has no infinity."""
    return row | {key: math.inf for key in ("error_over_bound", "high") if row.get(key) == "inf"}
