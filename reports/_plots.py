"""The report's plots, as SVG. matplotlib is imported only when one is drawn."""

import io
import textwrap
import warnings
from collections.abc import Iterator
from typing import Any

import pandas as pd

from normcheck.reports._exports import printable

_MOST_ERROR = 1e6


def errors(rows: pd.DataFrame, column: str) -> bytes:
    """The worst error over bound of each candidate against `column`, one panel for each dtype."""
    rows = (
        rows[rows[column].notna() & (rows["op"] != "reduce")]
        if (rows["op"] != "reduce").any()
        else rows
    )
    if rows.empty:
        return _svg(*_panels(1))
    dtypes = [d for d in ("float32", "float64", "bfloat16", "float16") if d in set(rows["dtype"])]
    # A 16-bit result is mostly its own rounding, which says little about a kernel that passes.
    failing = set(rows["dtype"][rows["status"].isin(["failed", "expected failure"])])
    dtypes = [d for position, d in enumerate(dtypes) if position < 2 or d in failing]
    figure, panels = _panels(len(dtypes) or 1)
    for panel, dtype in zip(panels, dtypes or [rows["dtype"].iloc[0]], strict=True):
        for colour, name, own in _by_candidate(rows, rows["dtype"] == dtype):
            positions = own[column].astype(float).clip(lower=1)
            if column == "offset":  # Rounding moves each offset a little.
                positions = positions.map(lambda value: float(f"{value:.0e}"))
            # A failure without a value, such as a crash, is drawn at the top.
            ratios = own["error_over_bound"].astype(float).fillna(_MOST_ERROR)
            worst = ratios.clip(1e-3, _MOST_ERROR).groupby(positions).max()
            panel.plot(
                worst.index, worst, marker="o", markersize=3, linewidth=1, label=name, color=colour
            )
        panel.axhline(1, color="black", linestyle="--", linewidth=1, label="the bound")
        label = "offset, in standard deviations" if column == "offset" else column
        panel.set(xscale="log", yscale="log", title=dtype, xlabel=label, ylabel="error / bound")
    return _svg(figure, panels)


def bandwidth(rows: pd.DataFrame) -> bytes:
    """GB/s of each candidate and of a plain copy, with the shapes in order of width."""
    groups = list(rows.groupby(["op", "step", "dtype"], sort=False).groups.items())
    figure, panels = _panels(len(groups))
    for panel, (key, index) in zip(panels, groups, strict=True):
        shapes = rows.loc[index].sort_values("width", kind="stable")["shape"].unique().tolist()
        for colour, name, own in _by_candidate(rows, rows.index.isin(index)):
            speeds = own.set_index("shape")["gb_per_s"].reindex(shapes).astype(float)
            panel.plot(
                range(len(shapes)), speeds, marker="o", markersize=4, label=name, color=colour
            )
        copy = rows.loc[index].groupby("shape")["copy_gb_per_s"].first().reindex(shapes)
        panel.plot(range(len(shapes)), copy, "k--", marker="_", linewidth=1, label="plain copy")
        panel.set_xticks(range(len(shapes)), shapes, rotation=40, ha="right", fontsize=8)
        title = " ".join(map(str, key))  # type: ignore[call-overload]
        panel.set_title(textwrap.fill(title, 36), fontsize=10)
        panel.set(ylabel="GB/s", ylim=(0, None))
    return _svg(figure, panels)


def intervals(rows: pd.DataFrame, threshold: float) -> bytes:
    figure, (panel,) = _panels(1, height=1 + 0.25 * len(rows))
    colours = {"regression": "#cf222e", "fine": "#1a7f37"}
    reach = 1.5 * max(1 + threshold / 100, rows["ratio"].max())  # An interval can be endless.
    for line, (_, row) in enumerate(rows.iterrows()):
        colour = colours.get(row["verdict"], "#9a6700")
        panel.hlines(line, max(row["low"], min(0.5, row["ratio"])), min(row["high"], reach), colour)
        panel.plot(row["ratio"], line, "o", color=colour, markersize=4, label=row["verdict"])
    panel.axvline(1, color="grey", linewidth=1)
    panel.axvline(
        1 + threshold / 100, color="black", linestyle="--", linewidth=1, label="threshold"
    )
    panel.set_yticks(range(len(rows)), [_label(case, 100) for case in rows["case"]], fontsize=8)
    panel.set(xlabel="HEAD / BASE", ylim=(len(rows) - 0.5, -0.5))
    return _svg(figure, [panel])


def _panels(count: int, height: float = 3.0) -> tuple[Any, list[Any]]:
    from matplotlib.figure import Figure

    columns = min(count, 3)
    lines = -(-count // columns)
    figure = Figure(figsize=(10, height * lines), layout="constrained")
    return figure, [figure.add_subplot(lines, columns, k + 1) for k in range(count)]


def _by_candidate(rows: pd.DataFrame, chosen: Any) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """A candidate keeps its colour in every panel."""
    for index, name in enumerate(sorted(set(rows["candidate"]))):
        if len(own := rows[chosen & (rows["candidate"] == name)]):
            yield f"C{index}", _label(name), own


def _label(name: object, length: int = 40) -> str:
    # A dollar sign would start a formula, and a leading underscore would hide the entry.
    return " " + printable(name)[-length:].replace("$", r"\$")


def _svg(figure: Any, panels: list[Any]) -> bytes:
    entries: dict[str, Any] = {}
    for panel in panels:
        panel.grid(alpha=0.25)
        panel.minorticks_off()
        handles, labels = panel.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    if entries:
        figure.legend(entries.values(), entries.keys(), loc="outside right upper", frameon=False)
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of glyphs that the font lacks.
        figure.savefig(
            image, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    return image.getvalue()
