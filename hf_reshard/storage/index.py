"""Facts about files, kept between runs and shared between processes. Losing them costs only time."""

import hashlib
import json
import os
import re
import threading
import time
import uuid
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import xxhash
from filelock import FileLock

from hf_reshard.errors import warn
from hf_reshard.sizes import MIB
from hf_reshard.storage.files import Access, File, location_of
from hf_reshard.storage.filesystems import filesystem, local_path, make_folder, protocol_of
from hf_reshard.storage.threads import PerProcess

T = TypeVar("T")

FORMAT_VERSION = 1
_HEADER = b"hf_reshard index %d\n" % FORMAT_VERSION
_MEMORY_BYTES = 32 * MIB
_ENTRY_OVERHEAD = 300
_SIGNATURE = re.compile(r"(x-amz-.*|x-goog-.*|awsaccesskeyid|signature|expires|policy|.*token|sig|s[et])=", re.I)
_COMMIT = re.compile(r"@[0-9a-f]{40}/")

_state = PerProcess()

# Nothing removes the lock of a process that was killed, so in a bucket the others stop waiting after this long.
LONGEST_WAIT_SECONDS = 30.0
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 1.0


@dataclass(frozen=True, repr=False)
class Index:
    """Facts about files, by file and kind. An entry that is missing or damaged is only computed again."""

    directory: str | None = None
    access: Access = Access()

    def __repr__(self) -> str:
        return f"Index({location_of(self.root)!r})"

    @property
    def root(self) -> str:
        if self.directory is None:
            from datasets import config

            return os.path.join(config.HF_DATASETS_CACHE, "reshard-index")
        directory = os.fspath(self.directory)
        return local_path(directory) if protocol_of(directory) == "file" else directory.rstrip("/")

    def get(self, file: File, kind: str) -> Any | None:
        data = self.get_bytes(file, kind)
        try:
            return None if data is None else json.loads(data)
        except ValueError:
            return None

    def put(self, file: File, kind: str, value: Any) -> None:
        self.put_bytes(file, kind, json.dumps(value, separators=(",", ":")).encode())

    def get_bytes(self, file: File, kind: str) -> bytes | None:
        url = self._url(file, kind)
        data = _entries.get(url)
        if data is None and file.version and (data := self._load(url)) is not None:
            _entries.put(url, data)
        return data

    def put_bytes(self, file: File, kind: str, data: bytes) -> None:
        url = self._url(file, kind)
        _entries.put(url, data)
        # Without a version, a later run couldn't tell that the file has changed.
        if file.version:
            self._store(url, _seal(url, data) + data)

    def once(self, file: File, kind: str, compute: Callable[[], T]) -> T:
        """The stored value, or else that of `compute`, which one process runs for all that share the index."""
        value = self.get(file, kind)
        if value is None:
            with self._lock_until_stored(file, kind):
                value = self.get(file, kind)
                if value is None:
                    text = json.dumps(compute(), separators=(",", ":"))
                    self.put_bytes(file, kind, text.encode())
                    # Through JSON, so that the process that computed it sees what the others will.
                    value = json.loads(text)
        return value

    def lock(self, file: File, kind: str) -> AbstractContextManager[None]:
        """Keep others from the same work. It does nothing where the index is remote."""
        url = self._url(file, kind)
        return lock_on_disk(f"{url}.lock") if protocol_of(url) == "file" and file.version else nullcontext()

    def _lock_until_stored(self, file: File, kind: str) -> AbstractContextManager[None]:
        """In a bucket a lock costs two requests. That pays only where it spares the Hub's, which are rationed."""
        url = self._url(file, kind)
        if protocol_of(url) in ("s3", "gs") and protocol_of(file.url) == "hf" and file.version:
            return lock_in_bucket(f"{url}.lock", self.access, lambda: self.get_bytes(file, kind) is not None)
        return self.lock(file, kind)

    def _url(self, file: File, kind: str) -> str:
        key = key_of(file, kind)
        return f"{self.root}/v{FORMAT_VERSION}/{key[:2]}/{key}"

    def _load(self, url: str) -> bytes | None:
        try:
            if protocol_of(url) == "file":
                with open(url, "rb") as stream:
                    entry = stream.read()
            else:
                fs, path = filesystem(url, self.access)
                entry = fs.cat_file(path)
        except Exception:  # Each client has its own exceptions, and all of them mean a miss.
            return None
        data = entry[len(_seal(url, b"")) :]
        return data if entry.startswith(_seal(url, data)) else None

    def _store(self, url: str, entry: bytes) -> None:
        try:
            if protocol_of(url) == "file":
                write_atomically(url, entry)
            else:
                # Buckets show an object whole or not at all; elsewhere the checksum exposes a partial one.
                make_folder(url.rpartition("/")[0], self.access)
                fs, path = filesystem(url, self.access)
                fs.pipe_file(path, entry)
        except Exception as error:
            cause = str(error) if isinstance(error, ImportError) else type(error).__name__
            message = f"The index at {location_of(self.root)} can't be written ({cause}), so later runs will repeat "
            _state.get(("warned", self.root), lambda: warn(message + "this work; set index_dir to a writable place"))


def key_of(file: File, kind: str) -> str:
    """A name for a fact about one version of a file. No credential can be had from it."""
    # A query can say which file is meant, but its signature changes from one run to the next.
    query = file.url.partition("?")[2].split("&") if protocol_of(file.url) == "http" else []
    # On the Hub the version is a hash of the content, so what is known outlives commits to other files.
    location = _COMMIT.sub("/", file.location, 1) if protocol_of(file.url) == "hf" else file.location
    identity = [location, [item for item in query if not _SIGNATURE.match(item)], file.size, file.version]
    return hashlib.sha256(json.dumps([*identity, kind]).encode()).hexdigest()[:40]


def _seal(url: str, data: bytes) -> bytes:
    """What comes before `data` in an entry. It covers the key, so an entry under the wrong name is a miss."""
    checksum = xxhash.xxh3_128(url.rpartition("/")[2].encode())
    checksum.update(data)
    return _HEADER + checksum.hexdigest().encode() + b"\n"


def write_atomically(path: str, data: bytes) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    temporary = f"{path}.{uuid.uuid4().hex}.tmp"
    try:
        with open(temporary, "wb") as stream:
            stream.write(data)
        os.replace(temporary, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise


class _Memory:
    """The entries used last, as bytes, so that no caller can change what another gets."""

    def __init__(self) -> None:
        self._entries: OrderedDict[str, bytes] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def get(self, key: str) -> bytes | None:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def put(self, key: str, data: bytes) -> None:
        with self._lock:
            if key in self._entries:
                self._size -= len(self._entries.pop(key)) + _ENTRY_OVERHEAD
            self._entries[key] = data
            self._size += len(data) + _ENTRY_OVERHEAD
            while self._size > _MEMORY_BYTES:
                self._size -= len(self._entries.popitem(last=False)[1]) + _ENTRY_OVERHEAD

    def forked(self) -> None:
        self._lock = threading.Lock()


_entries = _Memory()
os.register_at_fork(after_in_child=lambda: _entries.forked())


def forget() -> None:
    """Drop what this process remembers, so that the next look-ups go to the stored index."""
    global _entries
    _entries = _Memory()


# Keeping processes from doing the same work at once. A lock that can't be had only means that work is repeated.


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
