"""Our layers can stand wherever Keras' own do."""

import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from normcheck import impl, reference
from normcheck.impl import _arguments
from normcheck.suites.models._support import (
    assert_same_bits,
    assert_same_model,
    assert_within,
    examples,
    fused_ops,
    noise,
    randomise,
)

NAMES = ["LayerNormalization", "RMSNormalization"]
POLICIES = ["float32", "float64", "float16", "bfloat16", "mixed_float16", "mixed_bfloat16"]
shapes = st.lists(st.integers(2, 5), min_size=2, max_size=4)
epsilons = st.sampled_from([1e-6, 1e-3, 0.5])


def pair(name, shape, **arguments):
    layers = [getattr(module, name)(name="norm", **arguments) for module in (impl, keras.layers)]
    for layer in layers:
        layer.build(tuple(shape))
    return [randomise(layer) for layer in layers]


def axes_of(shape):
    one = st.integers(0, len(shape) - 1)
    spelt = st.tuples(one, st.booleans()).map(lambda a: a[0] - len(shape) * a[1])
    return spelt | st.lists(spelt, min_size=1, unique_by=lambda a: a % len(shape))


def value(weight):
    return None if weight is None else weight.numpy()


@pytest.mark.parametrize("name", NAMES)
def test_arguments_defaults_and_weight_names_are_keras(name):
    ours, theirs = pair(name, (2, 3))
    assert inspect.signature(ours.__init__) == inspect.signature(theirs.__init__)
    assert ours.get_config() == theirs.get_config()
    assert [w.path for w in ours.weights] == [w.path for w in theirs.weights]
    assert keras.saving.get_registered_name(type(ours)) == f"normcheck>{name}"
    assert fused_ops(ours, noise(2, 3)) == 1


@examples(40)
@given(st.data(), shapes, epsilons, st.booleans(), st.booleans(), st.sampled_from(POLICIES))
def test_layer_norm_and_its_gradients_match_the_gold(data, shape, epsilon, center, scale, policy):
    axis = data.draw(axes_of(shape))
    arguments = {"axis": axis, "epsilon": epsilon, "center": center, "scale": scale}
    ours, theirs = pair("LayerNormalization", shape, dtype=policy, **arguments)
    x, dy = (tf.cast(noise(*shape, seed=seed), ours.compute_dtype) for seed in (1, 2))
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = ours(x)
    gradients = tape.gradient(y, [x, *ours.weights], dy)

    assert y.dtype == theirs(x).dtype
    gamma, beta = value(theirs.gamma), value(theirs.beta)
    assert_within(reference.expect_layer_norm(x.numpy(), gamma, beta, epsilon, axis), y)
    dx, dgamma, dbeta = reference.expect_layer_norm_grad(
        dy.numpy(), x.numpy(), gamma, epsilon, axis
    )
    for expected, got in zip([dx] + [dgamma] * scale + [dbeta] * center, gradients, strict=True):
        assert_within(expected, got)


@examples(25)
@given(st.data(), shapes, epsilons, st.sampled_from(POLICIES))
def test_rms_norm_over_the_last_axes_matches_the_gold(data, shape, epsilon, policy):
    axis = list(range(-data.draw(st.integers(1, len(shape))), 0))
    ours, theirs = pair("RMSNormalization", shape, axis=axis, epsilon=epsilon, dtype=policy)
    x = tf.cast(noise(*shape), ours.compute_dtype)
    y = ours(x)
    assert y.dtype == theirs(x).dtype
    # Under mixed precision, Keras rounds this layer's scale to the compute dtype.
    scale = tf.cast(theirs.scale.value, x.dtype).numpy()
    assert_within(reference.expect_rms_norm(x.numpy(), scale, epsilon, axis), y)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("axis", [-1, 2, [2], (-1,)], ids=str)
@pytest.mark.parametrize("wrap", [tf.constant, tf.Variable, keras.Variable])
def test_over_the_last_axis_the_op_checks_the_shapes(name, axis, wrap, monkeypatch):
    ours, theirs = pair(name, (4, 4, 4), axis=axis)
    x = noise(4, 4, 4)
    monkeypatch.delattr(_arguments, "negative_axes")
    assert_same_model(ours(wrap(x)), theirs(x))


@pytest.mark.parametrize("axis", [1, [0, 1], [1, -1], [0, 2]])
def test_rms_norm_over_other_axes_applies_its_scale_as_keras_does(axis):
    ours, theirs = pair("RMSNormalization", (4, 4, 4), axis=axis)
    assert_same_model(ours(noise(4, 4, 4)), theirs(noise(4, 4, 4)))


def test_rms_norm_scales_along_its_axis_where_keras_cannot_broadcast():
    ours, _ = pair("RMSNormalization", (2, 3, 4), axis=1)
    x = noise(2, 3, 4)
    assert_within(reference.expect_rms_norm(x, ours.scale.numpy(), axis=1), ours(x))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_input_of_another_dtype_comes_out_as_from_keras(name, dtype):
    ours, theirs = pair(name, (2, 3), dtype="mixed_bfloat16")
    x = tf.cast(10 * noise(2, 3), dtype)
    assert ours(x).dtype == theirs(x).dtype


@pytest.mark.filterwarnings("ignore:You passed `rms_scaling")
def test_rms_scaling_keeps_keras_formula():
    ours, theirs = pair("LayerNormalization", (2, 5), rms_scaling=True)
    assert_same_bits(ours(noise(2, 5)), theirs(noise(2, 5)))


@pytest.mark.filterwarnings("ignore:.*does not support masking")
@pytest.mark.parametrize("name", NAMES)
def test_a_mask_passes_through_exactly_where_it_does_in_keras(name):
    x = keras.layers.Embedding(5, 3, mask_zero=True)(np.array([[1, 2, 0]]))
    ours, theirs = (getattr(layer(x), "_keras_mask", None) for layer in pair(name, x.shape))
    assert_same_bits(ours, theirs)
    assert name != "LayerNormalization" or ours.numpy().tolist() == [[True, True, False]]


def stack(module):
    layers = [keras.layers.Dense(6), module.LayerNormalization(), module.RMSNormalization()]
    return keras.Sequential([keras.Input((4,)), *layers])


@pytest.mark.parametrize("modules", [(impl, keras.layers), (keras.layers, impl)])
def test_weights_load_in_both_directions(modules, tmp_path):
    source, target = map(stack, modules)
    randomise(source).save_weights(tmp_path / "model.weights.h5")
    target.load_weights(tmp_path / "model.weights.h5")
    assert_same_bits(target.get_weights(), source.get_weights())


def test_training_under_xla_follows_keras():
    models = [randomise(stack(module)) for module in (impl, keras.layers)]
    for model in models:
        model.compile(keras.optimizers.SGD(0.1), "mse", jit_compile=True)
        assert model.jit_compile
        history = model.fit(noise(8, 4), noise(8, 6, seed=1), epochs=3, shuffle=False, verbose=0)
        assert history.history["loss"][-1] < history.history["loss"][0]
    assert_same_model(*(model.get_weights() for model in models))
