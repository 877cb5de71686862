import numpy as np
import pytest
import tensorflow as tf
import tf_slim
from tensorflow.python.ops import variable_scope

from normcheck import impl
from tests.support import noise

v1 = tf.compat.v1


@pytest.mark.parametrize("activation", [None, tf.nn.relu], ids=["linear", "relu"])
@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("center", [True, False])
def test_outputs_and_gradients_agree_with_tf_slim(center, scale, activation):
    values, dy = noise(2, 3, 5, 24)
    options = {"center": center, "scale": scale, "activation_fn": activation}
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 5, 24])
        outputs = {
            "ours": impl.layer_norm_custom(x, scope="ours", **options),
            "slim": tf.reshape(
                tf_slim.layer_norm(tf.reshape(x, [-1, 24]), scope="slim", **options), [-1, 5, 24]
            ),
        }
        results = []
        for scope, y in outputs.items():
            variables = v1.trainable_variables(scope)
            assert len(variables) == center + scale
            session.run([v.assign(noise(24, seed=k)) for k, v in enumerate(variables)])
            results.append(session.run([y, *v1.gradients(y, [x, *variables], dy)], {x: values}))
    for ours, slim in zip(*results, strict=True):
        np.testing.assert_allclose(ours, slim, rtol=0, atol=1e-4)


def variables_of(width, scope):
    with tf.GradientTape() as tape:
        impl.layer_norm_custom(noise(2, width), scope=scope)
    return {variable.ref() for variable in tape.watched_variables()}


def test_eagerly_another_width_does_not_replace_a_scopes_variables():
    first, other, again = (variables_of(width, "two_widths") for width in (4, 8, 4))
    assert len(first) == 2
    assert first == again != other


def test_each_eager_store_has_its_own_variables():
    for store in (variable_scope.EagerVariableStore() for _ in range(2)):
        with store.as_default():
            used = variables_of(4, "stored") | variables_of(4, "stored")
        assert used == {variable.ref() for variable in store.variables()}


def test_reuse_of_what_an_eager_store_lacks_raises():
    x = tf.ones([2, 4])
    with variable_scope.EagerVariableStore().as_default():
        impl.layer_norm_custom(x, scope="encoder")
        impl.layer_norm_custom(x, scope="encoder", reuse=True)
        with pytest.raises(ValueError, match="encodr/beta does not exist"):
            impl.layer_norm_custom(x, scope="encodr", reuse=True)


def test_a_custom_getter_may_find_a_reused_variable_under_another_name():
    def renamed(getter, name, *rest, **options):
        return getter(name.replace("target", "source"), *rest, **options)

    with (store := variable_scope.EagerVariableStore()).as_default():
        impl.layer_norm_custom(tf.ones([2, 4]), scope="source")
        with v1.variable_scope("target", custom_getter=renamed) as scope:
            impl.layer_norm_custom(tf.ones([2, 4]), scope=scope, reuse=True)
    assert len(store.variables()) == 2
