"""Turning JSON texts to rows: a compiled decoder for those that fit the schema, and a careful one for the rest."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Features

from hf_reshard.formats.base import Request
from hf_reshard.formats.encoding import Encoding, not_text
from hf_reshard.formats.framing import Offsets
from hf_reshard.formats.json.framing import JsonScanner
from hf_reshard.formats.parsed import Parsed
from hf_reshard.formats.problems import ProblemLog
from hf_reshard.formats.records import RecordRun
from hf_reshard.rows import ArrowRows, Buffer, DictRows, EncodedRows, Types, handful_of
from hf_reshard.schema import jsontext
from hf_reshard.schema.conform import Row, Schema
from hf_reshard.schema.decoder import FAILURES, RowDecoder
from hf_reshard.sizes import KIB, MIB, POOL_BYTES

MAX_NESTING = 250  # Python and orjson both fail somewhat deeper, each version at another depth
# Rows with nested lists become Arrow this many at a time. By the thousand, garbage collection halved the speed.
_LISTED_ROWS = 64
_PART_OF_AN_OBJECT = re.compile(rb'\}\s*\{\s*"|[{[,]\s*\Z|\A\s*("[^"]*"\s*:|[]}])')
_ARROW_FAILURES = (*FAILURES, TypeError, pa.ArrowException)
_decoder = lru_cache(maxsize=512)(RowDecoder)


def block_bytes(request: Request) -> int:
    """Undecoded blocks are large, since each has a fixed cost. Those that become dicts all at once are small."""
    if request.may_defer:
        in_a_pool = min(256 * KIB, POOL_BYTES // request.streams)  # about one slice of a unit
        return max(min(MIB, 4 * MIB // request.streams), in_a_pool if request.held else 0, request.parse_size)
    return request.parse_size if request.arrow else 32 * KIB


def parse_objects(run: RecordRun, stops: Offsets, blank: Offsets, request: Request, encoding: Encoding) -> Parsed:
    """A row for each of the run's records but the `blank` ones. Their JSON texts end at `stops`."""
    schema, kept, starts = request.schema, None, run.starts
    if len(blank):
        kept = np.delete(np.arange(len(starts)), blank)
        starts, stops = starts[kept], stops[kept]
    name, places = request.name_of(encoding.content.file), run.places
    buffer = Buffer(run.view, lambda offset: (name, places.describe_start(offset)))
    records = EncodedRows.of(JsonDecoder(schema, request.problems), buffer, starts, stops, adjoining=stops is run.ends)
    is_utf8 = encoding.is_utf8(run.view)
    if is_utf8 and request.may_defer:
        return Parsed(records, kept)
    texts = list(records.views())
    with suppress(*_ARROW_FAILURES):
        if is_utf8 and request.arrow:
            return Parsed(ArrowRows(_decoder(schema).table(texts)), kept)
        if is_utf8:
            return Parsed(DictRows(list(_decoder(schema).rows(texts)), schema.shelvable), kept)
    numbers = list(range(len(texts))) if kept is None else kept.tolist()
    return _parse_with_care(texts, numbers, schema, encoding, is_utf8)


def row_decoder(schema: Schema) -> Callable[[Any], Row]:
    """For one JSON text. It raises one of `FAILURES` for any that doesn't plainly fit the schema."""
    return _decoder(schema).row


def parse_values(texts: list[bytes], records: list[int], request: Request, encoding: Encoding) -> Parsed:
    """A row of one column for each JSON value, whatever it is. `records` are their numbers in their run."""
    objects = [memoryview(as_object(text, request.line_column)) for text in texts]
    return _parse_with_care(objects, records, request.schema, encoding, encoding.name == "utf-8")


def as_object(value: bytes, column: str = "text") -> bytes:
    return b"{%s:%s}" % (json.dumps(column).encode(), value)


def _parse_with_care(
    texts: list[memoryview], records: list[int], schema: Schema, encoding: Encoding, is_utf8: bool
) -> Parsed:
    rows, kept, bad, drift = list[Row](), list[int](), list[tuple[int, str]](), list[str]()
    # Small groups keep most rows on the fast path when only a few are unusual.
    for start in range(0, len(texts), 16):
        group, numbers = texts[start : start + 16], records[start : start + 16]
        with suppress(*FAILURES):
            if is_utf8:
                rows += _decoder(schema).rows(group)
                kept += numbers
                continue
        for text, number in zip(group, numbers, strict=True):
            try:
                row, misfits = _conformed(bytes(text), schema, encoding)
            except ValueError as error:
                bad.append((number, str(error)))
                continue
            rows.append(row)
            kept.append(number)
            drift += misfits
    return Parsed(DictRows(rows, schema.shelvable), kept, bad, list(dict.fromkeys(drift)))


@dataclass(frozen=True)
class JsonDecoder:
    """Decodes UTF-8 texts as they are given, where a bad one is an error."""

    schema: Schema
    problems: ProblemLog

    def handful(self, records: EncodedRows) -> int:
        record_bytes, sample = records.mean_bytes, records.sample(4 * KIB)
        containers = record_bytes * (sample.count(b"[") + sample.count(b"{")) / (len(sample) + 1)
        # Measured: the decoded rows of more text than this no longer stay in the CPU's cache.
        in_cache = int(32 * KIB / (record_bytes + 16 * len(self.schema.features) + 1))
        return max(min(in_cache, handful_of(record_bytes, containers), 120), 1)

    def narrowed(self, columns: tuple[str, ...]) -> "JsonDecoder":
        narrower = set(columns) < self.schema.features.keys()
        return JsonDecoder(_narrowed(self.schema, columns), self.problems) if narrower else self

    def dicts(self, records: EncodedRows) -> Iterator[Row]:
        return chain.from_iterable(self._handfuls(records))

    def _handfuls(self, records: EncodedRows) -> Iterator[Iterable[Row]]:
        decoder = _decoder(self.schema)
        for first, last, text in records.texts(records.handful):
            try:
                rows: Iterable[Row] = decoder.rows_of_text(text, last - first)
            except FAILURES:
                rows = self._one_by_one(records, first, last)
            yield rows
            del rows  # before the next are made

    def _one_by_one(self, records: EncodedRows, first: int, last: int) -> Iterator[Row]:
        decode = _decoder(self.schema).row
        for number, _, text in records.slice(first, last).texts(1):
            try:
                row = decode(text)
            except FAILURES:
                row = self._unusual(bytes(text), records, first + number)
            yield row

    def _unusual(self, text: bytes, records: EncodedRows, number: int) -> Row:
        try:
            row, misfits = _conformed(text, self.schema, None)
        except ValueError as error:
            raise self.problems.error(
                ", ".join(records.locate(number)), str(error), self._others_good(records)
            ) from None
        for path in misfits:
            if self.problems.is_news(path):
                self.problems.drift(records.locate(number)[0], path)
        return row

    def _others_good(self, records: EncodedRows) -> bool:
        """Whether the probe found rows, or where there was none, whether any of these can be read."""
        if not self.schema.declared:
            return bool(self.schema.features)
        for text in records.views():
            with suppress(ValueError):
                return bool(_conformed(bytes(text), self.schema, None))
        return False

    def arrow(self, records: EncodedRows, types: Types) -> pa.Table:
        with suppress(*_ARROW_FAILURES):
            decoder = _decoder(self.schema)
            step = _LISTED_ROWS if decoder.has_nested_lists else max(len(records), 1)
            texts = ((text, last - first) for first, last, text in records.texts(step))
            return decoder.table_of_texts(texts, step)
        return types.table_of(list(self.dicts(records)))


@lru_cache(maxsize=64)
def _narrowed(schema: Schema, columns: tuple[str, ...]) -> Schema:
    return replace(schema, features=Features({name: schema.features[name] for name in columns}), closed=True)


def _conformed(text: bytes, schema: Schema, encoding: Encoding | None) -> tuple[Row, list[str]]:
    """A row, and the fields that don't fit the schema. Raises ValueError, with the cause, for a bad row."""
    misfits: list[str] = []
    row = schema.conform(decode_object(text, encoding), misfits)
    if misfits and schema.declared:
        raise ValueError(schema.misfit_cause(misfits[0]))
    return row, misfits


def decode_object(text: bytes, encoding: Encoding | None) -> Row:
    """Raises ValueError, with the cause, unless `text` is one JSON object. With no `encoding`, it is UTF-8."""
    if _too_deep(text):
        raise ValueError(f"JSON nested deeper than {MAX_NESTING} levels")
    try:
        # Files joined with `cat` keep each one's byte-order mark.
        value = jsontext.loads((encoding.utf8(text) if encoding else text).removeprefix(BOM_UTF8))
    except UnicodeDecodeError as error:
        raise ValueError(not_text(error)) from None
    except json.JSONDecodeError as error:
        cause = f"not valid JSON ({error.msg.removesuffix(' at')} at character {error.pos})"
        raise ValueError(cause + _likely_reason(text)) from None
    if not isinstance(value, dict):
        raise ValueError(f"not a JSON object, but {'null' if value is None else 'a ' + type(value).__name__}")
    return value


def _likely_reason(text: bytes) -> str:
    if b"\0" in text:
        return ": it holds NUL bytes, as a file does that was padded or only partly written"
    if _PART_OF_AN_OBJECT.search(text):
        return '; if objects are glued together or span lines, pass format="json"'
    return ""


def _too_deep(text: bytes) -> bool:
    if len(text) <= MAX_NESTING or text.count(b"[") + text.count(b"{") <= MAX_NESTING:
        return False
    scanner = JsonScanner()
    return any(scanner.scan(text[at : at + MIB])[2].max(initial=0) > MAX_NESTING for at in range(0, len(text), MIB))
