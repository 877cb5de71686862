import hypothesis
import pytest

from tests.support import Normcheck

hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """The command line, run inside this process from an empty folder."""
    monkeypatch.chdir(tmp_path)
    return Normcheck(capsys)
