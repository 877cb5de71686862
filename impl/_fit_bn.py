"""Recomputes the statistics of BatchNormalization layers from data."""

import contextlib
import inspect
import itertools
import warnings
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.src.trainers import data_adapters
from keras.src.trainers.data_adapters import array_slicing

from normcheck.impl import _model_surgery


def fit_bn(model: Any, *args: Any, **kwargs: Any) -> None:
    """Sets each BatchNormalization layer's statistics to the mean and variance of its input.

    Takes the arguments of `model.fit`, and makes one pass over the training data. Dropout is off,
    and each BatchNormalization normalises by its batch. No other Keras variable changes; after an
    error, none at all.
    """
    _model_surgery.check_built(model, keras.Model, "fit_bn")
    try:
        arguments = inspect.signature(keras.Model.fit).bind(model, *args, **kwargs).arguments
    except TypeError as error:
        raise TypeError(f"fit_bn takes the arguments of model.fit, but {error}") from None
    if arguments.get("x") is None:
        raise ValueError("fit_bn needs data: pass x as to model.fit")
    layers = _model_surgery.all_layers(model)
    pools = [(n, _Pool()) for n in layers if isinstance(n, keras.layers.BatchNormalization)]
    if not pools:
        warnings.warn(f"{model.name} has no BatchNormalization layer", stacklevel=2)
        return

    batches = 0
    with _batches(model, arguments) as data, _observing(layers, pools):
        for batch in data:
            with _eager_functions():
                model(keras.utils.unpack_x_y_sample_weight(batch)[0], training=False)
            batches += 1
    if not batches:
        raise ValueError("fit_bn got no batches; the data is empty or used up")

    updates = []
    for layer, pool in pools:
        if np.all(pool.count):
            updates += _updates(layer, pool)
        else:
            warnings.warn(f"{layer.name} saw no data, and keeps its statistics", stacklevel=2)
    for variable, value in updates:
        variable.assign(value)


class _Pool:
    """The count, mean and summed squared deviations of each channel, merged batch by batch."""

    def __init__(self) -> None:
        self.count: Any = 0
        self.mean: Any = 0.0
        self.squares: Any = 0.0

    @np.errstate(all="ignore")
    def add(self, x: Any, kept: Any, axis: int) -> None:
        x, kept = x.astype(np.float64), np.broadcast_to(kept, x.shape)
        rest = tuple(a for a in range(x.ndim) if a != axis % x.ndim)
        count = kept.sum(rest)
        mean = x.sum(rest, where=kept) / np.maximum(count, 1)
        squares = np.square(x - np.expand_dims(mean, rest)).sum(rest, where=kept)
        share, shift = count / np.maximum(self.count + count, 1), mean - self.mean
        self.squares = self.squares + squares + shift**2 * self.count * share
        self.mean = self.mean + shift * share
        self.count = self.count + count


class _Observer(keras.layers.BatchNormalization):
    # The old statistics must not shape what later layers see, as they would in a frozen layer
    # and through the corrections of renorm.
    trainable = property(lambda _: True)
    renorm = property(lambda _: False)

    def call(self, inputs: Any, training: Any = None, mask: Any = None) -> Any:
        kept = True if mask is None else tf.cast(mask, tf.bool)[..., None]
        pool, axis = self._normcheck_pool, self.axis
        # Some wrappers trace their inner layer even in an eager call.
        tf.numpy_function(lambda x, kept: pool.add(x, kept, axis), [inputs, kept], [])
        with keras.StatelessScope():
            return super().call(inputs, training=True, mask=mask)


class _NoDropout(keras.layers.Dropout):
    """Holds also where the model passes training=True itself."""

    def call(self, inputs: Any, training: Any = False) -> Any:
        return inputs


@contextlib.contextmanager
def _observing(layers: list[Any], pools: list[tuple[Any, _Pool]]) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for layer, pool in pools:
            vars(layer)["_normcheck_pool"] = pool
            undo.callback(vars(layer).pop, "_normcheck_pool")
            _model_surgery.interpose(layer, _Observer)
            undo.callback(_model_surgery.withdraw, layer)
        for layer in layers:
            if isinstance(layer, keras.layers.Dropout):
                _model_surgery.interpose(layer, _NoDropout)
                undo.callback(_model_surgery.withdraw, layer)
        # The scope swallows every write to a variable: seeds, metrics, the states of RNNs.
        with keras.StatelessScope():
            yield


@contextlib.contextmanager
def _eager_functions() -> Iterator[None]:
    """A layer's own tf.function would replay a trace from before, or keep one of the observers."""
    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)


@contextlib.contextmanager
def _batches(model: Any, arguments: dict[str, Any]) -> Iterator[Iterator[Any]]:
    x, y, steps = (arguments.get(name) for name in ("x", "y", "steps_per_epoch"))
    if arguments.get("validation_split") and arguments.get("validation_data") is None:
        (x, y), _ = array_slicing.train_validation_split((x, y), arguments["validation_split"])
    if steps is None and _is_endless(x):
        raise ValueError("the data repeats for ever; give fit_bn steps_per_epoch")
    adapter = data_adapters.get_data_adapter(
        x,
        y,
        batch_size=arguments.get("batch_size"),
        steps_per_epoch=steps,
        shuffle=arguments.get("shuffle", False),
    )
    adapter.on_epoch_begin()
    try:
        # Through tf.data, the errors of Python sources would lose their type.
        in_python = isinstance(x, Iterator | keras.utils.PyDataset)
        source = adapter.get_numpy_iterator() if in_python else adapter.get_tf_dataset()
        batches: Iterator[Any] = itertools.islice(source, steps)
        if isinstance(x, tf.distribute.DistributedDataset):
            replicas = model.distribute_strategy.experimental_local_results
            batches = itertools.chain.from_iterable(map(replicas, batches))
        yield batches
    finally:
        adapter.on_epoch_end()


def _is_endless(x: Any) -> bool:
    if isinstance(x, tf.data.Dataset):
        return bool(x.cardinality() == tf.data.INFINITE_CARDINALITY)
    return isinstance(x, keras.utils.PyDataset) and x.num_batches is None


def _updates(layer: Any, pool: _Pool) -> list[tuple[Any, tf.Tensor]]:
    variance = pool.squares / pool.count
    values = {"moving_mean": pool.mean, "moving_variance": variance}
    if getattr(layer, "renorm", False):
        # The next training step derives the moving variance from these.
        deviation = np.sqrt(variance + layer.epsilon)
        values |= {"renorm_mean": pool.mean, "renorm_stddev": deviation, "moving_stddev": deviation}
    updates = []
    for name, exact in values.items():
        variable = getattr(layer, name)
        value = tf.cast(tf.constant(exact), variable.dtype)
        if not tf.reduce_all(tf.math.is_finite(value)):
            raise ValueError(
                f"the {name} of {layer.name} would not be finite in {variable.dtype}: its input "
                "holds NaN, infinity or huge values. No statistics were changed"
            )
        updates.append((variable, value))
    return updates
