"""Settings for the tests of looking inside."""

import pytest

from ge.cli import main
from gecore.inspection import limits


@pytest.fixture(autouse=True)
def _quickly_and_apart(tmp_path, monkeypatch):
    """No test depends on the limits' values, so they are measured only roughly."""
    monkeypatch.chdir(tmp_path)
    for name in ("_ARITHMETIC_SECONDS", "_MEMORY_SECONDS"):
        monkeypatch.setattr(limits, name, 0)


@pytest.fixture
def command(capsys):
    """Runs `ge`, and gives its standard output and error."""

    def run(*words, status=0):
        found, (out, err) = main(words), capsys.readouterr()
        assert found == status and "a bug" not in err and bool(err) == bool(status), err
        return out, err

    return run
