"""Batches of packed rows, some of whose columns differ in length."""

from typing import Any

from torch.utils.data import default_collate

from hf_reshard.ops.base import Op
from hf_reshard.ops.pack.operation import Pack
from hf_reshard.ops.step import trunk


def ragged_columns(op: Op, is_mapped: bool = False) -> frozenset[str]:
    """A `map` above `pack` may have padded the tokens, so those are then left to PyTorch."""
    for step in reversed(trunk(op)):
        if isinstance(step, Pack):
            tokens = step.hints if step.best_fit and not is_mapped else ()
            return frozenset([*tokens, *step.keep, *["seq_lengths"] * step.boundaries])
        is_mapped |= step.name == "map"
    return frozenset().union(*(ragged_columns(source, is_mapped) for source in step.inputs))


def collate(ragged: frozenset[str], rows: list[dict[str, Any]]) -> dict[str, Any]:
    """As PyTorch does it, but a `ragged` column is always a list of its rows' values."""
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    return {name: values if name in ragged else default_collate(values) for name, values in columns.items()}
