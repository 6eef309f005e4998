"""One HTTP request, with its failures sorted into those that may pass and those that won't."""

import json
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from hf_reshard.storage.files import File, changed, location_of
from hf_reshard.storage.retry import Transient
from hf_reshard.storage.threads import PerProcess

# huggingface_hub 2 brings httpx2, and 1 brings httpx. They have the same interface.
httpx: Any = import_module("httpx2" if find_spec("httpx2") else "httpx")

TIMEOUT = 30.0
_IDLE_CLIENTS = 32
# One connection to the Hub, and one to where it redirects.
_LIMITS = httpx.Limits(max_keepalive_connections=2)
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+|\*)")
_RECEIVE = 1 << 20
_clients = PerProcess()
_sending = ContextVar("sending", default=False)


def _redact(record: logging.LogRecord) -> bool:
    """httpx logs each URL, and ours can be signed."""
    if _sending.get() and isinstance(record.args, tuple):
        record.args = tuple(location_of(str(arg)) if isinstance(arg, httpx.URL) else arg for arg in record.args)
    return True


logging.getLogger(httpx.__name__).addFilter(_redact)
# Its core logs the headers of responses, where a redirect holds a signed link.
logging.getLogger(httpx.__name__.replace("httpx", "httpcore") + ".http11").addFilter(lambda _: not _sending.get())


@contextmanager
def _borrowed_client(verify: Any) -> Iterator[Any]:
    """A client for this request alone: a shared one polls all its connections, under a lock, for each request."""
    idle: list[Any] = _clients.get(("idle", verify), list)
    try:
        client = idle.pop()
    except IndexError:
        context = _clients.get(("tls", verify), lambda: httpx.create_ssl_context(verify=verify))
        headers = {"Accept-Encoding": "identity", "User-Agent": "hf_reshard"}
        client = httpx.Client(headers=headers, limits=_LIMITS, timeout=TIMEOUT, verify=context)
    try:
        yield client
    finally:
        # One source's cookies must not serve as another's login.
        client.cookies.clear()
        if len(idle) < _IDLE_CLIENTS:
            idle.append(client)
        else:
            client.close()


@contextmanager
def request(method: str, url: str, *, auth: Any = None, verify: Any = True, **options: Any) -> Iterator[Any]:
    """The response, with its body unread. Redirects are followed; `Authorization` stays with the first origin."""
    try:
        with _borrowed_client(verify) as client:
            marker = _sending.set(True)
            try:
                message = client.build_request(method, url, **options)
                response = client.send(message, stream=True, auth=auth, follow_redirects=True)
            finally:
                _sending.reset(marker)
            with closing(response):
                yield response
    # httpx's own messages can quote the URL or a header, so only the kind of failure is passed on.
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.LocalProtocolError, httpx.TooManyRedirects) as error:
        raise OSError(f"{location_of(url)}: {type(error).__name__}; check the address and storage_options") from None
    except httpx.ConnectError as error:
        raise Transient(f"can't connect: {error}", unreachable=True) from None
    except (httpx.TransportError, httpx.DecodingError) as error:
        raise Transient(type(error).__name__) from None


def json_of(response: Any) -> Any:
    try:
        return json.loads(response.read())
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
    if stop - start > _RECEIVE:
        _receive_more(response.extensions.get("network_stream"))
    return response.iter_raw()


def _receive_more(connection: Any) -> None:
    """httpx receives 64 KiB at a time, and each time waits its turn behind the thread that parses rows."""
    if connection is not None and "read" not in vars(connection):
        read = connection.read
        connection.read = lambda max_bytes, timeout=None: read(max(max_bytes, _RECEIVE), timeout)


class RangeIgnored(OSError):
    """The server answered a request for a part of a file with all of it."""
