"""Lists of numbers, at any depth, as NumPy arrays: to and from Arrow with no Python object for a number."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa


class TensorType(NamedTuple):
    dtype: np.dtype
    axes: int

    def holds(self, value: Any) -> bool:
        return type(value) is np.ndarray and value.dtype == self.dtype and value.ndim == self.axes


def tensor_type(kind: pa.DataType) -> TensorType | None:
    """None unless `kind` is numbers in lists of any length."""
    axes = 0
    while isinstance(kind, pa.ListType | pa.LargeListType):
        kind, axes = kind.value_type, axes + 1
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    return TensorType(np.dtype(kind.to_pandas_dtype()), axes) if axes and is_number else None


def lists_of(tensors: list[np.ndarray], kind: pa.DataType) -> pa.Array:
    """For arrays that its `tensor_type` holds. Their shapes may differ."""
    shapes = np.array([tensor.shape for tensor in tensors], np.int64)
    array = pa.array(np.concatenate([tensor.ravel() for tensor in tensors]))
    for axis in reversed(range(shapes.shape[1])):
        lengths = np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1))
        array = pa.LargeListArray.from_arrays(np.concatenate([[0], np.cumsum(lengths)]), array)
    return array.cast(kind)


def tensors_of(lists: pa.Array) -> list[np.ndarray] | None:
    """An array for each list. None if there is a null, or if the lists within differ in length."""
    items, inner = lists.flatten(), list[int]()
    while not items.null_count and items.type.num_fields:
        lengths = np.diff(items.offsets.to_numpy())
        if not len(lengths) or not 0 < lengths.min() == lengths.max():
            return None
        items, inner = items.flatten(), [*inner, int(lengths[0])]
    if lists.null_count or items.null_count:
        return None
    numbers, edges = items.to_numpy().reshape(-1, *inner), lists.offsets.to_numpy()
    return [numbers[start:stop] for start, stop in pairwise((edges - edges[0]).tolist())]


def without_tensors(row: dict[str, Any]) -> dict[str, Any]:
    return {name: value.tolist() if type(value) is np.ndarray else value for name, value in row.items()}
