"""One HTTP request, with its failures sorted into those that may pass and those that won't."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from hf_reshard.sizes import KIB
from hf_reshard.storage._compat import httpx
from hf_reshard.storage.clients import Route, borrowed_client, signatures_unlogged
from hf_reshard.storage.files import File, changed, location_of
from hf_reshard.storage.refusals import failure
from hf_reshard.storage.retry import Pace, Transient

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
    *,
    auth: Any = None,
    follow: bool = True,
    query: Any = None,
) -> Iterator[Any]:
    """The response, with its body unread. Where redirects are followed, `Authorization` stays with the first origin."""
    headers = {"Accept-Encoding": "identity"} | headers
    try:
        with borrowed_client(route) as client:
            with signatures_unlogged():
                message = client.build_request(
                    method, url, headers=headers, params=query or None, timeout=route.timeout
                )
                login = auth or httpx.USE_CLIENT_DEFAULT
                response = client.send(message, stream=True, auth=login, follow_redirects=follow)
            with closing(response):
                yield response
    # httpx's own messages can quote the URL or a header, so only the kind of failure is passed on.
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.LocalProtocolError, httpx.TooManyRedirects) as error:
        raise OSError(f"{location_of(url)}: {type(error).__name__}; check the address and storage_options") from None
    except (httpx.ConnectError, httpx.ProxyError) as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise ConnectionError(
                f"{location_of(url)}: its certificate isn't trusted ({error}); name your CA in SSL_CERT_FILE"
            ) from None
        raise Transient(f"can't connect: {error}", unreachable=True) from None
    except (httpx.TransportError, httpx.DecodingError) as error:
        raise Transient(type(error).__name__, unreachable=isinstance(error, httpx.ConnectTimeout)) from None


def check_status(url: str, response: Any, login: str) -> None:
    """Raise for anything but success, with the server's own reason. `login` says how to give credentials."""
    if response.status_code not in (200, 206):
        raise failure(location_of(url), response.status_code, response.headers, login, _reason(response))


def _reason(response: Any) -> str:
    text = ""
    with suppress(httpx.HTTPError, httpx.StreamError):
        text = next(response.iter_bytes(), b"")[: 4 * KIB].decode(errors="replace")
    parts = [response.headers.get("x-error-code"), response.headers.get("x-error-message")]
    parts += [in_json or in_xml for in_json, in_xml in _REASON.findall(text)]
    reason = ": ".join(dict.fromkeys(filter(None, parts)))
    sent = [*response.url.params.values(), response.request.headers.get("authorization", "").rpartition(" ")[2]]
    for secret in sent:
        reason = reason.replace(secret, "...") if len(secret) > 5 else reason
    return reason


def paced(response: Any, parts: Iterator[bytes]) -> Iterator[bytes]:
    """`parts` of the response's body, unless they come too slowly."""
    pace = Pace(response.request.extensions["timeout"]["read"])
    for part in parts:
        yield part
        pace.received(len(part))


def content_of(response: Any) -> bytes:
    return b"".join(paced(response, response.iter_bytes()))


def json_of(response: Any) -> Any:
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


def body(response: Any, file: File, start: int, stop: int, check: Callable[[Any], None]) -> Iterator[bytes]:
    """The bytes of a response to a request for `start` to `stop`, once its headers show that they are those."""
    if response.status_code in (412, 416):
        raise changed(file)
    check(response)
    if response.status_code == 206:
        first, size = content_range(response.headers.get("content-range", ""))
    elif (start, stop) == (0, file.size):
        first, size = 0, int(response.headers.get("content-length", file.size))
    else:
        raise RangeIgnored(f"{file.location}: the server sent the whole file when asked for a range")
    if size not in (None, file.size):
        raise changed(file)
    if first != start:
        raise Transient("the server sent another range than the one asked for")
    return paced(response, response.iter_raw())
