"""A variable that is read without an op must behave as one that the op reads."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import op_callbacks

from normcheck import impl
from normcheck.impl import _library
from normcheck.reference._dtypes import FLOATS
from tests.impl.support import step, tensors
from tests.support import python

pytestmark = pytest.mark.usefixtures("direct")


@pytest.fixture(params=[tf.Variable, keras.Variable], ids=["tf", "keras"])
def variable(request):
    return request.param


def unwatched_step(function, dy, x, *parameters):
    """As in training: the tape has to notice the variables by itself."""
    with tf.GradientTape() as tape:
        y = function(x, *parameters)
    return [y, *tape.gradient(y, list(parameters), dy)]


def test_a_training_step_runs_no_op_and_has_the_bits_of_tensors(variable, direct, monkeypatch):
    dy, x, gamma, beta = tensors()
    y, (_, *gradients) = step(impl.layer_norm, dy, x, gamma, beta)
    monkeypatch.setattr(_library, "_ops", "no ops")
    monkeypatch.setattr(direct, "_grad_ops", None)
    got = unwatched_step(impl.layer_norm, dy, x, variable(gamma), variable(beta))
    for a, b in zip(got, [y, *gradients], strict=True):
        np.testing.assert_array_equal(a, b)


@pytest.mark.parametrize("name", ["LayerNormalization", "RMSNormalization"])
@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
def test_a_layer_runs_no_op(name, policy, monkeypatch):
    layer, x = getattr(impl, name)(dtype=policy), tensors()[1]
    wanted = tf.function(layer)(x)  # As in `fit`, its variables are made while tracing.
    monkeypatch.setattr(_library, "_ops", "no ops")
    assert layer(x).numpy().tobytes() == wanted.numpy().tobytes()


def test_a_saved_models_variable_runs_no_op(tmp_path, monkeypatch):
    dy, x, gamma, _ = tensors()
    tf.saved_model.save(tf.train.Checkpoint(gamma=tf.Variable(gamma)), str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    wanted = step(impl.rms_norm, dy, x, gamma)[1][1]
    monkeypatch.setattr(_library, "_ops", "no ops")
    np.testing.assert_array_equal(unwatched_step(impl.rms_norm, dy, x, loaded.gamma)[1], wanted)


@pytest.mark.parametrize("param_dtype", FLOATS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_it_has_the_bits_of_the_op(dtype, param_dtype, variable, on_both_routes):
    for shape in [(0, 4), (3, 0), (2, 3, 33)]:
        dy, x, *parameters = tensors(shape, dtype, param_dtype)
        gamma, beta = (variable(p, dtype=param_dtype) for p in parameters)
        calls = [(impl.layer_norm, dy, tf.Variable(x), gamma, b) for b in (beta, gamma)]
        calls += [(lambda x, b: impl.layer_norm(x, None, b), dy, x, beta)]
        calls += [(impl.rms_norm, dy, x, gamma)]
        on_both_routes(lambda calls=calls: [unwatched_step(*call) for call in calls])


@pytest.mark.parametrize("sparse_before", [False, True])
@pytest.mark.parametrize(
    "update",
    [
        lambda v: v.assign(v + 1),
        lambda v: v.assign_add(tf.ones_like(v)),
        lambda v: v.scatter_add(tf.IndexedSlices([1.0], [0])),
    ],
    ids=["assign", "in place", "scatter"],
)
def test_an_update_reaches_the_next_call_but_not_the_backward_pass(update, sparse_before):
    dy, x, before, _ = tensors()
    gamma = tf.Variable(before.numpy())
    if sparse_before:  # From then on, TensorFlow writes to its memory whoever else holds it.
        gamma.sparse_read([0])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = impl.rms_norm(x, gamma)
    update(gamma)
    assert gamma[0] != before[0]
    wanted = step(impl.rms_norm, dy, x, before)[1][0]
    np.testing.assert_array_equal(tape.gradient(y, x, dy), wanted)
    np.testing.assert_array_equal(impl.rms_norm(x, gamma), impl.rms_norm(x, gamma.value()))


def test_a_tape_watches_only_the_variables_that_it_should(variable):
    _, x, *parameters = tensors()
    gamma, beta = variable(parameters[0]), variable(parameters[1], trainable=False)

    def with_gradient(**options):
        with tf.GradientTape(**options) as tape:
            if options:
                tape.watch(getattr(beta, "_value", beta))
            y = impl.layer_norm(x, gamma, beta)
        assert len(tape.watched_variables()) == 1
        return [gradient is not None for gradient in tape.gradient(y, [gamma, beta])]

    assert with_gradient() == [True, False]
    assert with_gradient(watch_accessed_variables=False) == [False, True]


def test_recomputing_finds_the_variables(variable):
    dy, x, *parameters = tensors()
    gamma, beta = map(variable, parameters)
    recomputed = tf.recompute_grad(lambda x: impl.layer_norm(x, gamma, beta))
    got = unwatched_step(lambda x, *_: recomputed(x), dy, x, gamma, beta)
    np.testing.assert_array_equal(got[1:], step(impl.layer_norm, dy, x, *parameters)[1][1:])


def test_higher_derivatives_and_forward_mode(on_both_routes):
    dy, x, *parameters = tensors()
    gamma, beta = map(tf.Variable, parameters)

    def derivatives():
        with (
            tf.autodiff.ForwardAccumulator(gamma, parameters[1]) as forward,
            tf.GradientTape() as outer,
        ):
            y, dx = step(impl.layer_norm, dy, x, gamma, beta)
        return forward.jvp([y, dx[0]]), outer.gradient(dx[0], gamma, dy)

    on_both_routes(derivatives)


def test_a_keras_variable_has_the_value_of_its_stateless_scope():
    _, x, gamma, other = tensors()
    weight = keras.Variable(gamma)
    with keras.StatelessScope([(weight, other)]):
        np.testing.assert_array_equal(impl.rms_norm(x, weight), impl.rms_norm(x, other))


def test_a_cached_value_is_what_tensorflow_reads():
    _, x, gamma, other = tensors()
    cached = tf.Variable(gamma, caching_device="CPU:0")
    cached.assign(other)
    wanted = impl.layer_norm(x, tf.convert_to_tensor(cached))
    for given in (cached, keras.Variable(cached)):
        np.testing.assert_array_equal(impl.layer_norm(x, given), wanted)


def test_a_function_lists_a_variable_that_its_init_scope_reads():
    _, x, gamma, _ = tensors()
    gamma = keras.Variable(gamma)

    @tf.function
    def function():
        with tf.init_scope():
            return impl.rms_norm(x, gamma)

    assert len(function.get_concrete_function().variables) == 1


def test_a_tape_watches_a_mirrored_variable_for_its_component():
    _, x, gamma, _ = tensors()
    strategy = tf.distribute.MirroredStrategy(["CPU:0"])
    with strategy.scope():
        mirrored = tf.Variable(gamma)

    def is_watched():
        with tf.GradientTape() as tape:
            impl.layer_norm(x, mirrored.values[0])
        return [variable is mirrored for variable in tape.watched_variables()]

    assert strategy.run(is_watched) == [True]


def test_an_op_callback_sees_the_read():
    _, x, gamma, _ = tensors()
    gamma, seen = keras.Variable(gamma), []

    def note(op_type, *_, **__):
        seen.append(op_type)

    op_callbacks.add_op_callback(note)
    try:
        impl.rms_norm(x, gamma)
    finally:
        op_callbacks.remove_op_callback(note)
    assert seen == ["ReadVariableOp", "NormcheckRmsNorm"]


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (np.ones(5, np.float32), ValueError, "gamma has 5 elements"),
        (np.ones(8, np.int32), TypeError, "gamma has dtype int32"),
    ],
)
def test_a_wrong_variable_gets_the_usual_error(value, error, message, variable):
    with pytest.raises(error, match=message):
        impl.layer_norm(tensors()[1], variable(value, dtype=value.dtype.name))


def test_queued_writes_come_first_and_other_kinds_of_variable_are_read():
    source = """
        import time, numpy as np, tensorflow as tf
        from tensorflow.python.eager import context
        from normcheck import impl
        x, gamma = tf.ones([1, 2]), tf.Variable([1.0, 1.0])
        print(impl.rms_norm(x, gamma, 0.0).numpy()[0, 0])
        with context.execution_mode(context.ASYNC):
            late = tf.numpy_function(lambda: time.sleep(0.5) or np.float32([2, 2]), [], tf.float32)
            tf.raw_ops.AssignVariableOp(resource=gamma.handle, value=late)
            print(impl.rms_norm(x, gamma, 0.0).numpy()[0, 0])

        with tf.distribute.MirroredStrategy().scope():
            print(impl.rms_norm(x, tf.Variable([3.0, 3.0]), 0.0).numpy()[0, 0])

        # A handle that names its variable, and does not hold it.
        gamma._handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[2], shared_name="gamma")
        gamma.assign([4.0, 4.0])
        print(impl.rms_norm(x, gamma, 0.0).numpy()[0, 0])
    """
    assert python(source).split() == ["1.0", "2.0", "3.0", "4.0"]
