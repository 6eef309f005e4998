"""JSON that keeps every value: floats to the last digit, integers of any length, NaN and Infinity."""

import base64
import datetime
import json
from decimal import Decimal
from typing import Any

import msgspec
import orjson

from hf_reshard.errors import warn

_decode = msgspec.json.Decoder().decode
# Going through Decimal lifts Python's 4,300-digit limit on converting text to an integer.
_decode_leniently = json.JSONDecoder(parse_int=lambda text: int(text if len(text) < 4000 else Decimal(text))).decode


def loads(text: bytes | str) -> Any:
    try:
        return _decode(text)
    except (ValueError, msgspec.DecodeError):
        return _decode_leniently(text if isinstance(text, str) else text.decode())


def dumps(value: Any) -> bytes:
    try:
        text = orjson.dumps(value, default=_stand_in, option=orjson.OPT_PASSTHROUGH_DATETIME)
        # orjson writes NaN and Infinity as null, so a null needs a second look.
        if b"null" not in text or _decode(text) == value:
            return text
    except TypeError:
        pass
    return _dump_slowly(value).encode()


def _dump_slowly(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join([f"{_dump_slowly(str(key))}:{_dump_slowly(item)}" for key, item in value.items()]) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_dump_slowly, value)) + "]"
    if type(value) is int:
        return str(Decimal(value))
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=not is_unicode(value))
    if value is None or isinstance(value, bool | float):
        return json.dumps(value)
    return _dump_slowly(_stand_in(value))


def is_unicode(text: str) -> bool:
    """False for text with half a surrogate pair, which JSON can spell but UTF-8 and Arrow can't hold."""
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def _stand_in(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, datetime.date | datetime.time):
        how, text = "ISO 8601", value.isoformat()
    elif isinstance(value, bytes):
        how, text = "base64", base64.b64encode(value).decode()
    elif isinstance(value, Decimal | datetime.timedelta):
        how, text = "plain", str(value)
    else:
        raise TypeError(f"a {type(value).__name__} can't be stored; convert it in map(), or pass features= to map()")
    warn(f"JSON has no {type(value).__name__} type, so such values are written as {how} text")
    return text
