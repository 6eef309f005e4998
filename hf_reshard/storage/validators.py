"""Whether a server's `ETag` and `Last-Modified` say that a file is still the one that was listed.

Mirrors and server farms often vary one of the two for an unchanged file, so either may vouch for it.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from hf_reshard.storage.files import File

# Weak or strong, quoted or not, and with or without the ending that Apache gives a compressed copy.
_WRAPPING = re.compile(r'^(W/)?"|(-gzip|-br)?"$')


def same_tag(one: str, other: str) -> bool:
    return _WRAPPING.sub("", one) == _WRAPPING.sub("", other)


def version_in(headers: Mapping[str, str]) -> str:
    return headers.get("etag", "").removeprefix("W/") or headers.get("last-modified", "")


def settled_date(headers: Mapping[str, str]) -> str:
    """`Last-Modified`, unless it is the present moment (RFC 9110, section 8.8.2.2).

    Then the file may change again within that second, or the server stamps every answer so.
    """
    modified = _seconds(headers.get("last-modified", ""))
    now = _seconds(headers.get("date", ""))
    return headers["last-modified"] if modified is not None and (now is None or now - modified > 1) else ""


def is_unchanged(file: File, headers: Mapping[str, str]) -> bool:
    """True also where the two have nothing to compare."""
    tag = headers.get("etag")
    modified = _seconds(headers.get("last-modified", ""))
    if not file.version or (tag and same_tag(tag, file.version)):
        return True
    if file.modified and modified is not None:
        return modified == _seconds(file.modified)
    if (listed := _seconds(file.version)) is not None:
        return modified == listed or not settled_date(headers)
    return not tag


def _seconds(date: str) -> float | None:
    with suppress(ValueError):
        return parsedate_to_datetime(date).timestamp()
    return None
