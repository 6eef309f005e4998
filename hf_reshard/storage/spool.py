"""Local copies of files whose server can't send ranges, so that each is downloaded once and not once a read."""

import os
import tempfile
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable
from urllib.parse import urlsplit

from hf_reshard.errors import warn
from hf_reshard.storage.files import File
from hf_reshard.storage.meter import record
from hf_reshard.storage.threads import PerProcess

# The copies have no names, so that they vanish however the process ends; each therefore holds a descriptor.
_MOST_COPIES = 64
_state = PerProcess()


class Spool:
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._stream = tempfile.TemporaryFile()  # noqa: SIM115 - a reader may outlive its place in the cache
        weakref.finalize(self, self._stream.close)
        for chunk in chunks:
            self._stream.write(chunk)
            record(len(chunk), requests=0)
        self._stream.flush()
        self.size = self._stream.tell()

    def read(self, start: int, stop: int) -> bytes:
        return os.pread(self._stream.fileno(), stop - start, start)


class _Slot:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.spool: Spool | None = None


def _slots() -> OrderedDict[tuple[str, int, str], _Slot]:
    return _state.get("slots", OrderedDict)


def is_spooled(file: File) -> bool:
    return (file.url, file.size, file.version) in _slots()


def spooled(file: File, download: Callable[[], Spool]) -> Spool:
    """The copy of `file`, which only one thread downloads."""
    slots, key = _slots(), (file.url, file.size, file.version)
    with _state.get("lock", threading.Lock):
        slot = slots.setdefault(key, _Slot())
        slots.move_to_end(key)
        if len(slots) > _MOST_COPIES:
            slots.popitem(last=False)
    warn_of_whole_downloads(file.location)
    with slot.lock:
        if slot.spool is None:
            slot.spool = download()
        return slot.spool


def warn_of_whole_downloads(location: str) -> None:
    """Once for each server."""
    message = (
        f"{location}: the server ignores Range or gives no length, so each process downloads every file that it "
        "needs from there whole, to a temporary file; download the files once, or use a server that sends ranges"
    )
    _state.get(("warned", urlsplit(location).netloc), lambda: warn(message))
