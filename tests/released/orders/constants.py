"""Finding the constants that are marked `Pinned`, changing one, and replaying a scenario under the change."""

import importlib
import pkgutil
import sys
from contextlib import ExitStack, contextmanager
from typing import get_args
from unittest import mock

import hf_reshard
from hf_reshard.plan import orders
from hf_reshard.resume.state import ALGORITHMS
from tests.released.orders import record
from tests.released.orders.scenarios import NEW_ORDER, RUNS


def pinned():
    """Each constant's value, by name."""
    found = {}
    for info in pkgutil.walk_packages(hf_reshard.__path__, "hf_reshard."):
        module = importlib.import_module(info.name)
        for name, kind in vars(module).get("__annotations__", {}).items():
            if "pinned" in get_args(kind) or str(kind).startswith("Pinned["):
                assert name not in found, f"two constants are called {name}"
                found[name] = getattr(module, name)
    return found


@contextmanager
def changed(name, times):
    """The constant multiplied, wherever it was imported. A whole number moves by at least one."""
    value = pinned()[name]
    new = value * type(value)(times) if not isinstance(value, int) else round(value * times)
    new = new if new != value else value + (1 if times > 1 else -1)
    with ExitStack() as stack:
        for module in [module for key, module in sys.modules.items() if key.startswith("hf_reshard.")]:
            if name in vars(module):
                stack.enter_context(mock.patch.object(module, name, new))
        orders.deficit_counts.cache_clear()
        stack.callback(orders.deficit_counts.cache_clear)
        yield


def begin(name, load):
    """A new run of a scenario, by the algorithms that it was recorded with."""
    with mock.patch.dict(ALGORITHMS, {"blend": 1} if name in NEW_ORDER else {}):
        return record.play(record.build(RUNS[name], load), RUNS[name], 0)


def holds(scenario, load):
    """Whether a scenario still gives the rows that were recorded."""
    kept = record.release_of(scenario)
    if scenario not in RUNS:
        return record.select(scenario, load) == kept["selections"][scenario]
    first = kept["runs"][scenario][0]
    found = begin(scenario, load)
    return all(one[key] == then[key] for one, then in zip(found, first, strict=True) for key in ("before", "after"))
