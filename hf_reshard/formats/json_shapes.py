"""Finding the shape of JSON objects at nearly the speed of a parser."""

import json
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from operator import length_hint
from typing import Any

import msgspec

from hf_reshard.formats.encoding import Encoding
from hf_reshard.formats.json_rows import decode_object
from hf_reshard.schema.decoder import FAILURES
from hf_reshard.schema.decoder_types import shape_checker
from hf_reshard.schema.shape import Nested, Shape

_decode = msgspec.json.Decoder(dict).decode


@lru_cache(maxsize=256)
def _checker(dumped: str) -> Any:
    return shape_checker(Shape.load(json.loads(dumped)))


def observe_objects(batches: Iterator[list[bytes]], shape: Shape, encoding: Encoding, nested: Nested) -> None:
    """Validate against the shape so far, and widen it on error: most rows then cost one pass of C."""
    check, patience = None, 1
    for texts in batches:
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
                with suppress(_Bad):
                    shape.observe(_object(text, encoding), 0, nested)
            width = shape.width()
            patience = min(patience * 2, max(512, width))
            # Only checkers of a usual size are worth keeping for the next file: wide ones would fill the memory.
            check = _checker(json.dumps(shape.dump())) if width < 1000 else shape_checker(shape)
        if _has_keys(shape):
            for start in range(0, len(texts), 64):
                _observe_keys(_objects(texts[start : start + 64]), shape)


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
    children = [*(shape.fields or {}).values(), *([shape.item] if shape.item else [])]
    return bool(shape.keys_marks) or any(map(_has_keys, children))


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
