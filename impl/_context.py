"""The state that the parts of a training run hand to each other."""

import contextlib
import enum
import numbers
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from normcheck.impl._checkpoint_parts import Position, Trackable, VariablesOf
from normcheck.impl._reductions import summarize
from normcheck.impl._variables import get_variable_name


class LogEvalMode(enum.Enum):
    """The mode that a model runs in while it is evaluated or logged."""

    TEST = 1
    TRAIN = 2


class Context(Trackable):
    """The state of a training run. `tf.train.Checkpoint(context=context)` saves all of it.

    Iterating over the context gives the rest of the current epoch of the dataset.

    Args:
        metrics: Keras metrics, or other checkpointable objects, in a sequence or a mapping.
        dataset: A `tf.data.Dataset`, or an iterator over one.
        log_eval_mode: The mode to run the model in for evaluation and logging.
        global_step: A variable that counts the steps, or the count to start a new one from.
        checkpoint: A checkpoint to hand to the other parts of the run. It is not changed.
    """

    def __init__(
        self,
        metrics: Any = None,
        dataset: Any = None,
        log_eval_mode: LogEvalMode = LogEvalMode.TEST,
        global_step: Any = None,
        checkpoint: tf.train.Checkpoint | None = None,
    ) -> None:
        if not isinstance(log_eval_mode, LogEvalMode):
            raise TypeError(
                f"log_eval_mode must be LogEvalMode.TEST or .TRAIN, not {log_eval_mode!r}"
            )
        if not isinstance(metrics, Sequence | Mapping):
            given = () if metrics is None else metrics
            metrics = tuple(given) if isinstance(given, Iterable) else (given,)
        self._distribute_strategy = tf.distribute.get_strategy()
        self._metrics, self._log_eval_mode, self._checkpoint = metrics, log_eval_mode, checkpoint
        self._global_step = _step_variable(global_step)
        self._exception: BaseException | None = None
        self._current_batch: Any = None
        self._reductions: dict[str, dict[str, float]] = {}
        self._parts: list[VariablesOf] = []
        self._position = Position()
        # Checkpoints hold the names given to _track_trackable, which therefore never change.
        step = self._global_step
        self._track_trackable(step.value if isinstance(step, keras.Variable) else step, "step")
        self.dataset = dataset

    @property
    def metrics(self) -> Any:
        """The metrics as they were given; () without any."""
        return self._metrics

    @property
    def log_eval_mode(self) -> LogEvalMode:
        return self._log_eval_mode

    @property
    def global_step(self) -> Any:
        """The step counter. The training loop advances it."""
        return self._global_step

    @property
    def checkpoint(self) -> tf.train.Checkpoint | None:
        return self._checkpoint

    @property
    def distribute_strategy(self) -> tf.distribute.Strategy:
        """The strategy in whose scope the context was made."""
        return self._distribute_strategy

    @property
    def dataset(self) -> Any:
        """The dataset. Setting another one starts at its beginning."""
        return self._position.dataset

    @dataset.setter
    def dataset(self, dataset: Any) -> None:
        if dataset is not self._position.dataset:
            self._position.start(dataset)
            self._track_trackable(self._position, "position")

    @property
    def iterator(self) -> Any:
        """The iterator over the dataset whose position is saved."""
        if self.dataset is None:
            raise ValueError("the context has no dataset; set context.dataset first")
        return self._position.iterator

    @property
    def exception(self) -> BaseException | None:
        return self._exception

    @exception.setter
    def exception(self, exception: BaseException | None) -> None:
        self._exception = exception

    @property
    def current_batch(self) -> Any:
        return self._current_batch

    @current_batch.setter
    def current_batch(self, batch: Any) -> None:
        self._current_batch = batch

    @property
    def reductions(self) -> dict[str, dict[str, float]]:
        """`impl.summarize` of each tracked weight, by name, at the last recorded failure."""
        return self._reductions

    def __iter__(self) -> Iterator[Any]:
        iterator = self.iterator
        for batch in iterator:
            self._current_batch = batch
            yield batch
        self._position.leave(iterator)

    def track(self, model: Any, optimizer: Any = None) -> None:
        """Adds a model and its optimizer to what is saved. Call it once for each such pair.

        A run that restores must track its objects in the order of the run that saved.
        """
        parts = [VariablesOf(model)]
        if optimizer is not None:
            parts.append(VariablesOf(optimizer, self._distribute_strategy, trains=model))
        for part in parts:
            if not self._is_tracked(part.owner):
                self._parts.append(part)
                self._track_trackable(part, f"tracked_{len(self._parts) - 1}")

    def _is_tracked(self, owner: Any) -> bool:
        return any(owner is part.owner for part in self._parts)

    def _warn_of_unsaved_state(self, children: Iterable[Any]) -> None:
        parts = [child for child in children if isinstance(child, VariablesOf)]
        saved = {id(v) for part in parts for v in part.saved()} | {id(self._global_step)}
        for name in {name: None for p in parts for name, v in p.held() if id(v) not in saved}:
            message = f"the context does not save {name}, which is not Keras' own; track it"
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    @contextlib.contextmanager
    def recording_failure(self) -> Iterator[None]:
        """Stores an exception from the block in `exception`, fills `reductions`, and re-raises."""
        try:
            yield
        except Exception as error:
            self._exception, self._reductions = error, {}
            try:
                self._summarize_weights()
            except tf.errors.OpError as second:
                # A device that failed may not give up its weights; the first error is the news.
                error.add_note(f"The weights could not be summarised: {second.message}")
            raise

    def _summarize_weights(self) -> None:
        for owner in (part.owner for part in self._parts):
            if isinstance(owner, keras.optimizers.Optimizer):
                continue
            for weight in getattr(owner, "weights", getattr(owner, "variables", ())):
                name = base = get_variable_name(weight)
                repeats = 1
                while name in self._reductions:  # Nested models can give two weights one path.
                    repeats += 1
                    name = f"{base}#{repeats}"
                with contextlib.suppress(TypeError):  # Text has no reductions.
                    self._reductions[name] = {k: float(v) for k, v in summarize(weight).items()}

    def _trackable_children(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        # The caller still holds the collection of metrics, and may have changed it.
        metrics = self._metrics
        for key, metric in metrics.items() if isinstance(metrics, Mapping) else enumerate(metrics):
            known = self._lookup_dependency(f"metric_{key}")
            if known is None or known.owner is not metric:
                self._track_trackable(VariablesOf(metric), f"metric_{key}", overwrite=True)
        children = super()._trackable_children(*args, **kwargs)
        if self.dataset is None:
            children.pop("position", None)
        self._warn_of_unsaved_state(children.values())
        return children


def _step_variable(step: Any) -> Any:
    if isinstance(step, tf.Variable | keras.Variable):
        return step
    if step is not None and (isinstance(step, bool) or not isinstance(step, numbers.Integral)):
        raise TypeError(f"global_step must be a variable or an integer, not {step!r}")
    # With this aggregation, replicas that all add 1 advance the step by 1.
    first = tf.VariableAggregation.ONLY_FIRST_REPLICA
    return tf.Variable(
        int(step or 0), trainable=False, name="global_step", dtype=tf.int64, aggregation=first
    )
