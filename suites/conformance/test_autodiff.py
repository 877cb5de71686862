"""The results are right however a model uses its framework's autodiff."""

import pytest

from normcheck.suites import _path_grid


@pytest.mark.cases("autodiff", _path_grid.usages)
def test_frozen_inputs_and_a_reused_graph_change_no_result(candidate, recipe):
    candidate.check(recipe.call())
