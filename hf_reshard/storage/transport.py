"""HTTP requests with their redirects and logins, and what their answers hold."""

import json
import logging
import re
import zlib
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from email.message import Message
from http.cookiejar import CookieJar
from types import SimpleNamespace
from typing import Any
from urllib.parse import parse_qsl, unquote, urljoin, urlsplit
from urllib.request import Request

from hf_reshard.sizes import KIB, MIB
from hf_reshard.storage.clients import Response, Route, send
from hf_reshard.storage.files import File, changed, location_of
from hf_reshard.storage.retry import Pace, Transient, failure

Login = Callable[[str], dict[str, str]]  # the headers that log in at an address, if any

_log = logging.getLogger(__name__)
_MOST_REDIRECTS = 20
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+|\*)")
# In the JSON of the Hub and of GCS, and in the XML of S3 and its like. Their other fields can quote a signature.
_REASON = re.compile(r'"(?:error|message)"\s*:\s*"((?:[^"\\]|\\.)*)"|<(?:Code|Message)>([^<]*)<')


class RangeIgnored(OSError):
    """The server answered a request for a part of a file with all of it."""


@contextmanager
def request(
    method: str,
    url: str,
    route: Route,
    headers: dict[str, str],
    login: Login | None = None,
    follows: Callable[[Response, str], bool] = lambda response, target: True,
) -> Iterator[Response]:
    """The response, with its body unread.

    `Authorization` and `Cookie` stay with the first origin. `login` is asked for each address that has none.
    """
    usual = {"Accept-Encoding": "identity"} | ({} if route.factory else {"User-Agent": "hf_reshard", "Accept": "*/*"})
    headers = usual | {name.title(): value for name, value in headers.items()}
    redirects = list[Response]()
    while len(redirects) < _MOST_REDIRECTS:
        if "@" in url and (parts := urlsplit(url)).username is not None:
            headers |= basic_login(unquote(parts.username), unquote(parts.password or ""))
            url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        own = headers | (login(url) if login and "Authorization" not in headers else {})
        if cookies := _cookies_set_by(redirects, url):
            own["Cookie"] = "; ".join(filter(None, (own.get("Cookie"), cookies)))
        with send(method, url, route, own) as response:
            _log.debug("%s %s: %s", method, location_of(url), response.status_code)
            target = redirect_of(response)
            if not target or not follows(response, target):
                yield response
                return
        if not _keeps_the_origin(url, target):
            headers = {name: value for name, value in headers.items() if name not in ("Authorization", "Cookie")}
        url, redirects = target, [*redirects, response]
    raise OSError(f"{location_of(redirects[0].url)} redirects without end; check the address and storage_options")


def basic_login(user: str, password: str) -> dict[str, str]:
    return {"Authorization": "Basic " + b64encode(f"{user}:{password}".encode()).decode()}


def redirect_of(response: Response) -> str | None:
    location = response.headers.get("location") if response.status_code in (301, 302, 303, 307, 308) else None
    return urljoin(response.url, location) if location else None


def _keeps_the_origin(url: str, target: str) -> bool:
    """A move from http to https counts too."""
    old, new = urlsplit(url), urlsplit(target)
    return old.netloc.lower() == new.netloc.lower() and new.scheme in (old.scheme, "https")


def _cookies_set_by(redirects: list[Response], url: str) -> str | None:
    if not any(redirect.cookies for redirect in redirects):
        return None
    jar, wanted = CookieJar(), Request(url)
    for redirect in redirects:
        message = Message()
        for cookie in redirect.cookies:
            message["Set-Cookie"] = cookie
        answer: Any = SimpleNamespace(info=lambda message=message: message)
        jar.extract_cookies(answer, Request(redirect.url))
    jar.add_cookie_header(wanted)
    return wanted.get_header("Cookie")


def check_status(url: str, response: Response, login: str) -> None:
    """Raise for anything but success, with the server's own reason. `login` says how to give credentials."""
    if response.status_code not in (200, 206):
        raise failure(location_of(url), response.status_code, response.headers, login, _reason(response))


def _reason(response: Response) -> str:
    text = ""
    with suppress(Exception):  # the status says enough, whatever becomes of the body
        start = next(response.parts, b"")
        text = (_unzipped(start, 4 * KIB) if _is_zipped(response) else start[: 4 * KIB]).decode(errors="replace")
    parts = [response.headers.get("x-error-code"), response.headers.get("x-error-message")]
    parts += [in_json or in_xml for in_json, in_xml in _REASON.findall(text)]
    reason = ": ".join(dict.fromkeys(filter(None, parts)))
    in_query = [value for _, value in parse_qsl(urlsplit(response.url).query)]
    for secret in [*in_query, response.sent.get("Authorization", "").rpartition(" ")[2]]:
        reason = reason.replace(secret, "...") if len(secret) > 5 else reason
    return reason


def paced(response: Response) -> Iterator[bytes]:
    """The parts of its body, unless they come too slowly."""
    pace = Pace(response.timeout)
    for part in response.parts:
        yield part
        pace.received(len(part))


def _is_zipped(response: Response) -> bool:
    return response.headers.get("content-encoding", "").lower() in ("gzip", "x-gzip", "deflate")


def _unzipped(data: bytes, most: int) -> bytes:
    """Nothing if `data` is not the start of such a stream."""
    with suppress(zlib.error):
        return zlib.decompressobj(zlib.MAX_WBITS + 32).decompress(data, most)
    return b""


def content_of(response: Response) -> bytes:
    data = b"".join(paced(response))
    return _unzipped(data, 256 * MIB) if _is_zipped(response) else data


def next_page(response: Response) -> str | None:
    match = re.search(r'<([^>]*)>[^,]*;\s*rel="?next\b', response.headers.get("link", ""))
    return urljoin(response.url, match[1]) if match else None


def json_of(response: Response) -> Any:
    try:
        return json.loads(content_of(response))
    except ValueError:
        raise Transient("the answer is not JSON") from None


def range_header(start: int, stop: int) -> dict[str, str]:
    return {"Range": f"bytes={start}-{stop - 1}"}


def content_range(header: str) -> tuple[int, int | None]:
    """Where a partial response starts, and the size of the whole file if it says."""
    match = _CONTENT_RANGE.fullmatch(header.strip())
    if not match:
        raise Transient("a partial response without a valid Content-Range")
    return int(match[1]), None if match[2] == "*" else int(match[2])


def body(response: Response, file: File, start: int, stop: int, check: Callable[[Response], None]) -> Iterator[bytes]:
    """The bytes of a response to a request for `start` to `stop`, once its headers show that they are those."""
    if response.status_code in (412, 416):
        raise changed(file)
    check(response)
    if response.status_code == 206:
        first, size = content_range(response.headers.get("content-range", ""))
    elif (start, stop) == (0, file.size):
        first = 0
        size = None if _is_zipped(response) else int(response.headers.get("content-length", file.size))
    else:
        raise RangeIgnored(f"{file.location}: the server sent the whole file when asked for a range")
    if size not in (None, file.size):
        raise changed(file)
    if first != start:
        raise Transient("the server sent another range than the one asked for")
    if not _is_zipped(response):
        return paced(response)
    # Either the range was zipped for its journey, or it is a range of a file that is stored zipped.
    data = b"".join(paced(response))
    unzipped = _unzipped(data, stop - start + 1)
    if stop - start not in (len(unzipped), len(data)):
        raise changed(file)
    return iter([unzipped if len(unzipped) == stop - start else data])
