"""An httpx transport over the standard library's HTTP client, for servers that are reached without a proxy.

httpx's own copies each byte of a body three more times, while it holds the GIL that the parser needs. That alone
kept JSON Lines over HTTP at 0.55 of the local rate.
"""

import io
import selectors
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any

from hf_reshard.sizes import MIB
from hf_reshard.storage._compat import httpx

KEPT_CONNECTIONS = 2  # one to the Hub, and one to where it redirects


class DirectTransport(httpx.BaseTransport):
    """For requests without a body, from one thread at a time."""

    def __init__(self, tls: Callable[[], ssl.SSLContext]) -> None:
        self._tls = tls
        self._idle: dict[Any, HTTPConnection] = {}  # by origin, the longest idle first

    def handle_request(self, request: Any) -> Any:
        url, timeout = request.url, request.extensions["timeout"]["read"]
        if url.scheme not in ("http", "https") or not url.host:
            raise httpx.UnsupportedProtocol("not a web address")
        origin = url.scheme, url.raw_host.decode(), url.port or (443 if url.scheme == "https" else 80)
        connection = self._reused(origin) or self._connected(*origin, timeout)
        with _as_httpx_errors(connection):
            connection.sock.settimeout(timeout)
            connection.request(request.method, url.raw_path.decode(), headers=dict(request.headers))
            answer = connection.getresponse()
        headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in answer.getheaders()]
        body = _Body(answer, connection, lambda: self._keep(origin, connection))
        return httpx.Response(answer.status, headers=headers, stream=body)

    def _reused(self, origin: Any) -> HTTPConnection | None:
        connection = self._idle.pop(origin, None)
        if connection is None or connection.sock is None:
            return None
        with selectors.PollSelector() as selector:
            selector.register(connection.sock, selectors.EVENT_READ)
            if selector.select(0):  # an idle connection is readable only once the server has closed it
                connection.close()
                return None
        return connection

    def _connected(self, scheme: str, host: str, port: int, timeout: float) -> HTTPConnection:
        if scheme == "https":
            connection: HTTPConnection = HTTPSConnection(host, port, timeout=timeout, context=self._tls())
        else:
            connection = HTTPConnection(host, port, timeout=timeout)
        connection.response_class = _Answer
        try:
            connection.connect()
        except OSError as error:
            connection.close()
            raise httpx.ConnectError(str(error)) from None
        return connection

    def _keep(self, origin: Any, connection: HTTPConnection) -> None:
        self._idle[origin] = connection
        if len(self._idle) > KEPT_CONNECTIONS:
            self._idle.pop(next(iter(self._idle))).close()

    def close(self) -> None:
        while self._idle:
            self._idle.popitem()[1].close()

    __del__ = close


class _WholeLines(io.BufferedReader):
    """`http.client` takes a connection that drops amid the headers for their end."""

    def readline(self, size: int | None = -1, /) -> bytes:
        if not (line := super().readline(size)).endswith(b"\n"):
            raise HTTPException("a line of the answer is cut short")
        return line


class _Answer(HTTPResponse):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.fp = _WholeLines(self.fp.detach())


class _Body(httpx.SyncByteStream):
    def __init__(self, answer: HTTPResponse, connection: HTTPConnection, keep: Callable[[], None]) -> None:
        """`keep` is called if the body was read to its end, so that the connection can be used again."""
        self._answer, self._connection, self._keep, self._finished = answer, connection, keep, False

    def __iter__(self) -> Iterator[bytes]:
        with _as_httpx_errors(self._connection):
            yield from iter(lambda: self._answer.read1(MIB), b"")
            if self._answer.length:
                raise HTTPException("the body is shorter than its Content-Length")
        self._finished = True

    def close(self) -> None:
        self._answer.close()
        if self._finished:
            self._keep()
        else:
            self._connection.close()


@contextmanager
def _as_httpx_errors(connection: HTTPConnection) -> Iterator[None]:
    try:
        yield
    except (OSError, HTTPException, ValueError) as error:
        connection.close()
        if isinstance(error, TimeoutError):
            raise httpx.ReadTimeout("") from None
        if isinstance(error, ValueError) and not isinstance(error, OSError):  # a line break in a header
            raise httpx.LocalProtocolError("") from None
        raise (httpx.ReadError if isinstance(error, OSError) else httpx.RemoteProtocolError)("") from None
