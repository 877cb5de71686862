"""What a Context hands to `tf.train.Checkpoint`. The keys here are a stored format."""

import contextlib
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from normcheck.impl._model_surgery import all_layers

Trackable: Any = tf.__internal__.tracking.Trackable

_KERAS_OBJECTS = keras.Layer | keras.Metric | keras.Optimizer


class _Part(Trackable):
    def _copy_trackable_to_cpu(self, object_map: Any) -> None:
        """An asynchronous save writes this copy later, when the run has moved on."""
        snapshot = object_map.setdefault(self, _Snapshot())
        # TensorFlow traces this method once, but each epoch has a new iterator.
        tf.py_function(lambda: snapshot.tensors.update(self._serialize_to_tensors()), [], [])


class _Snapshot(Trackable):
    def __init__(self) -> None:
        self.tensors: dict[str, tf.Tensor] = {}

    def _serialize_to_tensors(self) -> dict[str, tf.Tensor]:
        return self.tensors


class VariablesOf(_Part):
    """Every variable of a Keras object, by position; any other checkpointable object as it is.

    TensorFlow's own walk over a Keras object misses metrics and seeds, and says nothing.
    """

    def __init__(self, owner: Any, strategy: Any = None, trains: Any = None) -> None:
        if not isinstance(owner, _KERAS_OBJECTS | Trackable):
            raise TypeError(
                f"a {type(owner).__name__} cannot be checkpointed; give a Keras model, layer, "
                "metric or optimizer, a tf.Module or a variable"
            )
        self.owner, self._strategy, self._trains = owner, strategy, trains

    def _variables(self) -> list[Any]:
        owner = self.owner
        if not isinstance(owner, _KERAS_OBJECTS):
            return []
        self._build_optimizer()
        variables = list(owner.variables)
        if isinstance(owner, keras.Layer):
            # The metrics of compile() are left out: fit() resets them, and builds them late.
            metrics = [metric for layer in all_layers(owner) for metric in layer._metrics]
            variables += [variable for metric in metrics for variable in metric.variables]
        return variables

    def _build_optimizer(self) -> None:
        """Keras makes the slots at the first step, too late for them to be restored."""
        optimizer, model = self.owner, self._trains
        if not isinstance(optimizer, keras.Optimizer) or optimizer.built:
            return
        if getattr(model, "built", True) and getattr(model, "trainable_variables", None):
            in_scope = tf.distribute.get_strategy() is self._strategy
            with contextlib.nullcontext() if in_scope else self._strategy.scope():
                optimizer.build(list(model.trainable_variables))

    def _trackable_children(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        if not isinstance(self.owner, _KERAS_OBJECTS):
            return {"object": self.owner}
        return {str(index): variable.value for index, variable in enumerate(self._variables())}

    def _lookup_dependency(self, name: str, cached_dependencies: Any = None) -> Any:
        return (cached_dependencies or self._trackable_children()).get(name)

    def _serialize_to_tensors(self) -> dict[str, tf.Tensor]:
        return {"count": tf.constant(len(self._variables()), tf.int64)}

    def _restore_from_tensors(self, restored_tensors: dict[str, tf.Tensor]) -> None:
        saved, here = int(restored_tensors["count"]), len(self._variables())
        if saved != here:
            name = getattr(self.owner, "name", type(self.owner).__name__)
            raise ValueError(
                f"the checkpoint holds {saved} variables for {name}, which has {here}; build it "
                "before restoring, and track the same objects in the order of the saved run"
            )

    def saved(self) -> list[Any]:
        """The state that a checkpoint of this holds."""
        if isinstance(self.owner, _KERAS_OBJECTS):
            return [variable.value for variable in self._variables()]
        return _state_under(self.owner)

    def held(self) -> Iterator[tuple[str, Any]]:
        """TensorFlow's own state in a Keras object's attributes, which Keras may not list."""
        if not isinstance(self.owner, _KERAS_OBJECTS):
            return
        is_layer = isinstance(self.owner, keras.Layer)
        for holder in all_layers(self.owner) if is_layer else [self.owner]:
            # Their weights belong to the vocabulary, and a layer does not read restored ones.
            if isinstance(holder, keras.layers.StringLookup | keras.layers.IntegerLookup):
                continue
            for name, value in vars(holder).items():
                for found in () if name.startswith("_self_") else _holders_in(value, set()):
                    yield from ((f"{holder.name}.{name}", v) for v in _state_under(found))


def _holders_in(value: Any, seen: set[int]) -> Iterator[Any]:
    if isinstance(value, tf.Variable | tf.Module | tf.random.Generator):
        yield value
    elif isinstance(value, dict | list | tuple) and id(value) not in seen:
        seen.add(id(value))
        for member in value.values() if isinstance(value, dict) else value:
            yield from _holders_in(member, seen)


def _state_under(root: Any) -> list[Any]:
    """The variables, tables and iterators that a checkpoint of `root` would hold."""
    if isinstance(root, tf.Variable):  # A mirrored one has its replicas below it.
        return [root]
    try:
        found = tf.train.TrackableView(root).descendants()
    except ValueError:  # It cannot be saved, which matters only to those who try.
        with contextlib.suppress(ValueError, AttributeError):
            return list(root.variables)
        return [root]
    return [
        each.value if isinstance(each, keras.Variable) else each
        for each in found
        if type(each)._serialize_to_tensors is not Trackable._serialize_to_tensors
        or isinstance(each, tf.Variable)
    ]


class Position(_Part):
    """The place in a dataset. The iterator is made when it is first needed."""

    def __init__(self) -> None:
        self.dataset: Any = None
        self._iterator: Any = None

    @property
    def iterator(self) -> Any:
        if self._iterator is None:
            self._iterator = iter(self.dataset)
        return self._iterator

    def start(self, dataset: Any) -> None:
        self.dataset, self._iterator = dataset, None

    def leave(self, exhausted: Any) -> None:
        if self._iterator is exhausted:
            self._iterator = None

    def _serialize_to_tensors(self) -> dict[str, tf.Tensor]:
        try:
            return self._saveable_iterator()._serialize_to_tensors()
        except tf.errors.OpError as error:
            raise ValueError(
                "the position in the dataset cannot be saved, as its iterator has state outside "
                "TensorFlow's reach, such as a Python generator or function, or a stateful random "
                "op. Build it from tensors or files, with stateless ops; or set context.dataset "
                f"to None to save the rest. TensorFlow says: {error.message}"
            ) from None

    def _restore_from_tensors(self, restored_tensors: dict[str, tf.Tensor]) -> Any:
        try:
            return self._saveable_iterator()._restore_from_tensors(restored_tensors)
        except tf.errors.OpError as error:
            raise ValueError(
                "the saved position does not fit this dataset; build it as in the saved run. "
                f"TensorFlow says: {error.message}"
            ) from None

    def _saveable_iterator(self) -> Any:
        if not isinstance(self.dataset, tf.data.Dataset | tf.data.Iterator | tf.data.NumpyIterator):
            raise ValueError(
                f"the position in a {type(self.dataset).__name__} cannot be saved, as its "
                "iterator is not checkpointable. Give the context a tf.data.Dataset that is not "
                "distributed, or set context.dataset to None to save the rest"
            )
        return self.iterator
