"""`fuse` switches every norm layer that it safely can, changes nothing else, and says so."""

import pickle
import warnings

import keras
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from normcheck import impl
from normcheck.impl import _library
from normcheck.suites.models._support import (
    assert_same_bits,
    assert_same_model,
    examples,
    fused_ops,
    noise,
    randomise,
)

# On a machine with a GPU, Keras turns XLA on by default.
pytestmark = pytest.mark.filterwarnings("ignore:.*XLA will compile")

X = noise(3, 4)
# Squares of these overflow float32 in Keras' layers and not in ours, which shows whose code ran.
HUGE = 1e25 * X


class Holder(keras.layers.Layer):
    def __init__(self, parts):
        super().__init__()
        self.parts = {"all": list(parts)}

    def build(self, shape):
        pass

    def call(self, x):
        for part in self.parts["all"]:
            x = x + part(x)
        return x


class Subclassed(keras.Model):
    def __init__(self, part):
        super().__init__()
        self.part = part

    def call(self, x):
        return self.part(x)


class Traced(Subclassed):
    @tf.function
    def call(self, x):
        return self.part(x)


class Preset(keras.layers.LayerNormalization):
    def __init__(self, **kwargs):
        super().__init__(**{**kwargs, "epsilon": 0.01})


class Doubling(keras.layers.LayerNormalization):
    def call(self, x):
        return 2 * super().call(x)


def functional(part):
    x = keras.Input((4,))
    return keras.Model(x, part(x))


def built(*layers):
    return randomise(keras.Sequential([keras.Input((4,)), *layers]))


def is_ours(layer):
    return isinstance(layer, impl.LayerNormalization | impl.RMSNormalization)


plans = st.recursive(
    st.sampled_from([keras.layers.LayerNormalization, keras.layers.RMSNormalization, Preset]),
    lambda inner: (
        st.tuples(st.sampled_from([Holder, keras.Sequential]), st.lists(inner, min_size=1))
        | st.tuples(st.sampled_from([Subclassed, functional]), inner)
    ),
    max_leaves=4,
)


def assemble(plan, norms):
    if isinstance(plan, type):
        norms.append(plan())
        return norms[-1]
    make, inner = plan
    is_many = isinstance(inner, list)
    return make([assemble(p, norms) for p in inner] if is_many else assemble(inner, norms))


@examples(15)
@given(plans)
def test_fuse_reaches_every_norm_and_unfuse_goes_back(plan):
    norms = []
    model = Subclassed(assemble(plan, norms))
    model(X)
    before, classes = randomise(model)(X), [type(norm) for norm in norms]
    weights = [id(weight) for weight in model.weights]

    assert impl.fuse(model) == norms
    assert all(map(is_ours, norms))
    assert fused_ops(model, X) == len(norms)
    assert [id(weight) for weight in model.weights] == weights
    assert_same_model(model(X), before)

    assert impl.unfuse(model) == norms
    assert [type(norm) for norm in norms] == classes
    assert_same_bits(model(X), before)


def test_a_layer_used_twice_is_switched_once():
    norm = keras.layers.LayerNormalization()
    model = functional(Holder([norm, Holder([norm])]))
    assert impl.fuse(model) == [norm]


def test_training_goes_on_with_the_same_optimizer_state():
    models = [built(keras.layers.Dense(4), keras.layers.LayerNormalization()) for _ in range(2)]
    for model in models:
        model.compile(keras.optimizers.SGD(0.05, momentum=0.9), "mse")
        model.train_on_batch(X, -X)
    impl.fuse(models[0])
    for model in models:
        model.train_on_batch(X, -X)
    assert int(models[0].optimizer.iterations) == 2
    assert_same_model(*([v.numpy() for v in m.weights + m.optimizer.variables] for m in models))


@pytest.mark.parametrize("wrap", [Subclassed, Traced])
def test_no_trace_from_before_a_switch_is_replayed(wrap):
    model = wrap(built(keras.layers.RMSNormalization()))
    model.set_weights([1 + 0 * X[0]])
    model.compile(keras.optimizers.SGD(0.0), "mse", jit_compile=False)

    def mean_squares():
        predicted = float((model.predict_on_batch(HUGE) ** 2).mean())
        losses = model.test_on_batch(HUGE, 0 * X), model.train_on_batch(HUGE, 0 * X)
        return [round(value, 3) for value in (predicted, *losses)]

    with tf.device("CPU"):
        assert mean_squares() == [0, 0, 0]
        impl.fuse(model)
        assert mean_squares() == [1, 1, 1]
        impl.unfuse(model)
        assert mean_squares() == [0, 0, 0]


@pytest.mark.filterwarnings("ignore:You passed `rms_scaling")
def test_layers_with_another_computation_are_named_and_left_alone():
    plain, patched = keras.layers.LayerNormalization(), keras.layers.RMSNormalization(name="third")
    patched.call = lambda x: x
    others = [Doubling(name="first"), Preset(rms_scaling=True, name="second"), patched]
    model = built(plain, *others)
    before = model(X)
    with pytest.warns(UserWarning, match="leaves .* alone") as record:
        assert impl.fuse(model) == [plain]
    assert all(any(layer.name in str(w.message) for w in record) for layer in others)
    assert not any(map(is_ours, others))
    assert_same_model(model(X), before)


def test_fuse_warns_when_it_switches_nothing():
    with pytest.warns(UserWarning, match="switched nothing.*has no LayerNormalization"):
        assert impl.fuse(built(keras.layers.Dense(2))) == []
    with pytest.warns(UserWarning, match="switched nothing.*fused already"):
        assert impl.fuse(built(impl.RMSNormalization())) == []


def test_fuse_is_silent_only_when_the_native_kernel_will_run(monkeypatch):
    def fuse(jit_compile):
        model = built(keras.layers.LayerNormalization())
        model.compile(jit_compile=jit_compile)
        with warnings.catch_warnings(record=True, action="always") as record, tf.device("CPU"):
            assert len(impl.fuse(model)) == 1
        return " ".join(str(warning.message) for warning in record)

    assert fuse(jit_compile=False) == ""
    assert "XLA" in fuse(jit_compile=True)
    monkeypatch.setattr(_library, "native_ops", lambda x: None)
    assert "fallback" in fuse(jit_compile=False)


def test_unfuse_also_frees_a_model_that_was_built_with_our_layers():
    class Mine(impl.LayerNormalization):
        pass

    model = built(impl.LayerNormalization(), Mine(name="mine"))
    with pytest.warns(UserWarning, match="mine"):
        assert impl.unfuse(model) == model.layers[:1]
    assert type(model.layers[0]) is keras.layers.LayerNormalization


@pytest.mark.parametrize("switch", [impl.fuse, impl.unfuse])
def test_only_a_built_model_can_be_switched(switch):
    with pytest.raises(TypeError, match="Keras 3 model, not Module"):
        switch(tf.Module())
    with pytest.raises(ValueError, match="not built"):
        switch(Subclassed(keras.layers.LayerNormalization()))


def test_a_fused_layer_is_pickled_as_keras_own():
    model = keras.Sequential([keras.Input([4]), keras.layers.LayerNormalization()])
    impl.fuse(model)
    loaded = pickle.loads(pickle.dumps(model.layers[0]))
    assert type(loaded) is keras.layers.LayerNormalization
