"""The record of a benchmark run, its verdict, and its part of the report."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from normcheck.reports import _plots
from normcheck.reports._document import Figure, Finding, Section, Table, counted, duration
from normcheck.reports._record import Record


@dataclass(frozen=True, kw_only=True)
class Bench(Record):
    FILE = "bench.json"
    TABLE_FILE = "bench.csv"
    COLUMNS = (
        *("candidate", "case", "op", "step", "dtype", "shape", "width", "status", "median_seconds"),
        *("iqr_seconds", "calls", "gb_per_s", "copy_gb_per_s", "share_of_copy", "emulated"),
        *("hardware", "versions", "message"),
    )

    candidates: list[str]
    comparison_failures: list[str]

    @property
    def exit_code(self) -> int:
        if (self.table["status"] == "wrong").any() or self.comparison_failures:
            return 1
        return 2 if self.problem or set(self._timed["candidate"]) != set(self.candidates) else 0

    @property
    def _timed(self) -> pd.DataFrame:
        """The step of a stand-in names its settings too, so that it is compared on its own."""
        timed = self.table[self.table["median_seconds"].notna()]
        pairs = zip(timed["step"], timed["case"], strict=True)
        steps = [", ".join([str(step), *str(case).split("/", 4)[4:]]) for step, case in pairs]
        return timed.assign(step=steps)

    def section(self) -> Section:
        table, timed = self.table, self._timed
        counts = [f"{count} {status}" for status, count in table["status"].value_counts().items()]
        counts += ["the comparison fails"] * bool(self.comparison_failures) + ["incomplete"] * bool(
            self.problem
        )
        notes = [f"The run is incomplete: {self.problem}"] * bool(self.problem)
        notes += [
            f"Nothing was timed for {c}"
            for c in self.candidates
            if c not in set(timed["candidate"])
        ]
        for _, row in table.drop_duplicates("candidate").iterrows():
            emulated = "; emulated, so its times say nothing of a GPU" * bool(row["emulated"])
            notes.append(
                f"{row['candidate']} ran on {row['hardware']} with {row['versions']}{emulated}"
            )
        norms = timed[timed["op"] != "reduce"]
        return Section(
            title="Benchmarks",
            verdict=", ".join(counts) or "nothing ran",
            exit_code=self.exit_code,
            context=self.context,
            tables=[
                Table("Times", self._times(), folded=len(table) > 30),
                Table(f"Times faster than each peer: {self.candidates[0]}", self._ratios()),
            ],
            notes=notes + self.notes + self.comparison_failures,
            findings=[
                Finding(
                    f"{name}: wrong, and so not timed, in {counted(len(wrong), 'case')}",
                    [("for example", wrong["case"].iloc[0])],
                    [("failure", wrong["message"].iloc[0])],
                )
                for name, wrong in table[table["status"] == "wrong"].groupby("candidate")
            ],
            figures=[Figure("GB/s against width", partial(_plots.bandwidth, norms))]
            * bool(len(norms)),
        )

    def _times(self) -> pd.DataFrame:
        def line(row: "pd.Series[float]") -> dict[str, object]:
            median, share = row["median_seconds"], row["share_of_copy"]
            timed = pd.notna(median)
            return {
                "case": row["case"],
                "candidate": f"{row['candidate']}{' (emulated)' * bool(row['emulated'])}",
                "median": duration(median),
                "spread": f"{row['iqr_seconds'] / median:.0%}" if timed else "",
                "GB/s": f"{row['gb_per_s']:.1f}" if timed else "",
                "of a copy": f"{share:.0%}" if pd.notna(share) else "",
                "status": row["status"],
            }

        return pd.DataFrame([line(row) for _, row in self.table.iterrows()])

    def _ratios(self) -> pd.DataFrame:
        """The peers' times over the first candidate's, as geometric means over the shapes."""
        ours, lines = self.candidates[0], []
        for (op, step, dtype), rows in self._timed.groupby(["op", "step", "dtype"], sort=False):
            times = rows.pivot(index="shape", columns="candidate", values="median_seconds").astype(
                float
            )
            peers = times.drop(columns=ours, errors="ignore")
            if ours in times and peers.size:
                ratios = peers.assign(**{"the fastest": peers.min(axis=1)}).div(times[ours], axis=0)
                means = np.exp(np.log(ratios).mean()).dropna()
                least = ratios["the fastest"].dropna()
                line = {"op": op, "step": step, "dtype": dtype, **means.map("{:.2f}".format)}
                line["least"] = f"{least.min():.2f} on {least.idxmin()}" if len(least) else ""
                lines.append(line | {"but": _caveats(rows)})
        order = ["op", "step", "dtype", *self.candidates[1:], "the fastest", "least"]
        order += ["but"] * any(line["but"] for line in lines)
        return pd.DataFrame(lines, columns=list(dict.fromkeys(order))).fillna("")


def _caveats(rows: pd.DataFrame) -> str:
    kinds = {"wrong": rows["status"] == "expected failure", "emulated": rows["emulated"].eq(True)}
    return ", ".join(
        f"{name} is {kind}"
        for kind, own in kinds.items()
        for name in rows["candidate"][own].unique()
    )
