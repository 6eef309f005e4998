"""A loader's batches, where the user gives no `collate_fn`. PyTorch's own fails on nulls and garbles lists."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from hf_reshard.chain.op import Op, trunk
from hf_reshard.chain.pack import Pack


def packs_of(op: Op, is_mapped: bool = False) -> Iterator[tuple[Pack, bool]]:
    """The `pack` that made `op`'s rows, or one for each source of a blend, and whether a `map` has followed it."""
    for step in reversed(trunk(op)):
        if isinstance(step, Pack):
            yield step, is_mapped
            return
        is_mapped |= step.name == "map"
    for source in step.inputs:
        yield from packs_of(source, is_mapped)


@dataclass(frozen=True)
class Collate:
    """Numbers become tensors whose first dimension is the batch. Any other column is a list of its rows' values."""

    ragged: frozenset[str]  # columns that `pack` makes of varying length, which stay lists
    has_shifted_labels: bool
    keeps_lists: bool  # for rows that differ in length

    @staticmethod
    def of(op: Op, keeps_lists: bool) -> "Collate":
        ragged, packs = set[str](), list(packs_of(op))
        for pack, is_mapped in packs:
            ragged.update(pack.keep, ["seq_lengths"] if pack.boundaries else [])
            if pack.best_fit and not is_mapped:  # a `map` may have padded the tokens
                ragged.update(pack.hints)
        return Collate(frozenset(ragged), bool(packs) and all(pack.shift_labels for pack, _ in packs), keeps_lists)

    def __call__(self, rows: list[Any]) -> Any:
        if not isinstance(rows[0], dict):
            return rows
        columns = {name: [row.get(name) for row in rows] for name in dict.fromkeys(key for row in rows for key in row)}
        ragged = {*self.ragged, *(name for name, own in columns.items() if self.keeps_lists and _is_list(own[0]))}
        batch = {name: values if name in ragged else _stacked(name, values) for name, values in columns.items()}
        if self.has_shifted_labels and "labels" in batch:
            # A transformers model shifts `labels` once more, unless it is given this too.
            batch.setdefault("shift_labels", batch["labels"])
        return batch


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _stacked(name: str, values: list[Any]) -> Any:
    if all(isinstance(value, dict) and value and value.keys() == values[0].keys() for value in values):
        return {key: _stacked(f"{name}.{key}", [value[key] for value in values]) for key in values[0]}
    if not all(map(_is_numeric, values)):
        return values
    try:
        return torch.from_numpy(np.array(values)) if isinstance(values[0], list | tuple) else default_collate(values)
    except (RuntimeError, TypeError, ValueError) as error:
        raise ValueError(
            f"the values of {name!r} don't stack to a tensor ({error}); pad them in a collate_fn, pack() them, or "
            "leave the column out with remove_columns()"
        ) from None


def _is_numeric(value: Any) -> bool:
    if type(value) is torch.Tensor:  # the usual case, before the slow check against `Real`
        return True
    if isinstance(value, list | tuple):
        return bool(value) and _is_numeric(value[0]) and not any(item is None for item in value)
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biufc"
    return isinstance(value, Real | torch.Tensor)
