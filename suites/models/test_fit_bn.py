"""`fit_bn` gives the pooled statistics of what each layer saw, and changes nothing else."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from normcheck import impl, reference
from normcheck.suites.models._support import (
    assert_same_bits,
    assert_same_model,
    assert_within,
    examples,
    noise,
    randomise,
)

BatchNorm = keras.layers.BatchNormalization
X = np.array([[0], [2], [10], [12]], np.float32)


def around(*layers, shape=(1,)):
    return keras.Sequential([keras.Input(shape), *layers])


def assert_statistics(layer, seen):
    """`seen` has one column for each channel."""
    for name, got in (("mean", layer.moving_mean), ("variance", layer.moving_variance)):
        for column, value in zip(seen.T, got.numpy(), strict=True):
            assert_within(reference.expect_reduce(column, name, level="strict", dtype="f4"), value)


class Halves(keras.utils.PyDataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return X[2 * index : 2 * index + 2], X[:2]


SOURCES = {
    "array": lambda: ((X,), {"batch_size": 2}),
    "positional": lambda: ((X, X, 2, 5), {"verbose": 0, "shuffle": True}),
    "dataset": lambda: ((tf.data.Dataset.from_tensor_slices((X, X)).batch(2),), {}),
    "endless": lambda: ((tf.data.Dataset.from_tensors(X).repeat(),), {"steps_per_epoch": 3}),
    "generator": lambda: ((((batch,) for batch in (X[:1], X[1:])),), {}),
    "py_dataset": lambda: ((), {"x": Halves()}),
    "held_out": lambda: ((np.concatenate([X, X + 99]),), {"validation_split": 0.5}),
}


@pytest.mark.parametrize("source", SOURCES)
def test_data_is_taken_as_by_fit(source):
    model = around(BatchNorm())
    args, kwargs = SOURCES[source]()
    impl.fit_bn(model, *args, **kwargs)
    assert [float(weight[0]) for weight in model.get_weights()] == [1, 0, 6, 26]


@examples(15)
@given(st.integers(1, 30), st.integers(4, 9), st.sampled_from([0, 10, 1e4]), st.integers(1, 2))
def test_statistics_do_not_depend_on_the_batches_or_the_offset(rows, batch_size, offset, axis):
    x = noise(rows, 3, 2) + np.float32(offset)
    layer = BatchNorm(axis)
    impl.fit_bn(around(around(layer, shape=(3, 2)), shape=(3, 2)), x, batch_size=batch_size)
    assert_statistics(layer, np.moveaxis(x, axis, -1).reshape(-1, x.shape[axis]))


@pytest.mark.parametrize("arguments", [{}, {"trainable": False}, {"renorm": True}])
def test_a_later_layer_sees_data_normalised_by_its_batch(arguments):
    first, second = BatchNorm(epsilon=3.0, **arguments), BatchNorm()
    impl.fit_bn(around(first, second), X, batch_size=2)
    assert_statistics(first, X)
    assert_statistics(second, np.array([[-0.5], [0.5]], np.float32))
    assert first.trainable == arguments.get("trainable", True)


def test_masked_steps_are_not_counted():
    tokens = np.array([[1, 2, 0], [3, 0, 0], [0, 0, 0]])
    embedding, layer = keras.layers.Embedding(4, 2, mask_zero=True), BatchNorm()
    impl.fit_bn(around(embedding, layer, shape=(3,)), tokens, batch_size=1)
    assert_statistics(layer, embedding.get_weights()[0][1:])


def test_a_layer_inside_a_wrapper_is_reached():
    x, layer = noise(5, 3, 2), BatchNorm()
    impl.fit_bn(around(keras.layers.TimeDistributed(layer), shape=(3, 2)), x, batch_size=3)
    assert_statistics(layer, x.reshape(-1, 2))


class Shifted(BatchNorm):
    def call(self, inputs, training=None):
        return super().call(inputs + 1, training=training)


class Stubborn(keras.Model):
    """Traced, with dropout and noise that ignore the mode."""

    def __init__(self):
        super().__init__()
        self.dropout, self.norm = keras.layers.Dropout(0.5), Shifted()
        self.noise, self.dense = keras.layers.GaussianNoise(0.1), keras.layers.Dense(1)

    @tf.function
    def call(self, x):
        return self.dense(self.noise(self.norm(self.dropout(x, training=True)), training=True))


def everything(model):
    variables = model.variables + model.optimizer.variables + model.metrics_variables
    values = {variable.path: variable.numpy() for variable in variables}
    layers = [(type(n), n.trainable, sorted(vars(n))) for n in model.layers]
    return values, [layers, model.norm.momentum, tf.config.functions_run_eagerly()]


@pytest.fixture
def stubborn():
    model = Stubborn()
    model(X)
    randomise(model).compile("adam", "mse")
    model.optimizer.build(model.trainable_variables)
    return model


def test_dropout_is_off_and_nothing_else_changes(stubborn):
    before, settings = everything(stubborn)
    impl.fit_bn(stubborn, X, X, batch_size=2)
    after, settings_after = everything(stubborn)
    assert_statistics(stubborn.norm, X + 1)
    changed = [path for path in before if not np.array_equal(before[path], after[path])]
    assert changed == [stubborn.norm.moving_mean.path, stubborn.norm.moving_variance.path]
    assert settings_after == settings


def breaking():
    yield from [(X,)] * 4
    raise OSError("the disk is gone")


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        (breaking, OSError, "disk is gone"),
        (lambda: X * np.nan, ValueError, "would not be finite"),
        (lambda: tf.data.Dataset.from_tensors(X).take(0), ValueError, "no batches"),
        (lambda: tf.data.Dataset.from_tensors(X).repeat(), ValueError, "steps_per_epoch"),
    ],
)
def test_a_failure_changes_nothing(stubborn, data, error, message):
    before, settings = everything(stubborn)
    with pytest.raises(error, match=message):
        impl.fit_bn(stubborn, data())
    after, settings_after = everything(stubborn)
    assert_same_bits(after, before)
    assert settings_after == settings


def test_renorm_does_not_fall_back_to_its_old_statistics():
    layer = BatchNorm(renorm=True)
    model = around(layer)
    impl.fit_bn(model, X)
    model(X, training=True)
    assert_same_model(
        [layer.moving_mean.numpy(), layer.moving_variance.numpy()], [X[1] * 3, X[1] * 13]
    )


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="not BatchNormalization"):
        impl.fit_bn(BatchNorm(), X)
    with pytest.raises(ValueError, match="not built"):
        impl.fit_bn(keras.Sequential([BatchNorm()]), X)
    with pytest.raises(TypeError, match="batchsize"):
        impl.fit_bn(around(BatchNorm()), X, batchsize=2)
    with pytest.warns(UserWarning, match="no BatchNormalization"):
        impl.fit_bn(around(keras.layers.Dense(1)), X)
