import csv

import keras
import numpy as np
import pytest
import tensorflow as tf

from normcheck import impl
from tests.support import noise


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


@pytest.mark.parametrize(("known", "steps"), [(False, [2, 4, 5, 7, 9, 10]), (True, [2, 4, 6, 8])])
def test_the_logger_counts_the_steps_that_an_execution_really_ran(known, steps):
    data = tf.data.Dataset.from_tensor_slices((noise(5, 2), noise(5, 1))).batch(1)
    # Keras runs a whole execution past steps_per_epoch, and a short one at the end of the data.
    data = data.repeat() if known else data.filter(lambda x, y: True)
    model = keras.Sequential([keras.Input([2]), keras.layers.Dense(1)])
    model.compile("sgd", "mse", steps_per_execution=2)
    logger = impl.ReductionLogger("max", patterns="bias", every=1)
    options = {"steps_per_epoch": 3 if known else None, "shuffle": False, "verbose": 0}
    model.fit(data, epochs=2, callbacks=[logger], **options)
    assert (list(logger.table["step"]), int(model.optimizer.iterations)) == (steps, steps[-1])


def test_the_logger_works_under_a_mirrored_strategy():
    logger = impl.ReductionLogger("max", patterns="bias", every=4)
    with tf.distribute.MirroredStrategy(["CPU:0"]).scope():
        train(logger)
    assert list(logger.table["step"]) == [4, 8, 12]
