import time
from types import SimpleNamespace

import pytest

from hf_reshard.storage import retry
from hf_reshard.storage.index import Index


@pytest.fixture
def index(tmp_path):
    return Index(str(tmp_path / "index"))


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_WAIT", 0.001)
    monkeypatch.setattr(retry, "LONGEST_WAIT", 2.0)


@pytest.fixture
def waits(monkeypatch):
    """The usual pauses between tries, which are noted here and not slept."""
    noted = []
    monkeypatch.setattr(retry, "FIRST_WAIT", 0.05)
    monkeypatch.setattr(retry, "LONGEST_WAIT", 20.0)
    monkeypatch.setattr(retry, "_last_warnings", {})
    monkeypatch.setattr(retry, "time", SimpleNamespace(sleep=noted.append, monotonic=time.monotonic))
    monkeypatch.delenv(retry.PATIENCE_VARIABLE)
    return noted
