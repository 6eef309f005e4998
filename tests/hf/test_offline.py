import shutil

import datasets
import pytest
from huggingface_hub import constants

import hf_reshard
from tests.helpers import numbered, write
from tests.servers.hub import serve_hub

CALLS = {
    "repository": lambda **o: hf_reshard.load_dataset("org/name", **o),
    "pattern": lambda **o: hf_reshard.load_dataset("json", data_files="hf://datasets/org/name/*.jsonl", **o),
    "plugin": lambda **o: datasets.load_dataset("reshard", data_files="hf://datasets/org/name/*.jsonl", **o),
}


@pytest.fixture
def hub(tmp_path):
    with serve_hub() as hub:
        hub.add("org/name", {"train.jsonl": write(tmp_path / "a.jsonl", numbered(5)).read_bytes()})
        yield hub


@pytest.mark.parametrize("setting", [constants, datasets.config])
@pytest.mark.parametrize("name", CALLS)
def test_the_dataset_that_was_built_last_loads_with_no_request(hub, tmp_path, monkeypatch, name, setting):
    options = {"cache_dir": str(tmp_path / "cache"), "token": hub.token}
    CALLS[name](**options)
    hub.add("org/name", {"train.jsonl": write(tmp_path / "a.jsonl", numbered(7)).read_bytes()})
    online = CALLS[name](**options)["train"]
    hub.reset()
    monkeypatch.setattr(setting, "HF_HUB_OFFLINE", True)
    offline = CALLS[name](**options, split="train")
    assert (list(offline), offline.info, offline.cache_files) == (numbered(7), online.info, online.cache_files)
    assert not any(hub.token.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    for others in ({"streaming": True}, {"columns": ["id"]}):
        with pytest.raises(ConnectionError, match="HF_HUB_OFFLINE"):
            CALLS[name](**options, **others)
    shutil.rmtree(tmp_path / "cache" / "reshard")
    with pytest.raises(ConnectionError, match="HF_HUB_OFFLINE"):
        CALLS[name](**options)
    assert not hub.log


def test_so_does_one_that_stock_built(hub, tmp_path, monkeypatch):
    datasets.load_dataset("org/name", cache_dir=str(tmp_path))
    hub.reset()
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    with pytest.warns(hf_reshard.ReshardWarning, match="as the stock loader built it"):
        assert list(CALLS["repository"](cache_dir=str(tmp_path), split="train")) == numbered(5)
    assert not hub.log
