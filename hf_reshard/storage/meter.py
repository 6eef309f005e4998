"""Running totals of what this process has read."""

from typing import NamedTuple


class Traffic(NamedTuple):
    bytes: int
    requests: int


_bytes = _requests = 0


def traffic() -> Traffic:
    """Bytes of data read so far, and the requests for them, failed ones too. Listings and the index don't count."""
    return Traffic(_bytes, _requests)


def record(size: int, requests: int = 1) -> None:
    """It takes no lock: threads switch only at calls and loops, and the totals are only reported."""
    global _bytes, _requests
    _bytes += size
    _requests += requests
