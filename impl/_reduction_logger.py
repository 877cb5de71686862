"""A Keras callback that records reductions of a model's weights while it trains."""

import collections
import csv
import os
import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import keras
import pandas as pd

from normcheck.impl._reductions import summarize
from normcheck.reference._names import get_reduction_tensor_name
from normcheck.reference._reductions import check_name

_COLUMNS = {"step": "int64", "name": "str", "value": "float64"}


class ReductionLogger(keras.callbacks.Callback):
    """Records reductions of the chosen weights every `every` training steps.

    Args:
        reductions: Names of the reductions of the weights' values.
        abs_reductions: Names of the reductions of their absolute values.
        patterns: Regular expressions. A weight is chosen if one is found in its path.
            None chooses every weight.
        every: The number of steps between records.
        csv_path: A file that the records are added to as they are made.
        stop_on_nan: Checks the chosen weights after every step. At the first NaN it makes a
            record, stops the training, and names the weight in a warning and in `nan_weight`.
    """

    def __init__(
        self,
        reductions: str | Iterable[str] = ("min", "max", "mean", "std", "l2"),
        *,
        abs_reductions: str | Iterable[str] = (),
        patterns: str | Iterable[str] | None = None,
        every: int = 100,
        csv_path: str | os.PathLike[str] | None = None,
        stop_on_nan: bool = False,
    ) -> None:
        super().__init__()
        self._reductions = {False: _as_list(reductions), True: _as_list(abs_reductions)}
        for name in self._reductions[False] + self._reductions[True]:
            check_name(name)
        if isinstance(every, bool) or not hasattr(every, "__index__") or every < 1:
            raise ValueError(f"every must be a whole number of steps, at least 1, not {every!r}")
        try:
            self._patterns = [re.compile(p) for p in _as_list("" if patterns is None else patterns)]
        except re.error as error:
            raise ValueError(f"{error.pattern!r} is not a regular expression: {error}") from None
        self._every, self._stop_on_nan = every, stop_on_nan
        self._csv_path = None if csv_path is None else Path(csv_path)
        self._records: list[tuple[int, str, float]] = []
        self._weights: dict[str, Any] = {}
        self._step = self._step_before_epoch = self._optimizer_steps = 0
        self.nan_weight: str | None = None

    @property
    def table(self) -> pd.DataFrame:
        """The records so far, with the columns step, name and value."""
        return pd.DataFrame(self._records, columns=list(_COLUMNS)).astype(_COLUMNS)

    def on_train_begin(self, logs: Any = None) -> None:
        self.nan_weight, self._weights = None, {}
        if self._csv_path:
            _start_csv(self._csv_path)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        # Not as training begins, since another callback may restore the optimizer then.
        self._optimizer_steps = _steps_taken(self.model.optimizer)
        if not self._weights:
            self._step = max(self._step, self._optimizer_steps)
        self._step_before_epoch = self._step

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        # A model may be built only by its first step.
        self._weights = self._weights or self._chosen_weights()
        previous, self._step = self._step, self._step_before_epoch + self._batches_run(batch + 1)
        due = self._step // self._every > previous // self._every
        if not due and not self._stop_on_nan:
            return
        summaries = {path: summarize(weight.value) for path, weight in self._weights.items()}
        if self._stop_on_nan:
            self.nan_weight = next((p for p, s in summaries.items() if s["nan_count"]), None)
        if due or self.nan_weight:
            self._record(summaries)
        if self.nan_weight:
            self.model.stop_training = True
            message = f"{self.nan_weight} holds NaN after step {self._step}; training stops"
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    def _batches_run(self, planned: int) -> int:
        """So far in this epoch. Keras reports a whole `steps_per_execution` even if fewer ran."""
        at_once = getattr(self.model, "steps_per_execution", 1)
        length = (self.params or {}).get("steps")
        if at_once > 1:
            before, self._optimizer_steps = (
                self._optimizer_steps,
                _steps_taken(self.model.optimizer),
            )
            ran = self._optimizer_steps - before
            # The optimizer is only a witness: it skips a step that overflows.
            if ran == at_once or (0 < ran < at_once and not length):
                return planned - at_once + ran
        return min(planned, length or planned)

    def _chosen_weights(self) -> dict[str, Any]:
        chosen = {}
        seen: collections.Counter[str] = collections.Counter()
        for weight in self.model.weights:
            if any(pattern.search(weight.path) for pattern in self._patterns):
                # Nested models can give two weights one path.
                seen[weight.path] += 1
                repeat = f"#{seen[weight.path]}" if seen[weight.path] > 1 else ""
                chosen[weight.path + repeat] = weight
        if not chosen:
            paths = [weight.path for weight in self.model.weights]
            raise ValueError(
                f"no weight's path matches {[p.pattern for p in self._patterns]}; "
                f"the paths are {', '.join(paths[:10])}{', ...' * (len(paths) > 10)}"
            )
        return chosen

    def _record(self, summaries: dict[str, Any]) -> None:
        records = []
        for path, weight in self._weights.items():
            for abs, names in self._reductions.items():
                summary = summarize(weight.value, abs=True) if abs and names else summaries[path]
                for name in names:
                    label = get_reduction_tensor_name(path, name, abs, remove_colon_index=False)
                    records.append((self._step, label, float(summary[name])))
        self._records += records
        if self._csv_path:
            with self._csv_path.open("a", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows(records)


def _steps_taken(optimizer: Any) -> int:
    """Counting on from it keeps a resumed run in order. `iterations` counts only the updates."""
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    count = getattr(optimizer, "_iterations", getattr(optimizer, "iterations", 0))
    return int(keras.ops.convert_to_numpy(count))  # A mirrored variable is no number.


def _as_list(values: str | Iterable[str]) -> list[str]:
    return [values] if isinstance(values, str | re.Pattern) else list(dict.fromkeys(values))


def _start_csv(path: Path) -> None:
    """Writes the header, or makes sure that an existing file is one to add records to."""
    header = ",".join(_COLUMNS).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        file.seek(0)
        first_line = file.readline(100)
        if not first_line:
            file.write(header + b"\r\n")
        elif first_line.removeprefix(b"\xef\xbb\xbf").strip() != header:
            raise ValueError(f"{path} holds something other than reductions; choose another file")
        else:
            file.seek(-1, os.SEEK_END)
            if file.read(1) != b"\n":  # A killed run can leave half a line.
                file.write(b"\r\n")
