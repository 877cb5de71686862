"""The report folder: the latest record of each command, and the files drawn from them."""

from dataclasses import replace
from pathlib import Path

from normcheck.reports import _exports, _formats
from normcheck.reports._benchmarks import Bench
from normcheck.reports._conformance import Run
from normcheck.reports._files import write_atomically
from normcheck.reports._gate import GateResult
from normcheck.reports._record import Record, RecordError

KINDS: tuple[type[Record], ...] = (Run, Bench, GateResult)


def publish(record: Record, folder: Path) -> str:
    """Saves `record`, draws the folder's files, and returns what to print."""
    write_atomically(folder / record.FILE, record.as_json())
    return show(record, folder)


def show(record: Record, folder: Path) -> str:
    """Draws the folder's files with `record` in place of the saved one of its kind."""
    others, warnings = [], []
    for kind in KINDS:
        if kind is not type(record) and (folder / kind.FILE).exists():
            try:
                others.append(kind.read(folder / kind.FILE))
            except RecordError as error:  # An old file must not cost the new results their report.
                warnings.append(f"Left out of the report: {error}")
    return _draw([replace(record, notes=record.notes + warnings), *others], folder)


def redraw(folder: Path) -> str:
    records = [kind.read(folder / kind.FILE) for kind in KINDS if (folder / kind.FILE).exists()]
    if not records:
        raise RecordError(f"{folder} holds none of {', '.join(kind.FILE for kind in KINDS)}")
    return _draw(sorted(records, key=lambda record: record.created, reverse=True), folder)


def _draw(records: list[Record], folder: Path) -> str:
    sections = [record.section() for record in records]
    for record in records:
        for name, content in {
            record.TABLE_FILE: _exports.csv(record.table),
            **record.other_files(),
        }.items():
            write_atomically(folder / name, content)
    write_atomically(folder / "summary.md", _formats.markdown(sections))
    write_atomically(folder / "report.html", _formats.html(sections))
    return f"{_formats.text(sections[0])}\nReport: {folder / 'report.html'}"
