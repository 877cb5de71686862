"""A report as plain data, which each format then draws. Every string in it is only ever text."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pandas as pd


@dataclass(frozen=True)
class Table:
    title: str
    frame: pd.DataFrame
    detail: bool = False
    """Shown in the HTML page alone."""
    folded: bool = False


@dataclass(frozen=True)
class Finding:
    heading: str
    facts: list[tuple[str, str]]
    listings: list[tuple[str, str]]
    """Labelled text whose spacing matters, such as a command."""


@dataclass(frozen=True)
class Figure:
    title: str
    draw: Callable[[], bytes]
    """Gives an SVG image."""


@dataclass(frozen=True)
class Section:
    title: str
    verdict: str
    exit_code: int
    context: str
    tables: list[Table] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    if pd.isna(seconds):
        return ""
    unit, scale = (
        ("s", 1.0) if seconds >= 0.9995 else ("ms", 1e3) if seconds >= 0.9995e-3 else ("us", 1e6)
    )
    return f"{seconds * scale:.3g} {unit}"
