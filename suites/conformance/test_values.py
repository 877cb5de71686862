"""Every element of every output lies within its bound, for y and for each gradient."""

import numpy as np
import pytest

from normcheck.suites import _known_faults, _norm_grid, _reduction_grid, _strategies, _user_inputs

cases = pytest.mark.cases


@cases("values", _norm_grid.values, _reduction_grid.values)
def test_every_size_and_kind_of_data_is_right(candidate, recipe):
    candidate.check(recipe.call())


@cases("offsets", _norm_grid.offsets)
def test_an_offset_costs_no_more_than_the_level_allows(candidate, recipe):
    candidate.check(recipe.call())


@cases("epsilon", _norm_grid.epsilons)
def test_epsilon_is_added_inside_the_root(candidate, recipe):
    candidate.check(recipe.call())


@cases("parameters", _norm_grid.parameters)
def test_any_gamma_beta_and_dy_is_right_and_so_is_their_absence(candidate, recipe):
    candidate.check(recipe.call())


@cases("column-sums", _norm_grid.column_sums)
def test_every_row_counts_in_full_in_dgamma_and_dbeta(candidate, recipe):
    candidate.check(recipe.call())


@cases("integers", _reduction_grid.integers)
def test_integers_are_widened_before_anything_else(candidate, recipe):
    candidate.check(recipe.call())


@cases("known-faults", _known_faults.recipes)
def test_faults_that_others_have_shipped_are_absent(candidate, recipe):
    candidate.check(recipe.call())


@cases("inputs", _user_inputs.recipes)
def test_the_users_own_tensors_are_right(candidate, recipe):
    candidate.check(recipe.call())


@cases("any-numbers", _strategies.norms)
def test_a_norm_of_any_numbers_is_right(candidate, recipe):
    candidate.check_for_all(_strategies.norm_of_any_numbers, examples=12)


@cases("any-numbers", _strategies.reductions)
def test_a_reduction_of_any_numbers_is_right(candidate, recipe):
    candidate.check_for_all(_strategies.reduction_of_any_numbers, examples=30)


@cases("any-settings", _strategies.norms)
def test_any_combination_of_settings_is_right(candidate, recipe):
    candidate.check_for_all(_strategies.norm_of_any_settings, examples=8)


@cases("non-finite", _norm_grid.sequences, _reduction_grid.every_path)
def test_nan_and_infinity_taint_what_they_feed_and_nothing_else(candidate, recipe):
    clean = recipe.call()
    size, width = clean.x.size, clean.x.shape[-1]
    # The two ends of a row are where a vector reaches into the next one.
    places = {0: np.nan, size - 1: np.nan, width % size: np.nan, width - 1: np.nan}
    places |= {size // 2 + 1: np.inf, 1: -np.inf}
    if clean.reduction:
        places[size // 3] = np.nan
    calls = []
    for name in ("x", "dy") if clean.dy is not None else ("x",):
        for place, value in places.items():
            tainted = clean.arrays[name].copy()
            tainted.flat[place] = value
            calls.append(clean.but(**{name: tainted}))
    # The last call finds a NaN that was left behind in a workspace.
    candidate.check(*calls, clean)


@cases("non-finite", _reduction_grid.non_finite)
def test_infinities_combine_with_each_other_and_with_zero(candidate, recipe):
    candidate.check(recipe.call())
