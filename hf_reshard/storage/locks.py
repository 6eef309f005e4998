"""A lock between threads and processes that dies with its holder."""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_open: set[int] = set()
_holders: dict[str, int] = {}


@contextmanager
def locked(path: str) -> Iterator[None]:
    """Hold the lock named `path`. Not `filelock`, whose lock lives on in workers forked while it is held."""
    if _holders.get(path) == threading.get_ident():
        yield
        return
    os.makedirs(os.path.dirname(path), exist_ok=True)
    owner = os.getpid()
    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        _open.add(descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            # The last holder removed the file that we waited on; whoever comes next will make a new one.
            if os.fstat(descriptor).st_nlink == 0:
                continue
            _holders[path] = threading.get_ident()
            try:
                yield
            finally:
                if os.getpid() == owner:
                    del _holders[path]
                    with suppress(OSError):
                        os.unlink(path)
            return
        finally:
            if os.getpid() == owner:
                _open.discard(descriptor)
                os.close(descriptor)


def _close_inherited() -> None:
    _holders.clear()
    while _open:
        os.close(_open.pop())


os.register_at_fork(after_in_child=_close_inherited)
