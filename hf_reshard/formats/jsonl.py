"""JSON Lines, and the decoding of JSON objects that `.json` arrays share with it."""

import io
import json
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from hf_reshard.formats.base import Request
from hf_reshard.formats.encoding import Encoding, not_text
from hf_reshard.formats.records import Run
from hf_reshard.formats.textual import LineReader, Parsed
from hf_reshard.schema import jsontext
from hf_reshard.schema.conform import Row, Schema
from hf_reshard.schema.convert import is_plain
from hf_reshard.schema.decoder import RowDecoder, shape_checker
from hf_reshard.schema.shape import EXACT_FLOAT, Shape

_FAILURES = (ValueError, RecursionError)
_decoder = lru_cache(maxsize=512)(RowDecoder)


class JsonLinesReader(LineReader):
    def parse(self, run: Run, request: Request) -> Parsed:
        if request.arrow and self.encoding.name in (None, "utf-8") and (table := _table(run, request.schema)):
            return Parsed(table)
        return parse_objects(self._lines(run), request.schema, self.encoding)

    def observe(self, found: Iterator[Run], shape: Shape) -> None:
        observe_objects(map(self._lines, found), shape, self.encoding)

    def _lines(self, run: Run) -> list[bytes]:
        # readlines() finds newlines with memchr; bytes.split is several times slower on long rows.
        return io.BytesIO(run.data).readlines() if self.newline == b"\n" else run.records()


def parse_objects(texts: list[bytes], schema: Schema, encoding: Encoding) -> Parsed:
    decoder = _decoder(schema)
    fast = encoding.name in (None, "utf-8")
    try:
        if fast:
            return Parsed(decoder.rows(texts))
    except _FAILURES:
        pass
    rows, kept, bad, drift = [], [], [], []
    numbers = [number for number, text in enumerate(texts) if text and not text.isspace()]
    # Small groups keep most rows on the fast path when only a few are unusual.
    for start in range(0, len(numbers), 16):
        group = numbers[start : start + 16]
        try:
            if fast:
                rows += decoder.rows([texts[number] for number in group])
                kept += group
                continue
        except _FAILURES:
            pass
        for number in group:
            misfits: list[str] = []
            try:
                row = schema.conform(_object(texts[number], encoding), misfits)
                if misfits and schema.declared:
                    raise ValueError(schema.misfit_cause(misfits[0]))
            except ValueError as error:
                bad.append((number, str(error)))
                continue
            rows.append(row)
            kept.append(number)
            drift += misfits
    return Parsed(rows, kept, bad, list(dict.fromkeys(drift)))


def _object(text: bytes, encoding: Encoding) -> Row:
    try:
        # Files joined with `cat` keep each one's byte-order mark.
        value = jsontext.loads(encoding.utf8(text).removeprefix(b"\xef\xbb\xbf"))
    except UnicodeDecodeError as error:
        raise ValueError(not_text(error)) from None
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON ({error.msg.removesuffix(' at')} at character {error.pos})") from None
    except RecursionError:
        raise ValueError("JSON nested deeper than Python's recursion limit") from None
    if not isinstance(value, dict):
        raise ValueError(f"not a JSON object, but {'null' if value is None else 'a ' + type(value).__name__}")
    return value


@lru_cache(maxsize=256)
def _checker(dumped: str) -> Any:
    return shape_checker(Shape.load(json.loads(dumped)))


def observe_objects(batches: Iterator[list[bytes]], shape: Shape, encoding: Encoding) -> None:
    """Validate against the shape so far, and widen it on error: most rows then cost one pass of C."""
    check, patience = None, 1
    for texts in batches:
        remaining = iter(texts)
        while left := remaining.__length_hint__():  # type: ignore[attr-defined]
            try:
                if check:
                    deque(map(check, remaining), 0)
                    break
                unusual = [next(remaining)]
            except _FAILURES:
                left = remaining.__length_hint__()  # type: ignore[attr-defined]
                unusual = [texts[-left - 1]]
            # Compiling costs as much as observing hundreds of rows, so it gets rarer while rows keep failing.
            unusual += [text for _, text in zip(range(patience - 1), remaining, strict=False)]
            patience = min(patience * 2, 512)
            for text in unusual:
                try:
                    value = _object(text, encoding)
                except ValueError:
                    continue
                shape.observe(value)
            shape.width()
            check = _checker(json.dumps(shape.dump()))


@lru_cache(maxsize=512)
def _arrow_options(schema: Schema) -> Any:
    if not schema.features or not is_plain(schema.features):
        return None
    behavior = "error"  # "ignore" would also drop nested keys
    return pyarrow.json.ParseOptions(explicit_schema=schema.arrow, unexpected_field_behavior=behavior)


def _table(run: Run, schema: Schema) -> pa.Table | None:
    """The run through pyarrow's reader, if that gives exactly what the row path would."""
    if (options := _arrow_options(schema)) is None:
        return None
    try:
        reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(run.data) + 1)
        table = pyarrow.json.read_json(pa.BufferReader(run.data), reading, options)
        table.validate(full=_UNCHECKED_UTF8)
    except pa.ArrowException:
        return None
    # pyarrow takes values wherever lines break, and rounds an integer that it reads as a float.
    one_a_line = len(table) == len(run.ends) and (np.frombuffer(run.data, np.uint8)[run.starts] == ord("{")).all()
    if not one_a_line or any(_may_be_rounded(chunk) for column in table.columns for chunk in column.chunks):
        return None
    return table.replace_schema_metadata(schema.arrow.metadata)


def _may_be_rounded(array: pa.Array) -> bool:
    if pa.types.is_struct(array.type):
        return any(map(_may_be_rounded, array.flatten()))
    if pa.types.is_list(array.type):
        return _may_be_rounded(array.values)
    return pa.types.is_floating(array.type) and (pc.max(pc.abs(array)).as_py() or 0) >= EXACT_FLOAT


_UNCHECKED_UTF8 = int(pa.__version__.partition(".")[0]) < 27  # later readers validate text themselves
