import json
import logging
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def calls(tmp_path):
    """Returns the rows of each call of `corpora.vectors` since it last did, also in workers."""
    logger, path = logging.getLogger("computed"), Path(tmp_path, "computed.log")
    logger.addHandler(handler := logging.FileHandler(path))

    def take():
        lines = path.read_text().splitlines()
        path.write_text("")
        return list(map(json.loads, lines))

    yield take
    logger.removeHandler(handler)
    handler.close()
