"""Batches of packed rows, some of whose columns differ in length."""

from typing import Any

from torch.utils.data import default_collate

from hf_reshard.ops.base import Op
from hf_reshard.ops.pack.operation import Pack


def ragged_columns(op: Op) -> frozenset[str]:
    return frozenset(name for step in op.walk() if isinstance(step, Pack) for name in step.ragged_columns)


def collate(ragged: frozenset[str], rows: list[dict[str, Any]]) -> dict[str, Any]:
    """As PyTorch does it, but a `ragged` column is always a list of its rows' values."""
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    return {name: values if name in ragged else default_collate(values) for name, values in columns.items()}
