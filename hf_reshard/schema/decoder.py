"""JSON decoders compiled for one schema.

A msgspec struct decodes, validates and fills in nulls in one pass of C, in about the time that orjson takes to decode
alone. A decoder accepts only what it can give exactly; any other row raises, and takes the slow path.
"""

import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import msgspec
import pyarrow as pa
from datasets import LargeList, List

from hf_reshard.schema.conform import WIDE, Conform, Row, Schema
from hf_reshard.schema.decoder_arrays import array_of_values, arrays_of_structs
from hf_reshard.schema.decoder_types import Unsupported, feature_type, json_type, struct_type
from hf_reshard.schema.shape import Nested
from hf_reshard.schema.unify import Feature

FAILURES = (ValueError, msgspec.DecodeError, RecursionError, OverflowError)


def _source(feature: Feature, value: str, nested: Nested) -> str:
    """Python source that turns the decoded `value` to dicts and lists. It is `value` itself if that holds no struct."""
    if isinstance(feature, dict) and not nested.keeps_keys:
        items = (
            f"{key!r}: {_source(child, f'{value}.f{n}', nested)}" for n, (key, child) in enumerate(feature.items())
        )
        return f"(None if {value} is None else {{{', '.join(items)}}})"
    if isinstance(feature, List | LargeList):
        item = f"{value.partition('.')[0]}_"
        if (inner := _source(feature.feature, item, nested.in_list)) != item:
            return f"(None if {value} is None else [{inner} for {item} in {value}])"
    return value


class RowDecoder:
    """Decodes JSON objects to rows that already fit a schema. Its methods raise one of `FAILURES` for any others."""

    def __init__(self, schema: Schema) -> None:
        fields: dict[str, Any] = {}
        sources, self._schema = [], schema
        self._remaining: dict[str, Conform] = {}
        # Each level doubles the size of a type, so the more fields have one, the shallower it is.
        json_depth = max(11 - (str(schema.arrow.types).count("arrow.json") + len(schema.features) // 4).bit_length(), 2)
        for number, (name, feature) in enumerate(schema.features.items()):
            value = f"row.f{number}"
            try:
                fields[name] = feature_type(feature, schema.nested, bool(schema.declared), json_depth)
                value = _source(feature, value, schema.nested)
            except Unsupported:
                fields[name] = json_type(json_depth)
                self._remaining[name] = schema.columns[name]
            sources.append(f"{name!r}: {value}")
        try:
            self._decoder: Any = msgspec.json.Decoder(struct_type(fields, closed=schema.closed))
        except Unsupported:
            self._decoder = None
        # `msgspec.to_builtins` copies every list, and a dict display doesn't. Keys enter the source as literals.
        self._dict: Callable[[Any], Row] = msgspec.to_builtins
        self._dicts: Callable[[list[Any]], Iterable[Row]] = partial(map, self._dict)
        if len(sources) <= WIDE:
            display = f"{{{', '.join(sources)}}}"
            self._dict, self._dicts = eval(f"lambda row: {display}, lambda rows: ({display} for row in rows)")
        self._rows = self._conformed_dicts if self._remaining else self._dicts
        self.has_nested_lists = bool(re.search("list<item: (struct|list)<", str(schema.arrow.types)))

    def _structs(self, texts: list[memoryview]) -> list[Any]:
        if self._decoder is None:
            raise ValueError
        return list(map(self._decoder.decode, texts))

    def _structs_of_text(self, text: bytes | memoryview, count: int) -> list[Any]:
        """One call for many rows saves a fifth of the time. It doesn't mind where they end, so they are counted."""
        if self._decoder is None or len(structs := self._decoder.decode_lines(text)) != count:
            raise ValueError
        return structs

    def rows(self, texts: list[memoryview]) -> Iterable[Row]:
        return self._rows(self._structs(texts))

    def rows_of_text(self, text: bytes | memoryview, count: int) -> Iterable[Row]:
        """From `count` objects in one text, where an error in any would end the reading."""
        return self._rows(self._structs_of_text(text, count))

    def row(self, text: Any) -> Row:
        if self._decoder is None or self._remaining:
            [row] = self.rows([text])
            return row
        return self._dict(self._decoder.decode(text))

    def _conformed_dicts(self, structs: list[Any]) -> list[Row]:
        rows, misfits = list(self._dicts(structs)), list[str]()
        for name, conform in self._remaining.items():
            for row in rows:
                if row[name] is not None:
                    row[name] = conform(row[name], misfits)
        if misfits:
            raise ValueError
        return rows

    def table(self, texts: list[memoryview]) -> pa.Table:
        return self._table(self._structs(texts))

    def table_of_texts(self, texts: Iterable[tuple[bytes | memoryview, int]], step: int) -> pa.Table:
        """Each is a text and a count, as for `rows_of_text`. About `step` rows are Python objects at a time."""
        tables, structs = [], list[Any]()
        for text, count in texts:
            structs += self._structs_of_text(text, count)
            if len(structs) >= step:
                tables.append(self._table(structs))
                structs = []
        if structs or not tables:
            tables.append(self._table(structs))
        return tables[0] if len(tables) == 1 else pa.concat_tables(tables).combine_chunks()

    def _table(self, structs: list[Any]) -> pa.Table:
        schema = self._schema
        if not schema.features:
            raise ValueError
        if self._remaining:
            rows = list(self._rows(structs))
            columns = [[row[name] for row in rows] for name in schema.features]
            arrays = [array_of_values(*pair, schema.nested) for pair in zip(columns, schema.arrow.types, strict=True)]
        else:
            arrays = arrays_of_structs(structs, schema.arrow.types, schema.nested)
        return pa.Table.from_arrays(arrays, schema=schema.arrow)
