"""A Context holds what it is given, and a checkpoint of it holds everything."""

import itertools
import tempfile
import threading
import warnings

import keras
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from normcheck import impl
from normcheck.suites.models._support import assert_same_bits, examples, noise


def carry_over(source, target):
    with tempfile.TemporaryDirectory() as folder:
        path = tf.train.Checkpoint(context=source).save(f"{folder}/checkpoint")
        tf.train.Checkpoint(context=target).restore(path).assert_consumed()


def test_each_context_starts_empty_with_its_own_int64_step():
    first, second = impl.Context(), impl.Context()
    first.global_step.assign_add(1)
    assert (int(first.global_step), int(second.global_step)) == (1, 0)
    assert first.global_step.dtype == tf.int64
    assert first.metrics == ()
    assert first.log_eval_mode is impl.LogEvalMode.TEST
    assert first.dataset is first.checkpoint is first.exception is first.current_batch is None


def test_properties_give_back_what_was_given_and_only_three_can_be_set():
    given = {
        "metrics": [keras.metrics.Mean()],
        "dataset": tf.data.Dataset.range(3),
        "log_eval_mode": impl.LogEvalMode.TRAIN,
        "global_step": tf.Variable(5),
        "checkpoint": tf.train.Checkpoint(),
    }
    context = impl.Context(*given.values())
    for name, value in given.items():
        assert getattr(context, name) is value
    for name in given.keys() - {"dataset"}:
        with pytest.raises(AttributeError):
            setattr(context, name, None)
    for name in ("dataset", "exception", "current_batch"):
        setattr(context, name, value := {"a": [1]})
        assert getattr(context, name) is value


@examples(12)
@given(st.integers(1, 5), st.integers(0, 11))
def test_a_restored_context_goes_on_with_the_same_batches(length, consumed):
    def endless(context):
        return map(int, itertools.chain.from_iterable(itertools.repeat(context)))

    source, target = (
        impl.Context(dataset=tf.data.Dataset.range(length).shuffle(5, seed=1)) for _ in range(2)
    )
    batches = endless(source)
    source.global_step.assign(len(list(itertools.islice(batches, consumed))))
    carry_over(source, target)
    assert int(target.global_step) == consumed
    assert list(itertools.islice(endless(target), 12)) == list(itertools.islice(batches, 12))


def test_an_asynchronous_save_holds_the_position_at_the_time_of_the_call(tmp_path, monkeypatch):
    context = impl.Context([keras.metrics.Sum()], tf.data.Dataset.range(9))
    checkpoint = tf.train.Checkpoint(context=context)
    options = tf.train.CheckpointOptions(enable_async=True)
    checkpoint.save(tmp_path / "first", options)
    checkpoint.sync()

    moved_on, write = threading.Event(), tf.train.Checkpoint._write
    monkeypatch.setattr(
        tf.train.Checkpoint, "_write", lambda *a, **k: moved_on.wait(60) and write(*a, **k)
    )
    next(context.iterator)
    path = checkpoint.save(tmp_path / "second", options)
    next(context.iterator)
    moved_on.set()
    checkpoint.sync()
    checkpoint.restore(path)
    assert int(next(context.iterator)) == 1


def test_an_iterator_can_stand_for_the_dataset():
    source, target = (impl.Context(dataset=iter(tf.data.Dataset.range(4))) for _ in range(2))
    next(source.dataset)
    carry_over(source, target)
    assert int(next(target.dataset)) == 1


class Counting(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense, self.dropout = keras.layers.Dense(2), keras.layers.Dropout(0.5)
        self.seen = keras.metrics.Sum()

    def call(self, x):
        self.seen.update_state(x)
        return self.dropout(self.dense(x), training=True)


def parts(seed):
    keras.utils.set_random_seed(seed)
    model = Counting()
    model(noise(1, 3, seed=seed))
    return model, keras.optimizers.Adam(), keras.metrics.Mean()


def values(model, optimizer, metric):
    variables = model.variables + model.seen.variables + optimizer.variables + metric.variables
    return [variable.numpy() for variable in variables]


@pytest.mark.parametrize("tracks_first", [True, False])
def test_weights_seeds_slots_and_metrics_are_restored(tracks_first, tmp_path):
    model, optimizer, metric = saved = parts(0)
    source = impl.Context({"loss": metric})
    source.track(model, optimizer)
    optimizer.apply([tf.ones_like(w) for w in model.trainable_weights], model.trainable_weights)
    metric.update_state(3.0)
    path = tf.train.Checkpoint(context=source).save(tmp_path / "checkpoint")

    model, optimizer, metric = restored = parts(1)
    target = impl.Context({"loss": metric})
    if tracks_first:
        target.track(model, optimizer)
    status = tf.train.Checkpoint(context=target).restore(path)
    target.track(model, optimizer)
    status.assert_consumed()
    assert_same_bits(values(*restored), values(*saved))


def test_plain_tensorflow_objects_can_be_tracked():
    source, target = impl.Context(), impl.Context()
    modules = tf.Module(), tf.Module()
    for context, module, value in zip((source, target), modules, (1.0, 2.0), strict=True):
        module.weight = tf.Variable(value)
        context.track(module)
    carry_over(source, target)
    assert float(modules[1].weight) == 1


def test_state_that_has_no_variable_to_go_into_is_an_error():
    source, target = (impl.Context([keras.metrics.F1Score()]) for _ in range(2))
    source.metrics[0].update_state([[1.0, 0.0]], [[0.7, 0.3]])
    with pytest.raises(ValueError, match=r"holds 4 variables for f1_score.*build it"):
        carry_over(source, target)


def generated():
    spec = tf.TensorSpec([], tf.int32)
    return tf.data.Dataset.from_generator(lambda: range(2), output_signature=spec)


@pytest.mark.parametrize("dataset", [generated, lambda: [0, 1]])
def test_a_position_that_cannot_be_saved_is_a_clear_error(dataset, tmp_path):
    context = impl.Context(dataset=dataset())
    assert [int(batch) for batch in context] == [0, 1]
    checkpoint = tf.train.Checkpoint(context=context)
    with pytest.raises(ValueError, match=r"position in .* cannot be saved"):
        checkpoint.save(tmp_path / "checkpoint")
    assert not list(tmp_path.iterdir())
    context.dataset = None
    assert tf.train.list_variables(checkpoint.save(tmp_path / "checkpoint"))


def test_the_keys_in_a_checkpoint_never_change(tmp_path):
    context = impl.Context([keras.metrics.Sum()], tf.data.Dataset.range(2))
    layer = keras.layers.RMSNormalization()
    layer.build((1, 2))
    context.track(layer)
    path = tf.train.Checkpoint(context=context).write(tmp_path / "checkpoint")
    assert {key.replace("/.ATTRIBUTES", "") for key, _ in tf.train.list_variables(path)} == {
        "_CHECKPOINTABLE_OBJECT_GRAPH",
        "context/step/VARIABLE_VALUE",
        "context/position/_STATE",
        "context/metric_0/count",
        "context/metric_0/0/VARIABLE_VALUE",
        "context/tracked_0/count",
        "context/tracked_0/0/VARIABLE_VALUE",
    }


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="log_eval_mode"):
        impl.Context(log_eval_mode="test")
    with pytest.raises(TypeError, match="global_step"):
        impl.Context(global_step=1.5)
    with pytest.raises(TypeError, match="a str cannot be checkpointed"):
        impl.Context().track("model")
    with pytest.raises(ValueError, match="no dataset"):
        list(impl.Context())


@pytest.mark.parametrize(
    "state", [lambda: tf.Variable(1.0), tf.Module, lambda: tf.random.Generator.from_seed(1)]
)
def test_tensorflows_state_in_a_keras_model_draws_a_warning_until_it_is_tracked(state, tmp_path):
    context, model = impl.Context(), parts(0)[0]
    model.dense.extras = [state()]
    model.dense.extras[0].weight = tf.Variable(2.0)
    context.track(model)
    with pytest.warns(RuntimeWarning, match=r"does not save dense.*\.extras"):
        tf.train.Checkpoint(context=context).save(tmp_path / "checkpoint")
    context.track(model.dense.extras[0])
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        tf.train.Checkpoint(context=context).save(tmp_path / "checkpoint")


def unsaved(context, folder):
    with warnings.catch_warnings(record=True, action="always") as caught:
        tf.train.Checkpoint(context=context).save(folder / "checkpoint")
    return {str(each.message).split()[5] for each in caught if "not save" in str(each.message)}


def test_tensorflows_state_is_found_at_any_depth_and_in_a_metric(tmp_path):
    model, metric = parts(0)[0], keras.metrics.Mean(name="mean")
    model.dense.extras, metric.extra = {"a": [(tf.Variable(1.0), 1)]}, tf.Variable(1.0)
    context = impl.Context([metric])
    context.track(model)
    assert unsaved(context, tmp_path) == {f"{model.dense.name}.extras,", "mean.extra,"}


def test_state_that_is_saved_by_another_way_draws_no_warning(tmp_path):
    model, module, alone = parts(0)[0], tf.Module(), tf.Variable(1.0)
    module.weight = tf.Variable(2.0)
    (stateless := tf.Module()).sizes = {0: [1, 2]}
    model.dense.extras = [module.weight, alone, model.dense.kernel.value, stateless]
    context = impl.Context([alone])
    context.track(model)
    context.track(module)
    assert not unsaved(context, tmp_path)


@pytest.mark.parametrize("state", ["a Keras layer", "a table", "what cannot be saved"])
def test_any_state_in_a_module_draws_the_warning(state, tmp_path):
    model, module = parts(0)[0], tf.Module()
    module.state = {
        "a Keras layer": lambda: parts(1)[0],
        "a table": lambda: tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0),
        "what cannot be saved": lambda: {1: tf.Variable(1.0)},
    }[state]()
    model.dense.extras = module
    context = impl.Context()
    context.track(model)
    assert unsaved(context, tmp_path) == {f"{model.dense.name}.extras,"}
