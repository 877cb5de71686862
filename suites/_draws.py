"""Lets Hypothesis draw values that depend on the seed alone."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

import hypothesis
from hypothesis.internal.conjecture import providers

T = TypeVar("T")


def for_each(
    strategy: hypothesis.strategies.SearchStrategy[T],
    seed: int,
    count: int,
    use: Callable[[T], None],
) -> None:
    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        phases=[hypothesis.Phase.generate],  # Failures are shrunk the same way as all others.
        database=None,
        deadline=None,
        derandomize=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(strategy)
    def draw(value: T) -> None:
        use(value)

    with without_local_constants():
        draw()


@contextlib.contextmanager
def without_local_constants() -> Iterator[None]:
    """Hypothesis also draws the literals of any imported module from outside site-packages.

    Those differ between workers, and between a checkout and an install. It has no setting for this.
    """
    try:
        gather, cache = providers._get_local_constants, providers.CONSTANTS_CACHE.cache
        none = providers.Constants()  # type: ignore[attr-defined]
    except AttributeError:  # In another version the draws are as valid, if not as steady.
        yield
        return
    providers._get_local_constants = lambda: none
    cache.clear()
    try:
        yield
    finally:
        providers._get_local_constants = gather
        cache.clear()
