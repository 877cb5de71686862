"""The norms under TensorFlow's transforms: higher derivatives, forward mode and vectorising."""

import numpy as np
import pytest
import tensorflow as tf

from normcheck import impl
from tests.impl.test_norms import forward_and_backward, inputs, norms
from tests.support import noise


def textbook(norm, x, gamma=1.0, beta=0.0, axis=-1):
    d = x - tf.reduce_mean(x, axis, keepdims=True) if norm == "layer_norm" else x
    return d * tf.math.rsqrt(tf.reduce_mean(d * d, axis, keepdims=True) + 0.01) * gamma + beta


def higher_derivatives(function, dy, *arguments):
    with tf.GradientTape() as outer:
        outer.watch(arguments)
        with tf.GradientTape() as inner:
            inner.watch(arguments)
            loss = tf.reduce_sum(tf.sin(function(*arguments)) * dy)
        penalty = sum(tf.reduce_sum(g**2) for g in inner.gradient(loss, arguments))
    with tf.autodiff.ForwardAccumulator(arguments, tuple(map(tf.cos, arguments))) as forward:
        y = function(*arguments)
    return *outer.gradient(penalty, arguments), forward.jvp(y)


@norms
@pytest.mark.parametrize("mode", ["eager", "graph", "xla"])
def test_second_derivatives_and_forward_mode(norm, mode):
    given = inputs(norm, (3, 5), [5], np.float64, np.float64)

    def ours(*given):
        return higher_derivatives(lambda *a: getattr(impl, norm)(*a, epsilon=0.01), *given)

    got = (ours if mode == "eager" else tf.function(ours, jit_compile=mode == "xla"))(*given)
    wanted = higher_derivatives(lambda *arguments: textbook(norm, *arguments), *given)
    for a, b in zip(got, wanted, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-10, atol=1e-12)


@norms
@pytest.mark.parametrize("count", [1, 3], ids=["no parameters", "parameters"])
def test_forward_mode_around_a_function(norm, count):
    dy, *arguments = inputs(norm, (2, 3, 5), [3, 5], np.float64, np.float64)[: 1 + count]

    def tangents(function):
        with tf.autodiff.ForwardAccumulator(arguments, list(map(tf.cos, arguments))) as forward:
            with tf.GradientTape() as tape:
                tape.watch(arguments)
                y = arguments[0] + function(*arguments)
            gradients = tape.gradient(y, arguments, dy * y)
        return forward.jvp([y, *gradients])

    got = tangents(tf.function(lambda *a: getattr(impl, norm)(*a, epsilon=0.01, axis=(1, 2))))
    wanted = tangents(lambda *a: textbook(norm, *a, axis=(1, 2)))
    for a, b in zip(got, wanted, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-10, atol=1e-12)


def test_a_second_derivative_inside_a_recomputed_block():
    def derivative(function):
        def block(x):
            return tf.gradients(tf.gradients(tf.sin(x + function(x)), x)[0] ** 2, x)[0]

        return tf.function(tf.recompute_grad(block))(tf.constant(noise(3, 5, dtype=np.float64)))

    got = derivative(lambda x: impl.layer_norm(x, epsilon=0.01))
    np.testing.assert_allclose(got, derivative(lambda x: textbook("layer_norm", x)), rtol=1e-9)


@norms
@pytest.mark.parametrize("mapped", [(0,), (1,), (0, 1), (2,), (3,), (0, 1, 2, 3)], ids=str)
@pytest.mark.parametrize(
    ("shape", "axis", "dtype"), [((5,), (0,), np.float32), ((2, 3, 5), (1, 2), np.float16)]
)
def test_a_vectorised_map_needs_no_loop_and_equals_one(norm, mapped, shape, axis, dtype):
    given = inputs(norm, shape, shape[axis[0] :], dtype)
    stacks = [tf.stack([value, tf.cos(value), value**2]) for value in given]

    def one(index):
        pairs = enumerate(zip(given, stacks, strict=True))
        chosen = [tf.gather(stack, index) if k in mapped else v for k, (v, stack) in pairs]
        return tf.nest.flatten(forward_and_backward(norm, axis)(*chosen))

    got = tf.vectorized_map(one, tf.range(3), fallback_to_while_loop=False)
    for a, b in zip(got, map(tf.stack, zip(*map(one, range(3)), strict=True)), strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        np.testing.assert_allclose(a, b, rtol=2 * np.finfo(a.dtype.name).eps, atol=1e-5)


def test_xla_differentiates_a_vectorised_map():
    def gradient(function):
        return tf.function(
            lambda x: tf.gradients(tf.sin(tf.vectorized_map(function, x)), x)[0], jit_compile=True
        )(noise(3, 5, dtype=np.float64))

    got = gradient(lambda x: impl.rms_norm(x, epsilon=0.01))
    np.testing.assert_allclose(got, gradient(lambda x: textbook("rms_norm", x)), rtol=1e-9)


def test_a_mapped_epsilon_is_looped_over():
    x, epsilons = noise(2, 5), np.array([0.1, 3.0])
    got = tf.vectorized_map(lambda epsilon: impl.layer_norm(x, epsilon=epsilon), epsilons)
    assert (got.numpy() == [impl.layer_norm(x, epsilon=e) for e in epsilons]).all()


def test_a_mapped_gamma_of_another_shape_is_refused():
    @tf.function(input_signature=[tf.TensorSpec([None] * 3)])
    def mapped(gammas):
        return tf.vectorized_map(lambda g: impl.rms_norm(noise(2, 5), g, axis=(0, 1)), gammas)

    assert mapped(noise(3, 2, 5)).shape == (3, 2, 5)
    with pytest.raises(tf.errors.InvalidArgumentError, match="shape of the normalised axes"):
        mapped(noise(3, 5, 2))
