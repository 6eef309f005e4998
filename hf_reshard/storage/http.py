"""Files at http:// and https:// addresses."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

from hf_reshard.storage import hub
from hf_reshard.storage.files import Access, File, changed, location_of
from hf_reshard.storage.filesystems import options_for
from hf_reshard.storage.remote import Entry, Local, Store
from hf_reshard.storage.retry import Transient, failure
from hf_reshard.storage.spool import Spool, is_spooled, spooled, warn_of_whole_downloads
from hf_reshard.storage.transport import RangeIgnored, body, content_range, range_header, request

_LOGIN = 'pass storage_options={"headers": {"Authorization": ...}} or {"auth": (user, password)}, or renew the link'


def open_store(url: str, access: Access) -> Store:
    return HttpStore(url, access)


def version_of(response: Any) -> str:
    return response.headers.get("etag", "").removeprefix("W/") or response.headers.get("last-modified", "")


class HttpStore:
    def __init__(self, url: str, access: Access) -> None:
        # The options are those of fsspec's HTTP file system, which hands them to aiohttp.
        options = options_for(url, access)
        options = options.get("client_kwargs", {}) | options
        self._headers = hub.authorization(url, access) | dict(options.get("headers") or {})
        self._options = {"verify": True if options.get("ssl") is None else options["ssl"]}
        if auth := options.get("auth"):
            self._options["auth"] = tuple(auth)[:2]
        if cookies := options.get("cookies"):
            self._headers["Cookie"] = "; ".join(f"{name}={value}" for name, value in cookies.items())
        if timeout := getattr(options.get("timeout"), "total", options.get("timeout")):
            self._options["timeout"] = timeout

    def _get(self, url: str, headers: dict[str, str]) -> AbstractContextManager[Any]:
        return request("GET", url, headers=self._headers | headers, **self._options)

    def stat(self, url: str) -> tuple[int, str] | None:
        # Not HEAD: a signed link is valid for one method only.
        with self._get(url, range_header(0, 1)) as response:
            if response.status_code in (404, 410):
                return None
            if response.status_code == 416:
                return 0, version_of(response)
            _check(url, response)
            if response.status_code == 206:
                size = content_range(response.headers.get("content-range", ""))[1]
                response.read()  # So that the connection can be used again.
            else:
                size = int(length) if (length := response.headers.get("content-length")) else None
            return self._measure(url) if size is None else (size, version_of(response))

    def _measure(self, url: str) -> tuple[int, str]:
        warn_of_whole_downloads(location_of(url))
        with self._get(url, {}) as response:
            _check(url, response)
            spool, version = Spool(response.iter_raw()), version_of(response)
        # Without chunks, a broken connection looks like the end; reading then downloads again, and compares.
        if "chunked" in response.headers.get("transfer-encoding", "") and version:
            spooled(File(url, spool.size, version, ""), lambda: spool)
        return spool.size, version

    def walk(self, url: str, depth: int | None, prefix: str = "") -> Iterator[Entry]:
        return iter(())  # HTTP has no listings.

    def fetch(self, file: File, start: int, stop: int) -> Iterator[bytes]:
        if not is_spooled(file):
            try:
                with self._get(file.url, range_header(start, stop)) as response:
                    yield from body(response, file, start, stop, lambda response: _check_version(file, response))
                return
            except RangeIgnored:
                pass
        yield Local(spooled(file, lambda: self._download(file)).read(start, stop))

    def _download(self, file: File) -> Spool:
        with self._get(file.url, {}) as response:
            spool = Spool(body(response, file, 0, file.size, lambda response: _check_version(file, response)))
        if spool.size < file.size and "chunked" not in response.headers.get("transfer-encoding", ""):
            raise Transient("the response ended early")
        if spool.size != file.size:
            raise changed(file)
        return spool


def _check(url: str, response: Any) -> None:
    if response.status_code not in (200, 206):
        login = hub.LOGIN if "x-error-code" in response.headers else _LOGIN
        raise failure(location_of(url), response.status_code, response.headers, login)


def _check_version(file: File, response: Any) -> None:
    _check(file.url, response)
    if file.version and version_of(response) not in ("", file.version):
        raise changed(file)
