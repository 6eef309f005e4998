"""`ClassLabel` columns whose names differ between files or datasets. A label is its name, so its number may change."""

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
from datasets import ClassLabel, Features, LargeList, List

Renumber = Callable[[Any], Any]


def common_label(labels: Sequence[ClassLabel]) -> ClassLabel:
    """The longest list of names keeps its numbers, and the names that it lacks follow it."""
    longest = max(sorted(label.names for label in labels), key=len)
    others = {name for label in labels for name in label.names} - set(longest)
    return ClassLabel(names=[*longest, *sorted(others)])


def renumberings(own: Features, common: Features) -> dict[str, Renumber]:
    """For each column whose labels have other numbers in `common`, a function that changes one of its values."""
    found = {name: _renumbering(feature, common.get(name)) for name, feature in own.items()}
    return {name: renumber for name, renumber in found.items() if renumber}


def renumbered_table(table: pa.Table, changes: dict[str, Renumber]) -> pa.Table:
    for number, name in enumerate(table.column_names):
        if name in changes:
            values = list(map(changes[name], table[name].to_pylist()))
            table = table.set_column(number, table.field(number), pa.array(values, table[name].type))
    return table


def _renumbering(own: Any, common: Any) -> Renumber | None:
    if isinstance(own, ClassLabel) and isinstance(common, ClassLabel):
        if own.names == common.names[: len(own.names)] or not set(own.names) <= set(common.names):
            return None  # with features=, other names are new names for the same numbers
        numbers = {number: common.str2int(name) for number, name in enumerate(own.names)}
        return lambda value: numbers.get(value, value) if isinstance(value, int) else value
    if isinstance(own, List | LargeList) and isinstance(common, List | LargeList):
        of_item = _renumbering(own.feature, common.feature)
        return of_item and (lambda value: list(map(of_item, value)) if isinstance(value, list) else value)
    if isinstance(own, dict) and isinstance(common, dict) and (of_keys := renumberings(own, common)):
        return lambda value: renumbered_row(value, of_keys) if isinstance(value, dict) else value
    return None


def renumbered_row(row: dict[str, Any], changes: dict[str, Renumber]) -> dict[str, Any]:
    return {name: changes[name](value) if name in changes else value for name, value in row.items()}
