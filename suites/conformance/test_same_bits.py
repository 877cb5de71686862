"""At strict, the bits depend on neither the process, the thread count nor the batch."""

import numpy as np
import pytest

from normcheck.suites import _norm_grid, _path_grid, _reduction_grid

cases = pytest.mark.cases


def at_strict(*grids):
    return lambda settings: [r for grid in grids if settings.strict for r in grid(settings)]


@cases(
    "threads", at_strict(_norm_grid.all_paths, _path_grid.large, _reduction_grid.shared_by_threads)
)
def test_another_process_with_other_threads_gives_the_same_bits(candidate, recipe):
    candidate.check(recipe.call(), recipe.call().but(other_threads=True))


@cases("batches", at_strict(_norm_grid.all_paths))
def test_a_row_does_not_depend_on_its_neighbours(candidate, recipe):
    call, step = recipe.call(), candidate.stand_ins.batch_step(recipe)
    if len(call.x) == step:  # No smaller batch is accepted.
        more = recipe.call(1).arrays
        rows = {n: np.concatenate([a, more[n]]) for n, a in call.arrays.items() if n in ("x", "dy")}
        call = call.but(**rows)

    def only(rows):
        return call.but(x=call.x[rows], dy=None if call.dy is None else call.dy[rows])

    parts = slice(-step, None), slice(step, None), slice(None, None, -1)
    candidate.check(call, *map(only, parts))


@cases("batches", at_strict(_path_grid.large))
def test_a_row_of_a_large_batch_is_the_same_in_a_small_one(candidate, recipe):
    call, step = recipe.call(), candidate.stand_ins.batch_step(recipe)
    rows = {n: a[:step] for n, a in call.arrays.items() if n in ("x", "dy")}
    candidate.check(call, call.but(tiles=1), call.but(tiles=1, **rows))
