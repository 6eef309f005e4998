"""Rows as users and their functions see them: decoded, and in the chosen format."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from datasets import Features, Json, LargeList, List, Value
from datasets.formatting import TableFormatter, get_formatter

from hf_reshard.rows import Rows, Types
from hf_reshard.schema import jsontext, media
from hf_reshard.schema.conform import Row
from hf_reshard.schema.convert import columns_from_rows
from hf_reshard.schema.unify import Feature


def is_table_format(name: str | None) -> bool:
    return name is not None and isinstance(get_formatter(name), TableFormatter)


def _decodes(feature: Feature) -> bool:
    if isinstance(feature, dict):
        return any(map(_decodes, feature.values()))
    if isinstance(feature, List | LargeList):
        return _decodes(feature.feature)
    # Json values travel decoded, so it is decode=False that takes work.
    return not feature.decode if isinstance(feature, Json) else bool(getattr(feature, "decode", False))


@dataclass(frozen=True, eq=False)
class RowFormatter:
    """Turns `Rows` into what `with_format` asks for, decoding media on the way."""

    types: Types
    format: str | None = None
    tokens: dict[str, Any] = field(default_factory=dict, repr=False)  # for media stored on the Hub

    @cached_property
    def is_table(self) -> bool:
        return is_table_format(self.format)

    @cached_property
    def encoded(self) -> dict[str, Feature]:
        return {name: feature for name, feature in self.types.hints.items() if _decodes(feature)}

    @property
    def plain(self) -> bool:
        return not self.encoded and self.format is None

    @cached_property
    def _stock_formatter(self) -> Any:
        return get_formatter(self.format)

    def _decode(self, feature: Feature, value: Any, column: str) -> Any:
        if value is None or not _decodes(feature):
            return value
        if isinstance(feature, Json):
            return jsontext.dumps(value).decode()
        if isinstance(feature, dict) and isinstance(value, dict):
            return {key: self._decode(feature.get(key), item, column) for key, item in value.items()}
        if isinstance(feature, List | LargeList) and isinstance(value, list):
            return [self._decode(feature.feature, item, column) for item in value]
        is_encoded = media.is_media(feature) and media.is_stored(value)
        return media.decoded(feature, value, column, self.tokens) if is_encoded else value

    def only(self, columns: tuple[str, ...]) -> "RowFormatter":
        """For a function that is given only these columns: no other is decoded."""
        hints = Features({name: feature for name, feature in self.types.hints.items() if name in columns})
        return self if self.is_table else replace(self, types=self.types._replace(hints=hints))

    def _decoded(self, row: Row) -> Row:
        return {**row, **{name: self._decode(f, row[name], name) for name, f in self.encoded.items() if name in row}}

    @cached_property
    def _from_numpy(self) -> Callable[[np.ndarray], Any] | None:
        """For token ids. The stock formatters give the same, but take ten times as long to make up their minds."""
        if self.format == "torch":
            import torch

            return torch.from_numpy
        return np.asarray if self.format == "numpy" else None

    def _tensor(self, value: Any) -> Any:
        value = value if type(value) is np.ndarray else _numbers(value)
        if type(value) is np.ndarray and self._from_numpy and value.dtype.kind in "iu" and value.dtype != np.uint64:
            return self._from_numpy(value.astype(np.int64))
        return self._stock_formatter.recursive_tensorize(value)

    @cached_property
    def _text_columns(self) -> frozenset[str]:
        """Those that stock `datasets` gives as NumPy's strings. In lists, and after a map(), text stays `object`."""
        known = self.types.hints if self.format == "numpy" and self.types.complete else {}
        return frozenset(name for name, one in known.items() if isinstance(one, Value) and one.dtype.endswith("string"))

    def _tensors(self, values: Row) -> Row:
        text = self._text_columns
        return {
            name: np.array(value)[()] if name in text and _is_text(value) else self._tensor(value)
            for name, value in values.items()
        }

    def row(self, row: Row) -> Any:
        row = self._decoded(row) if self.encoded else row
        return row if self.format is None else self._tensors(row)

    def rows(self, rows: Rows) -> Iterator[Any]:
        """One at a time."""
        if self.is_table:
            table = rows.arrow(self.types)
            return (self._stock_formatter.format_row(table.slice(number, 1)) for number in range(len(table)))
        return rows.dicts() if self.plain else map(self.row, rows.dicts(arrays=self.format is not None))

    def batch(self, rows: Rows) -> Any:
        if self.is_table:
            return self._stock_formatter.format_batch(rows.arrow(self.types))
        found = rows.dicts(arrays=self.format is not None)
        columns = columns_from_rows(list(map(self._decoded, found) if self.encoded else found))
        return columns if self.format is None else self._tensors(columns)


UNFORMATTED = RowFormatter(Types(Features(), complete=False))  # it gives rows as they are stored


def _is_text(value: Any) -> bool:
    """Whether NumPy's strings hold a value, or a batch of them, unchanged. They drop zeros from the end."""
    return all(type(item) is str and item[-1:] != "\0" for item in (value if type(value) is list else [value]))


def _numbers(value: Any) -> Any:
    """Lists of numbers as arrays: the stock formatters would make a tensor of each number and stack them."""
    if not isinstance(value, list) or not value:
        return value
    if isinstance(value[0], list):
        return [_numbers(item) for item in value]
    if type(value[0]) in (int, float) and set(map(type, value)) <= {int, float}:
        array = np.array(value)
        return value if array.dtype == object else array
    return value
