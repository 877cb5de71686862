"""Saved forms and replicas, each in a new process. One process checks many things: it is slow."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from normcheck import impl
from normcheck.suites.models._support import (
    assert_same_bits,
    assert_same_model,
    fused_ops,
    noise,
    randomise,
    run_python,
)

X = noise(8, 4)

READ_BACK = """
import keras, numpy as np, tensorflow as tf
folder = sys.argv[1]
x = np.load(f"{folder}/x.npy")
model = keras.saving.load_model(f"{folder}/model.keras")
exported = tf.saved_model.load(f"{folder}/exported")
np.savez(f"{folder}/read.npz", model(x), exported.serve(x), *model.optimizer.variables)
print(*(type(layer).__module__.split(".")[0] for layer in model.layers[1].layers))
"""

WITHOUT_NORMCHECK = f"""
import sys
sys.modules["normcheck"] = None  # Importing it now raises.
{READ_BACK}
"""

WITH_NORMCHECK = f"""
import sys
import tensorflow as tf
two = [tf.config.LogicalDeviceConfiguration()] * 2
tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], two)
from normcheck import impl
impl.load()
{READ_BACK}
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
with strategy.scope():
    mirrored = keras.saving.load_model(f"{{folder}}/model.keras")
    with_statistics = keras.Sequential([keras.Input((4,)), keras.layers.BatchNormalization()])
    context = impl.Context([keras.metrics.Sum()])
    context.track(mirrored, mirrored.optimizer)
mirrored.fit(x, -x, epochs=2, shuffle=False, verbose=0)
trained = mirrored.get_weights()

strategy.run(lambda: (context.global_step.assign_add(1), context.metrics[0].update_state(2.0)))
path = tf.train.Checkpoint(context=context).save(f"{{folder}}/checkpoint")
mirrored.set_weights([0 * weight for weight in trained])
context.metrics[0].reset_state()
tf.train.Checkpoint(context=context).restore(path).assert_consumed()
total = context.metrics[0].result().numpy()
print(context.distribute_strategy is strategy, context.global_step.numpy(), total)

batches = tf.data.Dataset.from_tensor_slices(x).batch(4)
impl.fit_bn(with_statistics, strategy.experimental_distribute_dataset(batches))
np.savez(f"{{folder}}/mirrored.npz", *mirrored.get_weights(), *with_statistics.get_weights()[2:])
"""


def trained_model(module):
    norms = keras.Sequential([module.LayerNormalization(), module.RMSNormalization()])
    model = randomise(keras.Sequential([keras.Input((4,)), keras.layers.Dense(4), norms]))
    model.compile(keras.optimizers.SGD(0.05, momentum=0.9), "mse", jit_compile=False)
    model.train_on_batch(X, -X)
    return model


def read_back(model, script, folder):
    np.save(folder / "x.npy", X)
    model.save(folder / "model.keras")
    printed = run_python("-c", script, folder).split("\n")
    with np.load(folder / "read.npz") as read:
        loaded, served, *slots = read.values()
    assert_same_model([loaded, served], [model(X)] * 2)
    assert_same_bits(slots, model.optimizer.variables)
    return printed


def test_a_fused_model_loads_and_serves_without_normcheck(tmp_path):
    model = trained_model(keras.layers)
    impl.fuse(model)
    impl.export(model, tmp_path / "exported")
    assert fused_ops(model, X) == 2
    assert read_back(model, WITHOUT_NORMCHECK, tmp_path)[0] == "keras keras"


def test_our_layers_load_in_a_new_process_and_train_on_two_replicas(tmp_path):
    model = trained_model(impl)
    model.export(str(tmp_path / "exported"), verbose=False)
    assert b"NormcheckLayerNorm" in (tmp_path / "exported/saved_model.pb").read_bytes()
    printed = read_back(model, WITH_NORMCHECK, tmp_path)
    assert printed[:2] == ["normcheck normcheck", "True 1 4.0"]

    model.fit(X, -X, epochs=2, shuffle=False, verbose=0)
    with np.load(tmp_path / "mirrored.npz") as mirrored:
        assert_same_model(list(mirrored.values()), [*model.get_weights(), X.mean(0), X.var(0)])


class Calling(keras.Model):
    def __init__(self, function):
        super().__init__()
        self.function = tf.function(function)

    def call(self, x):
        return self.function(x)


def test_export_also_replaces_direct_calls_inside_a_traced_function(tmp_path):
    model = Calling(lambda x: impl.layer_norm(x))
    before = model(X)
    impl.export(model, tmp_path)
    assert b"Normcheck" not in (tmp_path / "saved_model.pb").read_bytes()
    exported = tf.saved_model.load(str(tmp_path))
    assert_same_model(exported.serve(X), before)
    assert fused_ops(model, X) == 1


def test_export_writes_a_reduction_as_stock_ops(tmp_path):
    model = Calling(lambda x: x / impl.reduce(x, "l2"))
    model(X)
    impl.export(model, tmp_path / "exported")
    assert b"Normcheck" not in (tmp_path / "exported/saved_model.pb").read_bytes()


def test_export_writes_nothing_if_one_of_our_ops_would_remain(tmp_path):
    traced_before = tf.function(lambda x: x / impl.reduce(x, "l2")).get_concrete_function(
        tf.TensorSpec(None)
    )
    model = Calling(lambda x: traced_before(x))
    model(X)
    with pytest.raises(ValueError, match="NormcheckReduce"):
        impl.export(model, tmp_path / "exported")
    assert not list(tmp_path.iterdir())
    assert fused_ops(impl.layer_norm, X) == 1
