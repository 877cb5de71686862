"""The pytest plugin behind the suites. Load it with `-p normcheck.suites.plugin`.

It registers no entry point, so it never reaches anyone else's pytest run.
"""

from pathlib import Path

import pytest

from normcheck.suites._case_filter import CaseFilter
from normcheck.suites._host.candidate import CandidateError
from normcheck.suites._options import Options, add_options
from normcheck.suites._settings import InputError

pytest_plugins = ["normcheck.suites.api._fixtures"]

SUITES = Path(__file__).resolve().parent


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "cases(check, *grids): the recipes that a test runs on")
    config.addinivalue_line("markers", "api(check): a test of our own API, run with `fused`")
    named = _named_suites(config)
    if config.option.help or not named & {".", "conformance", "api", "benchmarks"}:
        return
    try:
        if config.option.case_filter:
            config.pluginmanager.register(CaseFilter(config.option.case_filter))
        if "benchmarks" in named:
            from normcheck.suites._bench_session import BenchSession

            config.pluginmanager.register(
                BenchSession(config, Options.of(config)), "normcheck-recorder"
            )
        else:
            from normcheck.suites._session import Session

            config.pluginmanager.register(Session(config, Options.of(config)))
    except (InputError, CandidateError) as error:
        pytest.exit(str(error), returncode=2)


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    """`pytest suites` does what `normcheck run` does. The other suites run when they are named."""
    path = collection_path.resolve()
    if path.parent != SUITES or path.name in _named_suites(config):
        return None
    with_fused = "fused" in (config.option.candidate or ["fused"]) and not config.option.replay
    return None if path.name == "conformance" or (path.name == "api" and with_fused) else True


def _named_suites(config: pytest.Config) -> set[str]:
    """The folders of suites/ that the command line points into; "." for all of it."""
    named = set()
    for argument in config.args:
        path = (config.invocation_params.dir / argument.partition("::")[0]).resolve()
        if path.is_relative_to(SUITES):
            named.add(next(iter(path.relative_to(SUITES).parts), "."))
        elif SUITES.is_relative_to(path):
            named.add(".")
    return named
