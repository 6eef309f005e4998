"""`help()` explains every argument of every public function."""

import inspect
import re

import pytest

import hf_reshard
from hf_reshard.hf import options


def public_callables():
    found = {name: getattr(hf_reshard, name) for name in hf_reshard.__all__}
    for owner in (hf_reshard.ShardedDataset, hf_reshard.ShardedDatasetDict):
        for name, member in inspect.getmembers(owner, callable):
            if not name.startswith("_") and str(getattr(member, "__module__", "")).startswith("hf_reshard"):
                found[f"{owner.__name__}.{name}"] = member
    return found


FUNCTIONS = {name: found for name, found in public_callables().items() if not inspect.isclass(found)}


def missing(names, text):
    return [name for name in names if not re.search(rf"\b{name}\b", text)]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_arguments(name):
    text = inspect.getdoc(FUNCTIONS[name])
    arguments = set(inspect.signature(FUNCTIONS[name]).parameters) - {"self"}
    assert text and ("arguments are as in `" in text or missing(arguments, text) == [])


def test_loader_options():
    assert missing(options._OWN, hf_reshard.load_dataset.__doc__) == []
