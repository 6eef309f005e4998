"""Keeping processes from doing the same work at once. A lock that can't be had only means that work is repeated."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from hf_reshard.storage.files import Access
from hf_reshard.storage.filesystems import filesystem

# Nothing removes the lock of a process that was killed, so in a bucket the others stop waiting after this long.
LONGEST_WAIT_SECONDS = 30.0
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 1.0


@contextmanager
def lock_on_disk(path: str) -> Iterator[None]:
    with ExitStack() as stack:
        with suppress(OSError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            stack.enter_context(FileLock(path, is_singleton=True).acquire(poll_interval=0.01))
            # Whoever locks a new file meanwhile finds the work done, or at worst repeats it.
            stack.callback(Path(path).unlink, missing_ok=True)
        yield


@contextmanager
def lock_in_bucket(url: str, access: Access, is_done: Callable[[], bool]) -> Iterator[None]:
    """The lock is an object that only one process can create. The others wait until the work `is_done`."""
    is_ours = _create(url, access, is_done)
    try:
        yield
    finally:
        if is_ours:
            with suppress(Exception):  # each client has its own exceptions
                fs, path = filesystem(url, access)
                fs.rm_file(path)


def _create(url: str, access: Access, is_done: Callable[[], bool]) -> bool:
    """Whether this process has made the lock, or has taken over one that was abandoned."""
    deadline, pause = time.monotonic() + LONGEST_WAIT_SECONDS, _FIRST_PAUSE_SECONDS
    while time.monotonic() < deadline:
        try:
            fs, path = filesystem(url, access)
            fs.pipe_file(path, b"", mode="create")
            return True
        except FileExistsError:
            time.sleep(pause)
        except Exception:  # the bucket can't be written, or has no such request
            return False
        if is_done():
            return False
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
    return True
