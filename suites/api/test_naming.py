"""The names of ops, variables, scopes, collections and saved reductions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from normcheck import impl, reference
from normcheck.suites._draws import without_local_constants

pytestmark = pytest.mark.api("naming")

X = np.arange(12, dtype=np.float32).reshape(3, 4)


def names(variables):
    return [variable.op.name for variable in variables]


def test_every_op_type_starts_with_normcheck(v1):
    x = v1.placeholder("float32", [None, 4])
    outputs = [impl.layer_norm(x), impl.rms_norm(x)]
    outputs += [v1.gradients(y, x)[0] for y in outputs]
    outputs += [impl.reduce(x, "sum"), impl.summarize(x)["sum"]]
    kinds = ["LayerNorm", "RmsNorm", "LayerNormGrad", "RmsNormGrad", "Reduce", "Summarize"]
    assert [output.op.type for output in outputs] == [f"Normcheck{kind}" for kind in kinds]


def test_the_v1_layer_names_its_op_and_variables(v1):
    assert impl.layer_norm_custom(X).op.name.startswith("LayerNorm/LayerNormFusedCustom")
    assert names(v1.global_variables()) == ["LayerNorm/beta", "LayerNorm/gamma"]


def test_scopes_nest_and_default_ones_are_numbered(v1):
    with v1.variable_scope("block"):
        impl.layer_norm_custom(X, center=False, scope="norm")
    impl.layer_norm_custom(X, scale=False)
    impl.layer_norm_custom(X, scale=False)
    assert names(v1.global_variables()) == [
        "block/norm/gamma",
        "LayerNorm/beta",
        "LayerNorm_1/beta",
    ]


@pytest.mark.parametrize("scope", ["norm", None])
def test_reuse_shares_the_variables(v1, scope):
    first = impl.layer_norm_custom(X, scope=scope)
    second = impl.layer_norm_custom(X, scope=scope, reuse=True)
    beta, _ = v1.global_variables()
    with v1.Session() as session:
        session.run(v1.global_variables_initializer())
        before = session.run(first)
        session.run(beta.assign([8, 8, 8, 8]))
        assert (session.run(second) == before + 8).all()


def test_collections_get_each_variable_once_and_the_initialiser_still_does(v1):
    options = {"variables_collections": ["mine"], "outputs_collections": "outputs", "scope": "norm"}
    outputs = [
        impl.layer_norm_custom(X, reuse=reuse, trainable=False, **options) for reuse in (None, True)
    ]
    assert (
        names(v1.get_collection("mine"))
        == names(v1.global_variables())
        == ["norm/beta", "norm/gamma"]
    )
    assert names(v1.get_collection("outputs")) == names(outputs)
    assert not v1.trainable_variables()


def test_collections_can_be_chosen_for_each_variable(v1):
    impl.layer_norm_custom(X, variables_collections={"gamma": ["scales"]})
    assert names(v1.get_collection("scales")) == ["LayerNorm/gamma"]


def test_eager_reuse_shares_the_variables_or_raises(tf):
    with tf.GradientTape() as tape:
        before = impl.layer_norm_custom(X, scale=False, scope="eager")
    (beta,) = tape.watched_variables()
    beta.assign([8, 8, 8, 8])
    assert (
        (impl.layer_norm_custom(X, scale=False, scope="eager", reuse=True) == before + 8)
        .numpy()
        .all()
    )
    with pytest.raises(ValueError, match="eager/gamma does not exist"):
        impl.layer_norm_custom(X, scope="eager", reuse=True)
    with pytest.raises(ValueError, match="cannot reuse eager/beta: it has 4"):
        impl.layer_norm_custom(X.T, scale=False, scope="eager", reuse=True)


def test_the_name_of_a_reduction_round_trips_for_any_tensor_name():
    pieces = st.sampled_from(
        ["abs_", "/", ":", "0", ":0", "max", "\n", reference.REDUCTIONS_PREFIX]
    )
    tensors = st.lists(pieces | st.text(max_size=3), max_size=6).map("".join)

    @settings(derandomize=True, database=None, deadline=None)
    @given(
        tensors,
        st.sampled_from(reference.ALLOWED_REDUCTIONS + reference.ALLOWED_NORMS),
        st.booleans(),
    )
    def round_trips(tensor, reduction, abs):
        kept = reference.get_reduction_tensor_name(tensor, reduction, abs, remove_colon_index=False)
        assert reference.reverse_reduction_tensor_name(kept) == (tensor, reduction, abs)
        assert reference.get_reduction_tensor_name(f"{tensor}:12", reduction, abs) == kept

    with without_local_constants():
        round_trips()
