"""Draws sections as terminal text, Markdown and HTML."""

import base64
import re
import textwrap
from pathlib import Path

import jinja2
import pandas as pd

from normcheck.reports._document import Section
from normcheck.reports._exports import printable

_MOST_FINDINGS = 12  # In the terminal and the summary; the page has them all.


def text(section: Section) -> str:
    lines = []
    for finding in section.findings[:_MOST_FINDINGS]:
        lines += ["", finding.heading]
        for label, value in finding.facts + finding.listings:
            lines.append(f"  {label}: " + textwrap.indent(value, "    ").lstrip())
    lines += _more_findings(section)
    lines += ["", *section.notes] if section.notes else []
    for table in section.tables:
        if not table.detail and len(table.frame):
            lines += ["", *filter(None, [table.title]), _aligned(table.frame)]
    return printable("\n".join([*lines, "", f"{section.title}: {section.verdict}"]))


def _cells(frame: pd.DataFrame) -> list[list[str]]:
    return [list(map(str, row)) for row in [list(frame.columns), *frame.to_numpy(object).tolist()]]


def _aligned(frame: pd.DataFrame) -> str:
    cells = _cells(frame)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _more_findings(section: Section) -> list[str]:
    more = len(section.findings) - _MOST_FINDINGS
    return ["", f"and {more} more groups of failures, in report.html"] if more > 0 else []


def markdown(sections: list[Section]) -> str:
    lines = []
    for section in sections:
        lines += [
            f"## {section.title}: {_inline(section.verdict)}",
            "",
            _inline(section.context),
            "",
        ]
        for table in section.tables:
            if not table.detail and len(table.frame):
                cells = ["| " + " | ".join(map(_inline, row)) + " |" for row in _cells(table.frame)]
                rule = "|" + " --- |" * len(table.frame.columns)
                lines += [f"**{table.title}**", ""] * bool(table.title)
                lines += [cells[0], rule, *cells[1:], ""]
        lines += [*(f"- {_inline(note)}" for note in section.notes), ""]
        for finding in section.findings[:_MOST_FINDINGS]:
            lines += [f"### {_inline(finding.heading)}", ""]
            lines += [*(f"- {label}: {_inline(value)}" for label, value in finding.facts), ""]
            for label, value in finding.listings:
                lines += [f"{label.capitalize()}:", "", *_listing(value), ""]
        lines += _more_findings(section)
    return "\n".join(lines)


def _inline(value: object) -> str:
    one_line = " ".join(printable(value).split())
    entities = one_line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # An underscore inside a word marks nothing up, and is too common to escape.
    return re.sub(r"[\\`*\[\]|#~$!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)", r"\\\g<0>", entities)


def _listing(value: str) -> list[str]:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", value)), default=0))
    return [fence, printable(value), fence]


def html(sections: list[Section]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        finalize=lambda value: value if hasattr(value, "__html__") else printable(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["tone"] = _tone
    return environment.get_template("report.html.jinja").render(sections=sections)


def _tone(value: object) -> str:
    """The colour of a table cell, from the first status that it names."""
    first = re.sub(r"^\d+ |,.*", "", str(value))
    if first in ("failed", "fails", "error", "regression", "wrong", "missing"):
        return "bad"
    if first in ("passed", "conforms", "fine", "timed") and "," not in str(value):
        return "good"
    partly = (
        "passed",
        "declined",
        "not ",
        "expected",
        "conforms ",
        "incomplete",
        "nothing",
        "undecided",
    )
    return "partial" if first.startswith(partly) or first == "new" else ""
