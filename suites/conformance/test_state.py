"""A call depends on its arguments alone, and later calls leave its results alone."""

import numpy as np
import pytest

from normcheck.suites import _case_file, _norm_grid, _path_grid, _reduction_grid

cases = pytest.mark.cases


def one_change_at_a_time(recipe):
    """Calls of which each differs from the one before in a single argument."""
    call, other = recipe.call(), recipe.call(1)
    yield call
    for name, array in other.arrays.items():
        yield (call := call.but(**{name: array}))
    # These two get past a cache that is keyed on a sum, or on a sample of the values.
    yield (call := call.but(x=np.roll(call.x, 1, -1)))
    nudged = call.x.copy()
    nudged.flat[nudged.size // 3 + 1] += 9
    yield (call := call.but(x=nudged, noise=False))
    if call.reduction:
        yield call.but(abs=True)
        yield call.but(reduction="mean" if call.reduction == "max" else "max")
    else:
        yield call.but(epsilon=0.5)
        yield call.but(epsilon=1e-3)  # Some kernels take no more.
        yield call.but(beta=None)
        yield call.but(gamma=None, beta=None)
    yield recipe.call()


@cases("state", _norm_grid.sequences, _reduction_grid.sequences)
def test_a_change_of_one_argument_is_noticed(candidate, recipe):
    candidate.check(*one_change_at_a_time(recipe))


@cases("state-in-place", _norm_grid.sequences, _reduction_grid.sequences)
def test_new_values_in_the_same_memory_are_noticed(candidate, recipe):
    candidate.check(*(call.but(in_place=True) for call in one_change_at_a_time(recipe)))


@cases("outputs-kept", _norm_grid.small)
def test_later_calls_leave_earlier_outputs_alone(candidate, recipe):
    candidate.check(*(recipe.call(draw) for draw in range(10)))


@cases("workspace", _norm_grid.small)
def test_a_larger_call_leaves_nothing_behind_for_a_smaller_one(candidate, recipe):
    sizes = [(16, 128), (13, 65), (11, 63), (14, 7), (16, 128)]
    stand_in = candidate.stand_ins.of
    recipes = [stand_in(_norm_grid.reshaped(recipe, shape)) for shape in sizes]
    if stand_in(recipe) is not recipe:  # It is declined, and must not pass by other shapes.
        recipes = [recipe]
    candidate.check(*(each.call() for each in recipes))


@cases("workspace", _path_grid.workspaces)
def test_large_calls_share_nothing_but_their_arguments(candidate, recipe):
    call, other = recipe.call(), recipe.call(1)
    calls = [call, other.but(in_place=True, interrupted=call.dy is not None)]
    step = candidate.stand_ins.batch_step(recipe)
    if call.tiles == 1 and call.x.ndim > 1 and (rows := len(call.x) // 4 // step * step):
        fewer = call.but(**{n: a[:rows] for n, a in other.arrays.items() if n in ("x", "dy")})
        calls = [fewer, *calls, fewer]
    candidate.check(*calls)


@cases("workspace", _reduction_grid.workspaces)
def test_large_reductions_share_nothing_but_their_arguments(candidate, recipe):
    call = recipe.call()
    tainted = call.x.copy()
    tainted.flat[tainted.size // 2] = np.nan
    candidate.check(call, call.but(x=tainted), recipe.call(1).but(in_place=True))


@cases("interleaved", _norm_grid.gradients)
def test_a_backward_pass_belongs_to_its_own_forward_pass(candidate, recipe):
    call = recipe.call().but(interrupted=True)
    candidate.check(call, call.but(other_settings=True))


@cases("repeats", _norm_grid.all_paths, _reduction_grid.sequences)
def test_repeated_calls_agree(candidate, recipe):
    call = recipe.call()
    repeats = min(40, max(3, 2**16 // call.x.size)) if not call.reduction else 10
    candidate.check(*[call] * repeats * (5 if candidate.settings.full else 1))


@cases("replay", _case_file.recipes)
def test_the_saved_case(candidate, recipe):
    candidate.check(*_case_file.load(candidate.settings.replay).calls)
