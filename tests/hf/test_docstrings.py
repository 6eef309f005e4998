"""`help()` explains every argument of every public function."""

import inspect
import re

import pytest

import hf_reshard
from hf_reshard.hf import options
from tests.released.release import public_callables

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
