"""Files at http:// and https:// addresses."""

import netrc
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cache, partial
from urllib.parse import urlsplit

from hf_reshard.storage.clients import Response, Route
from hf_reshard.storage.files import Access, File, changed, location_of
from hf_reshard.storage.filesystems import hub_endpoint, options_for
from hf_reshard.storage.hub_address import Address
from hf_reshard.storage.hub_client import HubClient, authorization
from hf_reshard.storage.listing_memory import Entry, Scope
from hf_reshard.storage.remote import Local, Store
from hf_reshard.storage.retry import Transient
from hf_reshard.storage.spool import Spool, is_spooled, spooled, warn_of_whole_downloads
from hf_reshard.storage.transport import (
    RangeIgnored,
    basic_login,
    body,
    check_status,
    content_range,
    paced,
    range_header,
    request,
)
from hf_reshard.storage.validators import is_unchanged, settled_date, version_in

_LOGIN = 'pass storage_options={"headers": {"Authorization": ...}} or {"auth": (user, password)}, or renew the link'


def open_store(url: str, access: Access) -> Store:
    address = Address.of_web(url, hub_endpoint(options_for("hf://", access)))
    return HubWebStore(url, access, address) if address else HttpStore(url, access)


class HttpStore:
    def __init__(self, url: str, access: Access) -> None:
        # The options are those of fsspec's HTTP file system, which hands them to aiohttp.
        options = options_for(url, access)
        options = options.get("client_kwargs", {}) | options
        self._route = Route.of(options)
        self._headers = authorization(url, access) | dict(options.get("headers") or {})
        if cookies := options.get("cookies"):
            self._headers["Cookie"] = "; ".join(f"{name}={value}" for name, value in cookies.items())
        if auth := options.get("auth"):
            self._headers |= basic_login(*tuple(auth)[:2])
        self._login = partial(_netrc_login, url) if self._route.trust_env else None

    def _get(self, url: str, headers: dict[str, str]) -> AbstractContextManager[Response]:
        return request("GET", url, self._route, self._headers | headers, self._login)

    def _check(self, url: str, response: Response) -> None:
        is_unread = self._login and response.status_code == 401 and _logins() is None
        check_status(url, response, f"{_netrc_path()} can't be parsed; mend it, or {_LOGIN}" if is_unread else _LOGIN)

    def stat(self, url: str) -> Entry | None:
        # Not HEAD: a signed link is valid for one method only.
        with self._get(url, range_header(0, 1)) as response:
            if response.status_code in (404, 410):
                return None
            if response.status_code == 416:
                return _entry(0, response)
            self._check(url, response)
            if response.status_code == 206:
                size = content_range(response.headers.get("content-range", ""))[1]
            else:
                size = int(length) if (length := response.headers.get("content-length")) else None
            return self._measure(url) if size is None else _entry(size, response)

    def _measure(self, url: str) -> Entry:
        warn_of_whole_downloads(location_of(url))
        with self._get(url, {}) as response:
            self._check(url, response)
            spool = Spool(paced(response))
        entry = _entry(spool.size, response)
        # Without chunks, a broken connection looks like the end; reading then downloads again, and compares.
        if "chunked" in response.headers.get("transfer-encoding", "") and entry.version:
            spooled(File(url, entry.size, entry.version, ""), lambda: spool)
        return entry

    def widened(self, url: str, scope: Scope) -> Scope:
        return scope

    def walk(self, url: str, scope: Scope) -> Iterator[Entry]:
        return iter(())  # HTTP has no listings.

    def fetch(self, file: File, start: int, stop: int) -> Iterator[bytes]:
        if not is_spooled(file):
            try:
                with self._get(file.url, range_header(start, stop)) as response:
                    yield from body(response, file, start, stop, partial(self._check_version, file))
                return
            except RangeIgnored:
                pass
        yield Local(spooled(file, lambda: self._download(file)).read(start, stop))

    def _download(self, file: File) -> Spool:
        with self._get(file.url, {}) as response:
            spool = Spool(body(response, file, 0, file.size, partial(self._check_version, file)))
        if spool.size < file.size and "chunked" not in response.headers.get("transfer-encoding", ""):
            raise Transient("the response ended early")
        if spool.size != file.size:
            raise changed(file)
        return spool

    def _check_version(self, file: File, response: Response) -> None:
        self._check(file.url, response)
        if not is_unchanged(file, response.headers):
            raise changed(file)


class HubWebStore(HttpStore):
    """An `https://…/resolve/…` address: a web file, for which the Hub is asked as seldom as for any of its files."""

    def __init__(self, url: str, access: Access, address: Address) -> None:
        super().__init__(url, access)
        self._client = HubClient(access, self._route, self._headers, self._login)
        self._address = address

    def _get(self, url: str, headers: dict[str, str]) -> AbstractContextManager[Response]:
        return self._client.get_file(self._address, "", headers)

    def _check(self, url: str, response: Response) -> None:
        self._client.check(self._address, response)

    def stat(self, url: str) -> Entry | None:
        self._client.forget_link(self._address, "")  # the branch may have moved since an earlier load
        return super().stat(url)


def _entry(size: int, response: Response) -> Entry:
    return Entry("", size, version_in(response.headers), settled_date(response.headers))


def _netrc_login(first: str, url: str) -> dict[str, str]:
    """Each login goes to its own host. The default one goes only to the host that the user named."""
    logins, host = _logins() or {}, urlsplit(url).hostname or ""
    found = logins.get(host) or (host == urlsplit(first).hostname and logins.get("default"))
    return basic_login(found[0], found[2]) if found and found[2] else {}


def _netrc_path() -> str:
    return os.environ.get("NETRC") or os.path.expanduser("~/.netrc")


def _logins() -> dict[str, tuple[str, str, str]] | None:
    """By host. None if Python can't parse the file, which must not keep anyone from public files."""
    return _parsed(_netrc_path())


@cache
def _parsed(path: str) -> dict[str, tuple[str, str, str]] | None:
    try:
        return netrc.netrc(path).hosts
    except OSError:
        return {}
    except (netrc.NetrcParseError, UnicodeError):
        return None
