"""Any rank, size and memory layout is taken, and a parameter of the wrong size is refused."""

import numpy as np
import pytest

from normcheck.suites import _norm_grid, _path_grid, _reduction_grid

cases = pytest.mark.cases


@cases("shapes", _norm_grid.ranks, _reduction_grid.empty)
def test_any_rank_is_taken_and_so_is_empty_input(candidate, recipe):
    candidate.check(recipe.call())


@cases("layouts", _norm_grid.layouts, _reduction_grid.layouts)
def test_a_strided_or_misaligned_view_is_as_good_as_a_copy(candidate, recipe):
    candidate.check(recipe.call())


@cases("paths", _path_grid.paths, _reduction_grid.paths)
def test_a_tall_or_wide_input_is_right_with_any_setting(candidate, recipe):
    call = recipe.call()
    # The partial sums of a large gradient need a workspace, which the first call finds clear.
    candidate.check(*[call] * (1 if call.dy is None else 2))


@cases("huge", _norm_grid.huge)
def test_no_index_or_offset_wraps(candidate, recipe):
    candidate.check(recipe.call())


@cases("huge", _reduction_grid.huge)
def test_every_part_of_a_large_input_counts_once(candidate, recipe):
    candidate.check(recipe.call())


@cases("short-parameters", _norm_grid.small)
def test_a_short_parameter_raises_instead_of_being_read_past_its_end(candidate, recipe):
    call = recipe.call()
    short = np.ones(2, call.param_dtype)
    candidate.check(call.but(gamma=short))
    if call.beta is not None and call.dy is None:
        candidate.check(call.but(beta=short))
