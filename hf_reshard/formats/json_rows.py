"""Turning JSON texts to rows: a compiled decoder for those that fit the schema, and a careful one for the rest."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain

import numpy as np
import pyarrow as pa

from hf_reshard.formats.base import Request
from hf_reshard.formats.encoding import Encoding, not_text
from hf_reshard.formats.framing import JsonScanner
from hf_reshard.formats.records import Places
from hf_reshard.formats.tally import Tally
from hf_reshard.formats.textual import Parsed
from hf_reshard.rows import ArrowRows, DictRows, EncodedRows, Types
from hf_reshard.rows.encoded import Locate, usual_size
from hf_reshard.schema import jsontext
from hf_reshard.schema.conform import Row, Schema
from hf_reshard.schema.decoder import FAILURES, RowDecoder
from hf_reshard.sizes import KIB, MIB

MAX_NESTING = 250  # Python and orjson both fail somewhat deeper, each version at another depth
_SHORT_BYTES = 512
_ARROW_FAILURES = (*FAILURES, TypeError, pa.ArrowException)
_decoder = lru_cache(maxsize=512)(RowDecoder)


def block_bytes(request: Request) -> int:
    """Blocks that become dicts all at once are small, so that few are alive for the garbage collector to walk."""
    return request.parse_size if request.arrow or _waits(request) else 32 * KIB


def _waits(request: Request) -> bool:
    """Whether decoding can wait. Where bad rows are skipped it can't: they must not be counted."""
    return request.on_bad_rows == "error" and not request.values_now


def parse_objects(texts: list[bytes], data: bytes, places: Places, request: Request, encoding: Encoding) -> Parsed:
    """One row for each of `texts` that isn't blank. They were cut from `data`, and lie at `places`."""
    schema, kept = request.schema, None
    if any(map(bytes.isspace, texts)) or not all(texts):
        kept = [number for number, text in enumerate(texts) if text.strip()]
        texts = [texts[number] for number in kept]
    usual = encoding.name in (None, "utf-8") and not (schema.has_json and _any_too_deep(texts, data))
    if usual and _waits(request):
        name = encoding.content.file.name

        def locate(number: int) -> tuple[str, str]:
            return name, places.describe(number if kept is None else kept[number])

        return Parsed(EncodedRows(texts, _Decoder(schema, request.tally), locate), kept)
    with suppress(*_ARROW_FAILURES):
        if usual and request.arrow:
            return Parsed(ArrowRows(_decoder(schema).table(texts)), kept)
        if usual:
            return Parsed(DictRows(_decoder(schema).rows(texts), schema.shelvable), kept)
    return _parse_with_care(texts, list(range(len(texts))) if kept is None else kept, schema, encoding, usual)


def _parse_with_care(texts: list[bytes], records: list[int], schema: Schema, encoding: Encoding, usual: bool) -> Parsed:
    rows, kept, bad, drift = [], [], [], []
    # Small groups keep most rows on the fast path when only a few are unusual.
    for start in range(0, len(texts), 16):
        group, numbers = texts[start : start + 16], records[start : start + 16]
        with suppress(*FAILURES):
            if usual:
                rows += _decoder(schema).rows(group)
                kept += numbers
                continue
        for text, number in zip(group, numbers, strict=True):
            try:
                row, misfits = _conformed(text, schema, encoding)
            except ValueError as error:
                bad.append((number, str(error)))
                continue
            rows.append(row)
            kept.append(number)
            drift += misfits
    return Parsed(DictRows(rows, schema.shelvable), kept, bad, list(dict.fromkeys(drift)))


@dataclass(frozen=True)
class _Decoder:
    """Decodes UTF-8 texts as they are given, where a bad one is an error."""

    schema: Schema
    tally: Tally

    def handful(self, record_bytes: float) -> int:
        # Measured: the decoded rows of more text than this no longer stay in the CPU's cache.
        return max(min(int(32 * KIB / (record_bytes + 16 * len(self.schema.features))), 200), 1)

    def dicts(self, records: list[bytes], locate: Locate) -> Iterator[Row]:
        return chain.from_iterable(self._handfuls(records, locate))

    def _handfuls(self, records: list[bytes], locate: Locate) -> Iterator[Iterator[Row] | list[Row]]:
        size, decode = usual_size(records), _decoder(self.schema).rows
        step, short = self.handful(size), size < _SHORT_BYTES
        for start in range(0, len(records), step):
            try:
                yield decode(records[start : start + step], short)
            except FAILURES:
                yield (self._one(records, number, locate) for number in range(start, min(start + step, len(records))))

    def _one(self, records: list[bytes], number: int, locate: Locate) -> Row:
        with suppress(*FAILURES):
            return _decoder(self.schema).rows([records[number]])[0]
        try:
            row, misfits = _conformed(records[number], self.schema, None)
        except ValueError as error:
            raise self.tally.error(", ".join(locate(number)), str(error)) from None
        for path in misfits:
            if self.tally.is_news(path):
                self.tally.drift(locate(number)[0], path)
        return row

    def arrow(self, records: list[bytes], locate: Locate, types: Types) -> pa.Table:
        with suppress(*_ARROW_FAILURES):
            return _decoder(self.schema).table(records, usual_size(records) < _SHORT_BYTES)
        return DictRows(list(self.dicts(records, locate))).arrow(types)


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
        value = jsontext.loads((encoding.utf8(text) if encoding else text).removeprefix(b"\xef\xbb\xbf"))
    except UnicodeDecodeError as error:
        raise ValueError(not_text(error)) from None
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON ({error.msg.removesuffix(' at')} at character {error.pos})") from None
    if not isinstance(value, dict):
        raise ValueError(f"not a JSON object, but {'null' if value is None else 'a ' + type(value).__name__}")
    return value


def _too_deep(text: bytes) -> bool:
    if len(text) <= MAX_NESTING or text.count(b"[") + text.count(b"{") <= MAX_NESTING:
        return False
    scanner = JsonScanner()
    return any(scanner.scan(text[at : at + MIB])[2].max(initial=0) > MAX_NESTING for at in range(0, len(text), MIB))


def _any_too_deep(texts: list[bytes], data: bytes) -> bool:
    """Counting each text's brackets takes half as long as decoding it, so all of `data` is looked at first."""
    opening = np.flatnonzero((np.frombuffer(data, np.uint8) | 32) == ord("{"))  # '[' becomes '{'
    if len(opening) <= MAX_NESTING:
        return False
    shortest = int((opening[MAX_NESTING:] - opening[:-MAX_NESTING]).min())  # no shorter text has that many
    return max(map(len, texts), default=0) > shortest and any(_too_deep(t) for t in texts if len(t) > shortest)
