"""A renamed program computes what it did, restores what it did, and shares nothing by accident."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from tensorflow.core.protobuf import saved_model_pb2

from normcheck import impl, reference
from normcheck.impl import graph
from normcheck.suites.models._graphs import exported_program, nodes_of, program_of, session_of, v1
from normcheck.suites.models._support import (
    assert_same_bits,
    assert_same_model,
    assert_within,
    examples,
    noise,
    randomise,
)

X = noise(3, 4)
prefixes = st.from_regex(r"[A-Z][a-z0-9_.-]{0,4}/?", fullmatch=True)


@functools.cache
def _tangled():
    def build():
        x = v1.placeholder(tf.float32, [None, 4], "x")
        w = v1.get_variable("w", initializer=noise(4), use_resource=True)
        old = v1.get_variable("old", initializer=noise(4, seed=1), use_resource=False)
        halves = v1.fixed_size_partitioner(2)
        parts = v1.get_variable("parts", [4], initializer=tf.ones_initializer(), partitioner=halves)
        top, bottom = tf.split(x, [1, -1], name="split")
        with tf.control_dependencies([tf.no_op("first")]), v1.colocate_with(w):
            start = top * w + bottom * old + parts

        def step(i, h):
            return i + 1, tf.cond(i > 0, lambda: tf.tanh(h * w), lambda: h + 1)

        _, end = tf.while_loop(lambda i, h: i < 3, step, (0, start), maximum_iterations=5)
        v1.add_to_collection("outputs", tf.identity(tf.function(tf.sin)(end), "y"))
        v1.add_to_collection("notes", "x")
        v1.train.add_queue_runner(v1.train.QueueRunner(v1.FIFOQueue(1, tf.int32), [tf.no_op()]))

    program = program_of(build, control_flow_v2=False)
    signature = program.signature_def["serving_default"]
    signature.inputs["x"].name, signature.outputs["y"].name = "x:0", "y:0"
    signature.outputs["sparse"].coo_sparse.values_tensor_name = "split:1"
    asset = program.asset_file_def.add(filename="x", tensor_info={"name": "x:0"})
    program.collection_def["saved_model_assets"].any_list.value.add().Pack(asset)
    return program


def tangled():
    """A program with every kind of reference to a node."""
    return graph.clone_program(_tangled())


def serve(program, checkpoint=None):
    signature = program.signature_def["serving_default"]
    with session_of(program, checkpoint) as session:
        assert v1.get_collection("outputs")[0].name == signature.outputs["y"].name
        return session.run(signature.outputs["y"].name, {signature.inputs["x"].name: X})


@examples(12)
@given(prefixes, st.data())
def test_any_choice_of_nodes_can_take_a_prefix_and_lose_it_again(prefix, data):
    program = tangled()
    names = sorted(nodes_of(program))
    subsets = st.none() | st.lists(st.sampled_from(names), unique=True)
    chosen, excluded = data.draw(subsets), data.draw(subsets)
    wanted = set(names if chosen is None else chosen) - set(excluded or ())

    renamed = graph.add_vars_prefix(program, prefix, chosen, excluded)
    assert renamed == {name: prefix + name for name in wanted}
    assert set(nodes_of(program)) == {renamed.get(name, name) for name in names}
    assert_same_bits(serve(program), serve(tangled()))

    back = graph.remove_vars_prefix(program, prefix, list(renamed.values()))
    assert back == {new: old for old, new in renamed.items()}
    assert program.graph_def == tangled().graph_def
    assert program.signature_def == tangled().signature_def
    assert program.collection_def["variables"] == tangled().collection_def["variables"]


def test_a_prefix_reaches_every_reference_and_nothing_else():
    program = tangled()
    graph.add_vars_prefix(program, "p/")
    nodes = nodes_of(program)
    assert nodes["p/w"].attr["shared_name"].s == b"p/w"
    assert nodes["p/mul"].attr["_class"].list.s == [b"loc:@p/w"]
    assert nodes["p/while/Enter"].attr["frame_name"].s == b"p/while/while_context"
    assert program.signature_def["serving_default"].outputs[
        "sparse"
    ].coo_sparse.values_tensor_name == ("p/split:1")
    assert program.asset_file_def[0].tensor_info.name == "p/x:0"
    assert b"p/x:0" in program.collection_def["saved_model_assets"].any_list.value[0].value
    assert program.collection_def["notes"].bytes_list.value == [b"x"]
    assert program.graph_def.library == tangled().graph_def.library
    keys = "save/SaveV2/tensor_names"
    assert nodes[f"p/{keys}"].attr == nodes_of(tangled())[keys].attr
    with session_of(program):
        assert v1.get_collection("while_context")[0].name == "p/while/while_context"
        assert v1.get_collection("queue_runners")[0].name == "p/fifo_queue"


def test_old_checkpoints_restore_through_the_saver_and_through_the_map(tmp_path):
    with session_of(tangled()) as session:
        session.run(v1.global_variables()[0].assign(5 * noise(4, seed=2)))
        checkpoint = v1.train.Saver().save(session, str(tmp_path / "old"))
    wanted = serve(tangled(), checkpoint)
    assert not np.array_equal(wanted, serve(tangled()))

    program = tangled()
    renamed = graph.rename_var(program, "w:0", "kernel:0")
    assert renamed == {"w": "kernel"}
    assert nodes_of(program)["kernel"].attr["shared_name"].s == b"kernel"
    assert_same_bits(serve(program, checkpoint), wanted)
    with session_of(program) as session:
        variables = {variable.op.name: variable for variable in v1.global_variables()}
        v1.train.Saver({o: variables[n] for o, n in renamed.items()}).restore(session, checkpoint)
        assert_same_bits(session.run("y:0", {"x:0": X}), wanted)


@pytest.mark.parametrize(
    ("edit", "error", "message"),
    [
        (lambda p: graph.rename_var(p, "w", "x"), ValueError, "x and w would collide"),
        (lambda p: graph.rename_var(p, "w", "a b"), ValueError, "cannot rename w to 'a b'"),
        (lambda p: graph.rename_var(p, "w", "a\n"), ValueError, "cannot rename"),
        (lambda p: graph.rename_var(p, "w", ""), ValueError, "cannot rename"),
        (lambda p: graph.rename_var(p, "absent", "a"), ValueError, "'absent'"),
        (lambda p: graph.add_vars_prefix(p, "_"), ValueError, "cannot rename"),
        (lambda p: graph.add_vars_prefix(p, "a/", excludes="absent"), ValueError, "excludes"),
        (lambda p: graph.add_vars_prefix(p, None), TypeError, "prefix"),
        (lambda p: graph.remove_vars_prefix(p, "w"), ValueError, "cannot rename"),
        (lambda p: graph.remove_vars_prefix(p, "while/"), ValueError, "collide"),
        (lambda p: graph.add_vars_prefix(tf.Graph(), "a/"), TypeError, "not Graph"),
    ],
)
def test_a_bad_name_raises_and_leaves_the_program_untouched(edit, error, message):
    program = tangled()
    with pytest.raises(error, match=message):
        edit(program)
    assert program == tangled()


def test_renaming_never_joins_two_variables_nor_splits_one():
    def build():
        for name, shared_name in (("a", "one"), ("alias", "one"), ("b", "p/one")):
            tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[], shared_name=shared_name, name=name)

    program = program_of(build).graph_def
    with pytest.raises(ValueError, match=r"resources .* would collide"):
        graph.add_vars_prefix(program, "p/", "a")
    graph.add_vars_prefix(program, "q/", "a")
    assert [node.attr["shared_name"].s for node in program.node] == [b"q/one", b"q/one", b"p/one"]


def test_a_renamed_export_still_loads(tmp_path):
    module = tf.Module()
    module.weight, offset = tf.Variable(noise(4), name="weight"), tf.constant(noise(200, 1, 1))
    module.serve = tf.function(lambda x: x * module.weight + offset, [tf.TensorSpec([3, 4])])
    tf.saved_model.save(module, str(tmp_path))
    program = exported_program(tmp_path)
    graph.add_vars_prefix(program, "p/")
    saved = saved_model_pb2.SavedModel(meta_graphs=[program])
    (tmp_path / "saved_model.pb").write_bytes(saved.SerializeToString())
    loaded = tf.saved_model.load(str(tmp_path))
    assert loaded.weight.name == "p/weight:0"
    assert_same_bits(loaded.serve(X), module.serve(X))


def textbook_layer_norm(x, gamma, beta, epsilon):
    x, gamma, beta = (tf.cast(value, tf.float64) for value in (x, gamma, beta))
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    return tf.cast((x - mean) / tf.sqrt(variance + epsilon) * gamma + beta, tf.float32)


@examples(8)
@given(
    st.lists(prefixes, min_size=2, max_size=2, unique=True), st.integers(1, 5), st.integers(2, 40)
)
def test_gold_and_fused_graphs_merge_with_equal_results_and_separate_variables(two, rows, width):
    x, dy = noise(rows, width), noise(rows, width, seed=1)
    gamma, beta = 1 + noise(width, seed=2) / 4, noise(width, seed=3)

    def build(norm):
        sources = [v1.placeholder(tf.float32, [None, width], "x")]
        sources += [v1.Variable(v, name=n) for n, v in (("gamma", gamma), ("beta", beta))]
        y = norm(*sources, 1e-5)
        for name, tensor in zip(results, [y, *tf.gradients(y, sources, dy)], strict=True):
            tf.identity(tensor, name)
        sources[2].assign_add(tf.ones(width), name="shift")

    results = ["y", "dx", "dgamma", "dbeta"]
    merged = v1.MetaGraphDef()
    for prefix, norm in zip(two, (textbook_layer_norm, impl.layer_norm), strict=True):
        program = program_of(functools.partial(build, norm))
        graph.add_vars_prefix(program, prefix)
        merged.graph_def.MergeFrom(program.graph_def)
        merged.collection_def["variables"].MergeFrom(program.collection_def["variables"])

    expected = [
        reference.expect_layer_norm(x, gamma, beta),
        *reference.expect_layer_norm_grad(dy, x, gamma),
    ]
    with session_of(merged) as session:
        for prefix in two:
            got = session.run([f"{prefix}{name}:0" for name in results], {f"{prefix}x:0": x})
            for wanted, value in zip(expected, got, strict=True):
                assert_within(wanted, value)
        session.run(f"{two[0]}shift")
        values = session.run({variable.op.name: variable for variable in v1.global_variables()})
    assert_same_bits([values[f"{prefix}beta"] for prefix in two], [beta + 1, beta])


def test_an_export_can_be_extended_and_fine_tuned(tmp_path):
    layers = [keras.layers.Dense(4), keras.layers.BatchNormalization(), impl.LayerNormalization()]
    model = randomise(keras.Sequential([keras.Input((4,), name="x"), *layers]))
    model.export(str(tmp_path), verbose=False)
    program, wanted = exported_program(tmp_path), model(X).numpy()

    outputs = graph.remove_feed_fetch_op(program)
    assert set(outputs) == {"output_0", "serve/output_0"}
    assert not program.signature_def
    with session_of(program, tmp_path / "variables/variables") as session:
        feed = {"serving_default_x:0": X}
        y = session.graph.get_tensor_by_name(outputs["output_0"])
        assert_same_model(session.run(y, feed), wanted)
        assert {v.op.name for v in v1.trainable_variables()} == {
            weight.path for weight in model.trainable_weights
        }
        loss = tf.reduce_mean(tf.square(y - X))
        step = v1.train.GradientDescentOptimizer(0.1).minimize(loss)
        losses = [session.run([loss, step], feed)[0] for _ in range(10)]
    assert losses[-1] < 0.7 * losses[0]


@pytest.mark.parametrize("with_signature", [True, False])
def test_only_wrappers_and_unused_placeholders_are_stripped(with_signature):
    def build():
        x = v1.placeholder(tf.float32, [None, 4], "x")
        v1.placeholder(tf.int32, name="labels")
        v1.get_variable("unread", [1], use_resource=False)
        _, half = tf.split(tf.identity(x, "inner"), 2, axis=1, name="split")
        tf.identity(tf.identity(half, "wrapper"), "half")
        tf.identity(v1.placeholder(tf.float32, name="passed"), "through")

    program = program_of(build)
    if with_signature:
        for name in ("half", "through"):
            program.signature_def["only"].outputs[name].name = f"{name}:0"
    else:
        program = program.graph_def
    before = set(nodes_of(program))
    assert graph.remove_feed_fetch_op(program) == {"half": "split:1", "through": "passed:0"}
    assert before - set(nodes_of(program)) == {"labels", "wrapper", "half", "through"}
    with session_of(program) as session:
        assert_same_bits(session.run("split:1", {"x:0": X}), X[:, 2:])


@pytest.mark.parametrize("counts_the_output", [False, True])
def test_a_side_effect_that_an_output_waits_for_is_kept(counts_the_output):
    def build():
        total = v1.get_variable("total", initializer=0.0)

        @tf.function
        def count(x):
            _, y = tf.unstack(-x)
            y = tf.square(y)
            total.assign_add(y if counts_the_output else 9.0)
            return y

        tf.identity(count(v1.placeholder(tf.float32, [2], "x")), "y")

    program = program_of(build)
    (behind,) = graph.remove_feed_fetch_op(program).values()
    assert behind.endswith("Square:0") != counts_the_output
    with session_of(program) as session:
        assert session.run(behind, {"x:0": [2, 3]}) == 9
        assert session.run(v1.global_variables()) == [9]


def test_an_output_that_feeds_another_is_bypassed():
    def build():
        logits = tf.identity(tf.negative(v1.placeholder(tf.float32, name="x")), "logits")
        tf.identity(tf.nn.relu(logits), "active")

    program = program_of(build)
    for name in ("logits", "active"):
        program.signature_def["serving_default"].outputs[name].name = f"{name}:0"
    assert graph.remove_feed_fetch_op(program) == {"logits": "Neg:0", "active": "Relu:0"}
    assert nodes_of(program)["Relu"].input == ["Neg"]


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32", "int64", "bool"])
def test_a_dtype_has_one_name_however_it_is_given(name):
    dtype = tf.as_dtype(name)
    for spelling in (dtype, dtype.as_datatype_enum, dtype.as_numpy_dtype):
        assert graph.convert_dtype_to_string(spelling) == name


def test_a_variable_is_described_alike_as_an_object_and_as_a_node():
    program = program_of(lambda: v1.get_variable("norm/gamma", [2, 3], tf.float64))
    node = nodes_of(program)["norm/gamma"]
    described = [
        graph.get_variable_info(node, program),
        graph.get_variable_info(tf.Variable(np.ones((2, 3)), name="norm/gamma")),
        graph.get_variable_info(
            keras.Layer(name="norm").add_weight(shape=(2, 3), dtype="float64", name="gamma")
        ),
    ]
    wanted = {"name": "norm/gamma", "dtype": "float64", "shape": (2, 3), "trainable": True}
    assert [{key: info[key] for key in wanted} for info in described] == [wanted] * 3
    assert graph.get_variable_info(node)["trainable"] is None
    assert graph.get_variable_info(tf.Variable(0, trainable=False))["trainable"] is False


@pytest.mark.parametrize("function", [graph.convert_dtype_to_string, graph.get_variable_info])
def test_anything_else_is_a_type_error(function):
    for other in ("float32", None, True, 0, 999, 1.0, tf.constant(1), v1.NodeDef(op="Const")):
        with pytest.raises(TypeError):
            function(other)
