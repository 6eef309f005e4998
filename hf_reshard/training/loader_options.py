"""Which of DataLoader's arguments a loader takes, and what to write in place of the others."""

import difflib
import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from torch.utils.data import DataLoader

_OWN = ("even", "lanes", "group", "allow_changes", "length_column", "max_tokens")
_NO_SAMPLER = (
    "it gives each rank its own rows by itself. Choose rows with the dataset's shuffle(), filter() or take(), and "
    "weigh sources with blend()"
)
_INSTEAD = {
    "shuffle": "shuffle the dataset instead, as in ds.shuffle(seed=0).loader(…)",
    "seed": "shuffle the dataset instead, as in ds.shuffle(seed=0).loader(…)",
    "sampler": _NO_SAMPLER,
    "batch_sampler": _NO_SAMPLER,
    "rank": "it finds the ranks by itself. Pass group=, or call split_by_node(rank, world_size) first",
    "world_size": "it finds the ranks by itself. Pass group=, or call split_by_node(rank, world_size) first",
}


def check_options(options: Mapping[str, Any]) -> None:
    known = [name for name in inspect.signature(DataLoader).parameters if name != "dataset"]
    for name, value in options.items():
        if name in _INSTEAD and (name not in known or value not in (None, False)):
            raise (ValueError if name in known else TypeError)(f"loader() takes no {name}=; {_INSTEAD[name]}")
        if name not in known:
            raise TypeError(f"loader() has no argument {name!r}; {_advice(name, [*_OWN, *known])}")
    if not options.get("in_order", True):
        raise ValueError("loader() takes no in_order=False, since a resumed run must give the same batches")


def _advice(name: str, known: Iterable[str]) -> str:
    usable = [one for one in known if one not in _INSTEAD and one != "in_order"]
    if close := difflib.get_close_matches(name, usable, 1):
        return f"did you mean {close[0]}=?"
    return f"it takes {', '.join(usable)}"
