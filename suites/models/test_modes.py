"""In test mode a program computes what the model does in inference, or the conversion raises."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.training import moving_averages

from normcheck.impl import graph
from normcheck.suites.models._graphs import exported_program, nodes_of, program_of, session_of, v1
from normcheck.suites.models._support import (
    assert_same_bits,
    assert_same_model,
    examples,
    noise,
    op_types,
    randomise,
)

X = noise(5, 2, 2, 3)
MEAN, VARIANCE = noise(3, seed=1), 1 + noise(3, seed=2) ** 2
ONES, ZEROS = np.ones(3, np.float32), np.zeros(3, np.float32)
NORMALISED = (X - MEAN) / np.sqrt(VARIANCE + 1e-3)


def program_for(layer, dtype=tf.float32, **arguments):
    def build():
        tf.identity(layer(v1.placeholder(dtype, [None, 2, 2, 3], "x")), "y")

    return program_of(build, **arguments)


def infer(program, x=X):
    with session_of(program) as session:
        before = session.run(v1.global_variables())
        y = session.run("y:0", {"x:0": x})
        session.run(v1.get_collection("update_ops"), {"x:0": x})
        assert_same_bits(session.run(v1.global_variables()), before)
    return y


def statistics(resource=True):
    return [
        v1.get_variable(name, initializer=value, trainable=False, use_resource=resource)
        for name, value in (("mean", MEAN), ("variance", VARIANCE))
    ]


def average(variables, values, zero_debias=False):
    updates = [
        moving_averages.assign_moving_average(variable, value, 0.9, zero_debias)
        for variable, value in zip(variables, values, strict=True)
    ]
    for update in updates:
        v1.add_to_collection("update_ops", update)
    return updates


def fused_then_averaged(x, resource=True):
    y, *batch = v1.nn.fused_batch_norm(x, ONES, ZEROS)
    with tf.control_dependencies(average(statistics(resource), batch)):
        return tf.identity(y)


def fused_with_its_own_average(x, resource=True):
    moving = statistics(resource)
    y, *new = v1.nn.fused_batch_norm(x, ONES, ZEROS, *moving, exponential_avg_factor=0.1)
    for variable, value in zip(moving, new, strict=True):
        v1.add_to_collection("update_ops", v1.assign(variable, value))
    return y


def spelt_out(x, resource=True, zero_debias=False):
    batch = tf.nn.moments(x, [0, 1, 2])
    average(statistics(resource), batch, zero_debias)
    return tf.nn.batch_normalization(x, *batch, None, None, 1e-3)


@pytest.mark.parametrize("resource", [True, False])
@pytest.mark.parametrize("norm", [fused_then_averaged, fused_with_its_own_average, spelt_out])
def test_batch_norm_uses_its_moving_statistics_and_stops_updating_them(norm, resource):
    program = program_for(lambda x: norm(x, resource))
    original = graph.clone_program(program)
    clone = graph.clone_program(program, for_test=True)
    assert program == original
    assert_same_model(infer(clone), NORMALISED)
    assert "update_ops" not in clone.collection_def
    graph.set_op_attr(program, is_test=True)
    assert program == clone == graph.clone_program(clone, for_test=True)


def test_fused_batch_norm_is_converted_inside_a_function():
    def norm(x, mean, variance):
        y, *new = v1.nn.fused_batch_norm(x, ONES, ZEROS, mean, variance, exponential_avg_factor=0.1)
        mean.assign(new[0])
        variance.assign(new[1])
        return y

    program = program_for(lambda x: tf.function(norm)(x, *statistics()))
    assert_same_model(infer(graph.clone_program(program, for_test=True)), NORMALISED)


DROPOUTS = [
    tf.nn.dropout,
    lambda x, rate: tf.nn.dropout(x, v1.placeholder_with_default(tf.cast(rate, x.dtype), [])),
    lambda x, rate: tf.nn.dropout(x, rate, noise_shape=[1, 2, 1, 3]),
    lambda x, rate: tf.nn.experimental.stateless_dropout(x, rate, [1, 2]),
    lambda x, rate: tf.cond(tf.size(x) > 0, lambda: tf.nn.dropout(x, rate), lambda: -x),
    lambda x, rate: tf.function(lambda x: tf.nn.dropout(x, rate))(x),
    lambda x, rate: (
        x * (1 / (1 - rate)) * tf.cast(tf.random.uniform([], 0, 1, x.dtype) >= rate, x.dtype)
    ),
]


@pytest.mark.parametrize("dropout", DROPOUTS)
@examples(5)
@given(st.floats(0.01, 0.99), st.sampled_from([tf.float16, tf.float32, tf.float64]), st.booleans())
def test_dropout_becomes_the_identity(dropout, rate, dtype, v2):
    program = program_for(lambda x: dropout(dropout(x, rate), rate), dtype, control_flow_v2=v2)
    graph.set_op_attr(program, is_test=True)
    x = X.astype(dtype.as_numpy_dtype)
    assert_same_bits(infer(program, x), x)
    assert not [op for op in op_types(program.graph_def) if "Random" in op]


@pytest.mark.parametrize("policy", ["float32", "mixed_float16"])
def test_a_keras_model_exported_in_training_mode_comes_to_infer(policy, tmp_path):
    model = keras.Sequential(
        [
            keras.Input(X.shape[1:]),
            keras.layers.BatchNormalization(dtype=policy),
            keras.layers.BatchNormalization(synchronized=True),
            keras.layers.Masking(),
            keras.layers.BatchNormalization(),
            keras.layers.Dropout(0.5),
            keras.layers.LayerNormalization(),
            keras.layers.BatchNormalization(axis=1, center=False),
        ]
    )
    randomise(model)
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serve", lambda x: model(x, training=True), [tf.TensorSpec(X.shape)])
    archive.write_out(str(tmp_path), verbose=False)

    program = graph.clone_program(exported_program(tmp_path), for_test=True)
    saved = saved_model_pb2.SavedModel(meta_graphs=[program])
    (tmp_path / "saved_model.pb").write_bytes(saved.SerializeToString())
    loaded = tf.saved_model.load(str(tmp_path))
    assert_same_model(loaded.serve(X), model(X, training=False))
    assert_same_bits([v.numpy() for v in loaded.variables], [v.numpy() for v in model.variables])


def test_both_modes_of_a_function_can_live_in_one_graph():
    program = program_for(tf.function(lambda x: tf.nn.dropout(x, 0.5))).graph_def
    with session_of(program) as session:
        tf.import_graph_def(graph.clone_program(program, for_test=True), name="test")
        trained, tested = session.run(["y:0", "test/y:0"], {"x:0": X, "test/x:0": X})
    assert_same_bits(tested, X)
    assert (trained != X).all()


def test_the_backward_pass_goes_with_the_forms_that_it_differentiates():
    def trained(x):
        y = tf.nn.dropout(spelt_out(x * v1.get_variable("w", initializer=ONES)), 0.5)
        v1.train.AdamOptimizer().minimize(tf.reduce_mean(tf.square(y)))
        return y

    clone = graph.clone_program(program_for(trained), for_test=True)
    assert_same_model(infer(clone), NORMALISED)
    assert not {"ResourceApplyAdam", "RandomUniform"} & set(op_types(clone.graph_def))


def test_dropout_in_a_trained_tf1_loop_is_converted():
    def trained(x):
        w = v1.get_variable("w", initializer=ONES)
        _, y = tf.while_loop(
            lambda i, _: i < 2, lambda i, h: (i + 1, tf.nn.dropout(h * w, 0.5)), (0, x)
        )
        v1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_mean(y))
        return y

    program = program_for(trained, control_flow_v2=False)
    assert_same_bits(infer(graph.clone_program(program, for_test=True)), X)


def layer_norm_of_tf_keras(x):
    rows = tf.reshape(x, [1, -1, 3, 1])
    ones = tf.ones(tf.shape(rows)[1:2])
    return v1.nn.fused_batch_norm(rows, ones, 0 * ones, data_format="NCHW")[0]


def standardised_weight(x):
    weight = v1.get_variable("w", [3, 3])
    mean, variance = tf.nn.moments(weight, [0])
    return x @ ((weight - mean) * tf.math.rsqrt(variance + 1e-5))


def averaged_loss(x):
    average([v1.get_variable("smooth", [])], [loss := tf.reduce_mean(tf.square(x - 1))])
    return x / tf.sqrt(loss)


@pytest.mark.parametrize(
    "layer",
    [
        layer_norm_of_tf_keras,
        standardised_weight,
        averaged_loss,
        lambda x: tf.nn.batch_normalization(x, *tf.nn.moments(x, [1, 2], keepdims=True), 0, 1, 1.0),
        lambda x: tf.gradients(tf.sin(x), x)[0],
        lambda x: x + tf.random.normal([3]),
    ],
)
def test_what_is_the_same_in_both_modes_stays_as_it_is(layer):
    program = program_for(layer)
    assert graph.clone_program(program, for_test=True) == program


def conditional_batch_norm(x):
    moving = statistics()
    y, *batch = tf.cond(
        v1.placeholder_with_default(True, []),
        lambda: v1.nn.fused_batch_norm(x, ONES, ZEROS, name="norm"),
        lambda: v1.nn.fused_batch_norm(x, ONES, ZEROS, *moving, is_training=False),
    )
    average(moving, batch)
    return y


def hidden_moments(x):
    batch = tf.function(lambda x: tf.nn.moments(x, [0, 1, 2]))(x)
    average(statistics(), batch)
    return tf.nn.batch_normalization(x, *batch, None, None, 1e-3)


def half_averaged(x):
    mean, variance = tf.nn.moments(x, [0, 1, 2])
    average(statistics()[1:], [variance])
    return tf.nn.batch_normalization(x, mean, variance, None, None, 1e-3)


@pytest.mark.parametrize(
    ("layer", "node"),
    [
        (lambda x: x * tf.floor(0.5 + tf.random.uniform([3]), "mask"), "mask"),
        (
            lambda x: tf.where(tf.greater_equal(tf.random.uniform([3]), 0.5, "keep"), 3 * x, 0),
            "keep",
        ),
        (lambda x: keras.layers.AlphaDropout(0.5, name="alpha")(x, training=True), "alpha"),
        (lambda x: keras.layers.GaussianDropout(0.5)(x, training=True), "gaussian_dropout"),
        (lambda x: keras.layers.BatchNormalization(renorm=True, name="re")(x, training=True), "re"),
        (lambda x: tf.nn.batch_normalization(x, *tf.nn.moments(x, [0]), 0, 1, 1.0), "Rsqrt"),
        (lambda x: tf.gradients(tf.nn.dropout(x, 0.5), x)[0], "y"),
        (lambda x: spelt_out(x, zero_debias=True), "AssignMovingAvg"),
        (hidden_moments, "AssignMovingAvg"),
        (half_averaged, "moments"),
        (conditional_batch_norm, "norm"),
    ],
)
def test_a_pattern_that_cannot_be_converted_raises_and_names_its_node(layer, node):
    program = program_for(lambda x: layer(tf.nn.dropout(x, 0.1)))
    program.signature_def["serve"].outputs["y"].name = "y:0"
    original = graph.clone_program(program)
    with pytest.raises(ValueError, match=rf"cannot put \S*{node}\S* .* in test mode"):
        graph.set_op_attr(program, is_test=True)
    assert program == original


def test_training_mode_sets_fused_batch_norm_back():
    program = graph.clone_program(program_for(fused_with_its_own_average), for_test=True)
    assert not nodes_of(graph.clone_program(program))["FusedBatchNormV3"].attr["is_training"].b
    graph.set_op_attr(program)
    assert_same_model(infer(program), (X - X.mean((0, 1, 2))) / np.sqrt(X.var((0, 1, 2)) + 1e-3))


def test_a_clone_shares_nothing():
    program = program_for(tf.sin)
    clone = graph.clone_program(program)
    assert clone == program
    graph.rename_var(clone, "x", "z")
    assert "x" in nodes_of(program)
