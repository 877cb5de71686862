"""Variables are found by their full names."""

import re

import keras
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from normcheck import impl
from normcheck.suites.models._support import examples

names = st.from_regex(r"[a-z][a-z0-9_.]{0,6}", fullmatch=True)


@examples(20)
@given(names, names)
def test_keras_and_tensorflow_variables_give_the_same_full_name(scope, name):
    layer = keras.layers.Layer(name=scope)
    for variable in (layer.add_weight(name=name), tf.Variable(0.0, name=f"{scope}/{name}")):
        assert impl.get_variable_name(variable) == f"{scope}/{name}"
        assert impl.is_variable_matched_by_regexes(variable, ["#", f"/{re.escape(name)}$"])
        assert not impl.is_variable_matched_by_regexes(variable, [":0"])


@pytest.mark.parametrize(
    ("regexes", "matches"),
    [(None, False), ([], False), ("norm/", True), ("mron", False), (re.compile("ga"), True)],
)
def test_what_counts_as_a_list_of_patterns(regexes, matches):
    variable = tf.Variable(0.0, name="norm/gamma")
    assert impl.is_variable_matched_by_regexes(variable, regexes) is matches


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="not str"):
        impl.get_variable_name("gamma")
    with pytest.raises(ValueError, match=r"'\(' is not a regular expression"):
        impl.is_variable_matched_by_regexes(tf.Variable(0.0), [".", "("])
