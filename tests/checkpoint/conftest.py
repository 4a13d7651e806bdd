import pytest
from compiled_pickle import _cli


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs the command line in this process, in the test's folder, and returns its output."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        assert _cli.main(list(map(str, arguments))) == status
        return capsys.readouterr()

    return run
