"""A loader's batches, where the user gives no `collate_fn`. PyTorch's own fails on nulls and garbles chats."""

from numbers import Real
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from hf_reshard.ops.base import Op
from hf_reshard.ops.pack.operation import Pack
from hf_reshard.ops.step import trunk


def ragged_columns(op: Op, is_mapped: bool = False) -> frozenset[str]:
    """Those that `pack` makes of varying length. A `map` above it may have padded the tokens, which then are not."""
    for step in reversed(trunk(op)):
        if isinstance(step, Pack):
            tokens = step.hints if step.best_fit and not is_mapped else ()
            return frozenset([*tokens, *step.keep, *["seq_lengths"] * step.boundaries])
        is_mapped |= step.name == "map"
    return frozenset().union(*(ragged_columns(source, is_mapped) for source in step.inputs))


def collate(ragged: frozenset[str], rows: list[Any]) -> Any:
    """Numbers become tensors, as in PyTorch. Any other column, and a `ragged` one, is a list of its rows' values."""
    if not isinstance(rows[0], dict):
        return rows
    columns = {name: [row.get(name) for row in rows] for name in dict.fromkeys(key for row in rows for key in row)}
    return {name: values if name in ragged else _stacked(name, values) for name, values in columns.items()}


def _stacked(name: str, values: list[Any]) -> Any:
    if all(isinstance(value, dict) and value and value.keys() == values[0].keys() for value in values):
        return {key: _stacked(f"{name}.{key}", [value[key] for value in values]) for key in values[0]}
    if not all(map(_is_numeric, values)):
        return values
    try:
        return default_collate(values)
    except (RuntimeError, TypeError, ValueError) as error:
        raise ValueError(
            f"the values of {name!r} don't stack to a tensor ({error}); pad them in a collate_fn, pack() them, or "
            "leave the column out with remove_columns()"
        ) from None


def _is_numeric(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and _is_numeric(value[0]) and not any(item is None for item in value)
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biufc"
    return isinstance(value, Real | torch.Tensor)
