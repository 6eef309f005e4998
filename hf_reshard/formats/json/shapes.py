"""Finding the shape of JSON objects at nearly the speed of a parser."""

import json
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from operator import length_hint
from typing import Any, NamedTuple

import msgspec

from hf_reshard.formats.encoding import Encoding
from hf_reshard.formats.json.rows import decode_object
from hf_reshard.schema.decoder import FAILURES
from hf_reshard.schema.decoder_types import shape_checker
from hf_reshard.schema.shape import Nested, Shape

ONE_OBJECT = "it is a single JSON object, and so one row"

_decode = msgspec.json.Decoder(dict).decode


_MOST_BAD_BATCHES = 16


class Seen(NamedTuple):
    """What `observe_objects` saw besides the shape."""

    only_text: bytes | None  # if there was just one
    bad_batches: list[list[bytes]]  # the first few that held a bad row


@lru_cache(maxsize=256)
def _checker(dumped: str) -> Any:
    return shape_checker(Shape.load(json.loads(dumped)))


def observe_objects(batches: Iterator[list[bytes]], shape: Shape, encoding: Encoding, nested: Nested) -> Seen:
    """Validate against the shape so far, and widen it on error: most rows then cost one pass of C."""
    check, patience, first, bad = None, 1, list[bytes](), list[list[bytes]]()
    for texts in batches:
        first += islice((text for text in texts if text.strip()), 2 - len(first))
        remaining = iter(texts)
        while length_hint(remaining):
            try:
                if check:
                    deque(map(check, remaining), 0)
                    break
                unusual = [next(remaining)]
            except FAILURES:
                unusual = [texts[-length_hint(remaining) - 1]]
            # Compiling costs as much as observing hundreds of rows, so it gets rarer while rows keep failing.
            unusual += islice(remaining, patience - 1)
            for text in unusual:
                try:
                    shape.observe(_object(text, encoding), 0, nested)
                except _Bad:
                    if text.strip() and len(bad) < _MOST_BAD_BATCHES and not (bad and bad[-1] is texts):
                        bad.append(texts)
            width = shape.width()
            patience = min(patience * 2, max(512, width))
            # Only checkers of a usual size are worth keeping for the next file: wide ones would fill the memory.
            check = _checker(json.dumps(shape.dump())) if width < 1000 else shape_checker(shape)
        if _has_keys(shape):
            for start in range(0, len(texts), 64):
                _observe_keys(_objects(texts[start : start + 64]), shape)
    return Seen(first[0] if len(first) == 1 else None, bad)


def note_single_object(text: bytes, shape: Shape) -> None:
    """For a file that is this one object: say so, if it looks as though it holds rows."""
    [found] = _objects([text]) or [{}]
    values = list(found.values())
    lists = [key for key, value in found.items() if type(value) is list and len(value) > 1 and type(value[0]) is dict]
    columns = all(type(value) is list and len(value) == len(values[0]) > 1 for value in values)
    if lists:
        shape.note(f"{ONE_OBJECT}; if its rows are under a key, pass field={lists[0]!r}")
    elif (values and columns) or (len(values) > 1 and all(type(value) is dict for value in values)):
        shape.note(f'{ONE_OBJECT}; if it holds columns, or rows by id, write it as JSON Lines (orient="records")')


class _Bad(Exception):
    """A bad row, which reading will report."""


def _object(text: bytes, encoding: Encoding) -> Any:
    try:
        return decode_object(text, encoding)
    except ValueError:
        raise _Bad from None


def _objects(texts: list[bytes]) -> list[Any]:
    """Texts that fail here failed the checker too, and so have been observed."""
    found = []
    for text in texts:
        try:
            found.append(_decode(text))
        except FAILURES:
            continue
    return found


def _has_keys(shape: Shape) -> bool:
    return bool(shape.keys_marks) or any(map(_has_keys, shape.children))


def _observe_keys(values: list[Any], shape: Shape) -> None:
    """The checker sees neither a missing key nor the order of keys. `values` are all those at `shape`'s place."""
    if shape.item and _has_keys(shape.item):
        _observe_keys([item for value in values if type(value) is list for item in value], shape.item)
    objects = [value for value in values if type(value) is dict]
    if shape.keys_marks:
        for keys in set(map(tuple, objects)):
            shape.observe_keys(keys)
    for key, child in (shape.fields or {}).items():
        if _has_keys(child):
            _observe_keys([value.get(key) for value in objects], child)
