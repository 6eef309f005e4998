"""Running totals of what this process has read."""

import threading
from typing import NamedTuple

from hf_reshard.storage.threads import PerProcess


class Traffic(NamedTuple):
    bytes: int
    requests: int


_total = Traffic(0, 0)
_locks = PerProcess()


def traffic() -> Traffic:
    """Bytes of data read so far, and the requests for them, failed ones too. Listings and the index don't count."""
    return _total


def record(size: int, requests: int = 1) -> None:
    global _total
    with _locks.get("total", threading.Lock):
        _total = Traffic(_total.bytes + size, _total.requests + requests)
