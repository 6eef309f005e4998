"""Any fsspec protocol that has no module of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fsspec import AbstractFileSystem

from hf_reshard.storage.files import Access, File, changed, location_of
from hf_reshard.storage.filesystems import filesystem
from hf_reshard.storage.remote import Entry, Store
from hf_reshard.storage.retry import Transient, retrying

_VERSION_KEYS = ("generation", "ETag", "etag", "mtime", "LastModified", "last_modified", "modified", "CRC", "created")


def version_of(info: dict[str, Any]) -> str:
    value = next((info[key] for key in _VERSION_KEYS if info.get(key)), "")
    # Some file systems give a date in one call and a number in another.
    return str(value.timestamp() if hasattr(value, "timestamp") else value)


def open_store(url: str, access: Access) -> Store:
    return GenericStore(access)


class GenericStore:
    def __init__(self, access: Access) -> None:
        self._access = access

    @contextmanager
    def _opened(self, url: str) -> Iterator[tuple[Any, str]]:
        try:
            yield filesystem(url, self._access)
        except (ConnectionError, TimeoutError) as error:
            raise Transient(type(error).__name__) from None

    def stat(self, url: str) -> tuple[int, str] | None:
        try:
            with self._opened(url) as (fs, path):
                info = fs.info(path)
        except FileNotFoundError:
            return None
        return None if info["type"] == "directory" else (int(info["size"]), version_of(info))

    def walk(self, url: str, depth: int | None, prefix: str = "") -> Iterator[Entry]:
        def find() -> tuple[str, dict[str, Any]]:
            with self._opened(url) as (fs, path):
                return f"{path.strip('/')}/".lstrip("/"), fs.find(path, maxdepth=depth, detail=True)

        folder, found = retrying(location_of(url), find)
        for name, info in found.items():
            if info["type"] != "directory" and name.lstrip("/").startswith(folder):
                yield Entry(name.lstrip("/").removeprefix(folder), int(info["size"]), version_of(info))

    def fetch(self, file: File, start: int, stop: int) -> Iterator[bytes]:
        with self._opened(file.url) as (fs, path):
            # The inherited `cat_file` opens a buffered file, which would read 5 MiB ahead.
            options = {"cache_type": "none"} if type(fs).cat_file is AbstractFileSystem.cat_file else {}
            data = fs.cat_file(path, start=start, end=stop, **options)
        # fsspec has no conditional read, so the version is checked once the bytes are here.
        size, version = self.stat(file.url) or (-1, "")
        if size != file.size or len(data) != stop - start or version and file.version and version != file.version:
            raise changed(file)
        yield data
