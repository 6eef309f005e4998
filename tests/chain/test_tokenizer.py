"""A tokenizer that is named on the Hub, and its end token."""

import json

import pytest
from huggingface_hub import constants
from huggingface_hub.utils import _http

import hf_reshard
from tests.helpers import load, write
from tests.servers.base import Response
from tests.servers.hub import serve_hub

VOCABULARY = {"a": 0, "</s>": 1, "<stop>": 2}
TOKENIZER = json.dumps(
    {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": VOCABULARY, "unk_token": "a"},
    }
).encode()
FILES = {"tokenizer.json": TOKENIZER, "tokenizer_config.json": b'{"eos_token": "<stop>"}'}


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setattr(_http, "time", type("NoWaiting", (), {"sleep": lambda seconds: None}))
    with serve_hub() as server:
        yield server


@pytest.fixture
def text(tmp_path):
    return write(tmp_path / "a.jsonl", [{"text": "a"}])


def end(dataset, **options):
    return next(iter(dataset.pack(2, tokenizer="org/model", **options)))["input_ids"][1]


def test_a_config_that_cant_be_fetched_is_no_missing_config(hub, text):
    hub.add("org/model", FILES)
    route = hub.app
    hub.app = lambda request: Response(503) if request.path.endswith("config.json") else route(request)
    with pytest.raises(ConnectionError, match="tokenizer_config.json.*503.*eos="):
        end(load(text))
    assert end(load(text), eos="</s>") == 1
    hub.app = route
    assert end(load(text)) == 2


def test_one_that_is_not_found_is_missing_offline_too(hub, text, monkeypatch):
    hub.add("org/model", {"tokenizer.json": TOKENIZER})
    assert end(load(text)) == 1
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert end(load(text)) == 1


def test_a_damaged_one_is_an_error(hub, text):
    hub.add("org/model", FILES | {"tokenizer_config.json": b'{"eos_token": "<st'})
    with pytest.raises(ValueError, match="tokenizer_config.json is damaged"):
        end(load(text))


def test_the_loaders_token_fetches_it(hub, text):
    hub.add("org/model", FILES, private=True, tokens=["hf_mine"])
    with pytest.raises(ValueError, match="can't be loaded"):
        end(load(text))
    blend = hf_reshard.blend([load(text, token="hf_mine")], pack={"seq_len": 2, "tokenizer": "org/model"})
    assert next(iter(blend))["input_ids"] == [0, 2] and end(load(text, token="hf_mine")) == 2
