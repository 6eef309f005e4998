"""JSON Lines, and the decoding of JSON objects that `.json` arrays share with it."""

import io
import json
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from hf_reshard.formats.base import Interval, Request
from hf_reshard.formats.encoding import Encoding, not_text
from hf_reshard.formats.framing import JsonScanner
from hf_reshard.formats.records import Run
from hf_reshard.formats.textual import LineReader, Parsed
from hf_reshard.schema import jsontext
from hf_reshard.schema.conform import Row
from hf_reshard.schema.decoder import RowDecoder, shape_checker
from hf_reshard.schema.shape import Shape
from hf_reshard.sizes import MIB

MAX_NESTING = 250  # Python and orjson both fail somewhat deeper, each version at another depth
_FAILURES = (ValueError, RecursionError)
_decoder = lru_cache(maxsize=512)(RowDecoder)


class JsonLinesReader(LineReader):
    _dense = True  # no blank or unusual line so far

    def parse(self, run: Run, request: Request) -> Parsed:
        # On short rows, letting msgspec find the lines saves a sixth. It doesn't mind where they break, so they are
        # counted; and where bad rows are skipped, each line is judged alone, whatever block it falls in.
        short = 0 < run.data.find(b"\n") < 512 and not request.schema.has_json
        if short and request.on_bad_rows == "error" and self.encoding.name in (None, "utf-8") and self._dense:
            with suppress(*_FAILURES):
                structs = _decoder(request.schema).structs(run.data)
                if len(structs) == np.count_nonzero(np.frombuffer(run.data, np.uint8)[:-1] == 10) + 1:
                    return _finished(structs, request)
            self._dense = False
        return parse_objects(self._lines(run), request, self.encoding)

    def observe(self, found: Iterator[Run], shape: Shape) -> None:
        observe_objects(map(self._lines, found), shape, self.encoding)

    def probe(self, windows: Sequence[Interval] | None) -> Shape:
        held, shape = self.content.held, Shape(fields={})
        whole = self.content.direct and self.file.size == len(held) <= self.options.max_row_bytes
        if windows or not whole or self.newline != b"\n":
            return super().probe(windows)
        observe_objects(iter([io.BytesIO(held).readlines()]), shape, self.encoding)
        return shape

    def _lines(self, run: Run) -> list[bytes]:
        # readlines() finds newlines with memchr; bytes.split is several times slower on long rows.
        return io.BytesIO(run.data).readlines() if self.newline == b"\n" else run.records()


def _finished(structs: list[Any], request: Request) -> Parsed:
    decoder = _decoder(request.schema)
    return Parsed(decoder.table(structs) if request.arrow else decoder.rows(structs))


def parse_objects(texts: list[bytes], request: Request, encoding: Encoding) -> Parsed:
    schema, decoder = request.schema, _decoder(request.schema)
    fast = encoding.name in (None, "utf-8") and not (schema.has_json and any(map(_too_deep, texts)))
    try:
        if fast:
            return _finished(decoder.structs(texts), request)
    except _FAILURES:
        pass
    rows, kept, bad, drift = [], [], [], []
    numbers = [number for number, text in enumerate(texts) if text and not text.isspace()]
    # Small groups keep most rows on the fast path when only a few are unusual.
    for start in range(0, len(numbers), 16):
        group = numbers[start : start + 16]
        try:
            if fast:
                rows += decoder.rows(decoder.structs([texts[number] for number in group]))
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


def _too_deep(text: bytes) -> bool:
    if len(text) <= MAX_NESTING or text.count(b"[") + text.count(b"{") <= MAX_NESTING:
        return False
    scanner = JsonScanner()
    return any(scanner.scan(text[at : at + MIB])[2].max(initial=0) > MAX_NESTING for at in range(0, len(text), MIB))


def _object(text: bytes, encoding: Encoding) -> Row:
    if _too_deep(text):
        raise ValueError(f"JSON nested deeper than {MAX_NESTING} levels")
    try:
        # Files joined with `cat` keep each one's byte-order mark.
        value = jsontext.loads(encoding.utf8(text).removeprefix(b"\xef\xbb\xbf"))
    except UnicodeDecodeError as error:
        raise ValueError(not_text(error)) from None
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON ({error.msg.removesuffix(' at')} at character {error.pos})") from None
    if not isinstance(value, dict):
        raise ValueError(f"not a JSON object, but {'null' if value is None else 'a ' + type(value).__name__}")
    return value


@lru_cache(maxsize=256)
def _checker(dumped: str) -> Any:
    shape = Shape.load(json.loads(dumped))
    shape.width()
    return shape_checker(shape)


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
            check = _checker(json.dumps(shape.dump()))
