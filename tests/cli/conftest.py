import json
import sys
from functools import partial
from pathlib import Path

import pytest

from tests.support.command_line import invoke


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setenv("YUKTA_DATA_DIR", str(tmp_path / "servers-folder"))
    monkeypatch.delenv("YUKTA_TOKEN", raising=False)


@pytest.fixture
def yukta(capfd):
    return partial(invoke, capfd)


@pytest.fixture
def saved():
    def save(document, name="flow.json"):
        Path(name).write_text(json.dumps(document, indent=2))
        return name

    return save
