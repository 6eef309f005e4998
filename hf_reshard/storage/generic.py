"""Any fsspec protocol that has no module of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fsspec import AbstractFileSystem

from hf_reshard.storage.files import Access, File, changed, location_of
from hf_reshard.storage.filesystems import filesystem
from hf_reshard.storage.listing_memory import Entry, Scope
from hf_reshard.storage.remote import Store
from hf_reshard.storage.retry import Transient, retrying
from hf_reshard.storage.validators import same_tag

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
            fs, path = filesystem(url, self._access)
            fs.invalidate_cache(path)  # some keep their listings whatever `use_listings_cache` says
            yield fs, path
        except (ConnectionError, TimeoutError) as error:
            raise Transient(type(error).__name__) from None

    def stat(self, url: str) -> Entry | None:
        try:
            with self._opened(url) as (fs, path):
                info = fs.info(path)
        except FileNotFoundError:
            return None
        return None if info["type"] == "directory" else Entry("", int(info["size"]), version_of(info))

    def widened(self, url: str, scope: Scope) -> Scope:
        return Scope(scope.depth)

    def walk(self, url: str, scope: Scope) -> Iterator[Entry]:
        def find() -> tuple[str, dict[str, Any]]:
            with self._opened(url) as (fs, path):
                return f"{path.strip('/')}/".lstrip("/"), fs.find(path, maxdepth=scope.depth, detail=True)

        folder, found = retrying(location_of(url), find, self._access.patient)
        for name, info in found.items():
            if info["type"] != "directory" and name.lstrip("/").startswith(folder):
                yield Entry(name.lstrip("/").removeprefix(folder), int(info["size"]), version_of(info))

    def fetch(self, file: File, start: int, stop: int) -> Iterator[bytes]:
        with self._opened(file.url) as (fs, path):
            # The inherited `cat_file` opens a buffered file, which would read 5 MiB ahead.
            options = {"cache_type": "none"} if type(fs).cat_file is AbstractFileSystem.cat_file else {}
            data = fs.cat_file(path, start=start, end=stop, **options)
        # fsspec has no conditional read, so the version is checked once the bytes are here.
        now = self.stat(file.url)
        if now is None or now.size != file.size or len(data) != stop - start:
            raise changed(file)
        if now.version and file.version and not same_tag(now.version, file.version):
            raise changed(file)
        yield data
