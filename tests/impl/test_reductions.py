import csv
import math

import keras
import numpy as np
import pytest
import tensorflow as tf

from normcheck import impl, reference
from normcheck.impl import _library
from tests.support import noise

NAMES = reference.ALLOWED_REDUCTIONS + reference.ALLOWED_NORMS


@pytest.fixture(params=["eager", "graph", "xla", "plain"])
def run(request, monkeypatch):
    if request.param == "plain":
        monkeypatch.setattr(_library, "native_ops", lambda x: None)
    if request.param in ("eager", "plain"):
        return lambda function, x: function(tf.constant(x))
    return lambda function, x: tf.function(function, jit_compile=request.param == "xla")(
        tf.constant(x)
    )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "int8", "uint64", "bool"])
def test_a_summary_has_every_reduction_in_the_documented_dtype(run, dtype):
    x = np.array([[1, 2, 5], [3, 1, 1]]).astype(dtype)
    summary = run(impl.summarize, x)
    assert sorted(summary) == sorted([*NAMES, "nan_count", "inf_count"])
    for name in NAMES:
        assert summary[name].dtype == ("float32" if "16" in dtype else "float64")
        assert float(summary[name]) == pytest.approx(reference.reduce(x, name), rel=1e-6)


def test_nan_and_infinity_are_counted_wherever_they_are(run):
    x = noise(200003)
    x[[0, 70000, -1]], x[[5, 140000]] = np.nan, [np.inf, -np.inf]
    summary = run(impl.summarize, x)
    assert (int(summary["nan_count"]), int(summary["inf_count"])) == (3, 2)
    assert all(math.isnan(summary[name]) for name in NAMES)


def gradients(x, abs=False):
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        values = {name: impl.reduce(x, name, abs) for name in NAMES}
    return {name: tape.gradient(value, x) for name, value in values.items()}


@pytest.mark.parametrize("abs", [False, True])
def test_the_gradients_agree_with_finite_differences(run, abs):
    x = noise(2, 3, dtype=np.float64)
    for name, gradient in run(lambda x: gradients(x, abs), x).items():
        steps = 1e-6 * np.eye(6).reshape(6, 2, 3)
        wanted = [
            (reference.reduce(x + s, name, abs) - reference.reduce(x - s, name, abs)) / 2e-6
            for s in steps
        ]
        np.testing.assert_allclose(gradient.numpy().ravel(), wanted, atol=1e-7)


@pytest.mark.parametrize(
    ("x", "wanted"),
    [
        ([0, 0, 0, 0], {"std": [0] * 4, "l2": [0] * 4, "prod": [0] * 4, "max": [0.25] * 4}),
        ([0.1, 0.1, 0.1, 0.1], {"std": [0] * 4, "variance": [0] * 4}),
        ([2, 0, -3, 1], {"prod": [0, -6, 0, 0]}),
    ],
)
def test_the_gradients_are_finite_at_zero_spread_norm_and_factor(run, x, wanted):
    got = run(gradients, np.float32(x))
    assert all(np.isfinite(gradient).all() for gradient in got.values())
    assert {name: got[name].numpy().tolist() for name in wanted} == wanted


def test_the_second_derivative_of_a_product_with_a_zero_factor():
    x = tf.constant([2.0, 0.0, 3.0])
    with tf.GradientTape(persistent=True) as outer:
        outer.watch(x)
        first = gradients(x)["prod"]
    assert outer.jacobian(first, x, experimental_use_pfor=False).numpy().tolist() == [
        [0, 3, 0],
        [3, 0, 2],
        [0, 2, 0],
    ]


def test_subnormal_factors_count():
    x = np.float32([1e-42, 1e30, -1e12])
    assert float(impl.reduce(x, "prod")) == pytest.approx(reference.reduce(x, "prod"), rel=1e-6)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match=r"^Invalid reduction type 'l3'"):
        impl.reduce([1.0], "l3")
    with pytest.raises(TypeError, match="x has dtype complex64"):
        impl.summarize(np.ones(2, np.complex64))


def train(logger, targets=None, **options):
    model = keras.Sequential([keras.Input([2]), keras.layers.Dense(1, name="dense")], name="net")
    model.compile("sgd", "mse", **options)
    targets = np.ones(6) if targets is None else targets
    model.fit(
        noise(6, 2), targets, batch_size=1, epochs=2, shuffle=False, verbose=0, callbacks=[logger]
    )
    return model


@pytest.mark.parametrize("steps_per_execution", [1, 2])
def test_the_logger_records_the_chosen_weights_every_n_steps(tmp_path, steps_per_execution):
    path = tmp_path / "log.csv"
    logger = impl.ReductionLogger(
        "l2", abs_reductions=["max"], patterns="kernel$", every=4, csv_path=path
    )
    kernel = train(logger, steps_per_execution=steps_per_execution).weights[0].numpy()
    names = [f"smdebug/reductions/{name}/net/dense/kernel" for name in ("l2", "abs_max")]
    table = logger.table
    assert table[["step", "name"]].to_numpy().tolist() == [
        [step, name] for step in (4, 8, 12) for name in names
    ]
    assert table["value"].tolist()[-2:] == pytest.approx(
        [np.linalg.norm(kernel), abs(kernel).max()]
    )
    with path.open(newline="") as file:
        assert [float(row["value"]) for row in csv.DictReader(file)] == table["value"].tolist()


def test_the_logger_stops_at_the_first_nan_and_names_the_weight():
    logger = impl.ReductionLogger(patterns=["bias"], every=100, stop_on_nan=True)
    with pytest.warns(RuntimeWarning, match="net/dense/bias holds NaN after step 3"):
        model = train(logger, np.array([1, 1, np.nan, 1, 1, 1]))
    assert (logger.nan_weight, int(model.optimizer.iterations)) == ("net/dense/bias", 3)
    assert set(logger.table["step"]) == {3}


def test_the_logger_refuses_a_pattern_without_a_match_and_a_foreign_file(tmp_path):
    with pytest.raises(ValueError, match=r"no weight's path matches.*net/dense/kernel"):
        train(impl.ReductionLogger(patterns="gamma"))
    (path := tmp_path / "notes.csv").write_text("mine")
    with pytest.raises(ValueError, match="something other than reductions"):
        train(impl.ReductionLogger(csv_path=path))
    assert path.read_text() == "mine"


@pytest.mark.parametrize("accumulation", [None, 2])
def test_a_logger_counts_on_from_a_restore_that_comes_after_it(accumulation, tmp_path):
    def model():
        made = keras.Sequential([keras.Input([2]), keras.layers.Dense(1)])
        made.compile(keras.optimizers.SGD(gradient_accumulation_steps=accumulation), "mse")
        made.optimizer.build(made.trainable_variables)
        return made

    data = {"x": noise(4, 2), "y": noise(4, 1), "batch_size": 1, "verbose": 0}
    first, second, path = model(), model(), tmp_path / "saved.weights.h5"
    first.fit(**data)
    first.save_weights(path)
    logger = impl.ReductionLogger("max", patterns="bias", every=4)
    restore = keras.callbacks.LambdaCallback(on_train_begin=lambda _: second.load_weights(path))
    second.fit(**data, callbacks=[logger, restore])
    assert list(logger.table["step"]) == [8]
