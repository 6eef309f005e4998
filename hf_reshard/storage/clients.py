"""One request and its answer, over connections that are kept, with the user's proxy, certificates and timeout.

urllib3 sends it, since httpx takes three times the CPU. httpx serves for a proxy, and where the user has given
huggingface_hub a client of their own.
"""

import io
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from contextvars import ContextVar
from functools import partial
from http.client import HTTPException, HTTPResponse
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from urllib.request import getproxies

import urllib3
from urllib3 import exceptions

from hf_reshard.sizes import KIB, MIB
from hf_reshard.storage._compat import httpx
from hf_reshard.storage.files import location_of
from hf_reshard.storage.retry import Transient
from hf_reshard.storage.threads import PerProcess

TIMEOUT = 30.0
_KEPT_HOSTS, _KEPT_CONNECTIONS = 3, 64
_NO_RETRIES = urllib3.Retry(False)
_kept = PerProcess()
_sending = ContextVar("sending", default=False)


class Route(NamedTuple):
    """How to reach a server."""

    verify: Any = True  # or False, or an `ssl.SSLContext`
    proxy: str | None = None
    proxy_auth: tuple[str, str] | None = None
    trust_env: bool = True  # HTTPS_PROXY, SSL_CERT_FILE and the like
    timeout: float = TIMEOUT
    factory: Callable[[], Any] | None = None  # the user's own maker of clients, which then decides the first four

    @staticmethod
    def of(options: dict[str, Any]) -> "Route":
        """From storage options, which fsspec's file systems spell as aiohttp does."""
        verify = options.get("verify_ssl", True) if options.get("ssl") is None else options["ssl"]
        proxy = options.get("proxy")
        login = options.get("proxy_auth")
        timeout = options.get("timeout")
        return Route(
            verify,
            str(proxy) if proxy else None,
            (login[0], login[1]) if login else None,
            options.get("trust_env", True),
            getattr(timeout, "total", timeout) or TIMEOUT,
        )

    def __repr__(self) -> str:
        return "Route(...)"  # a proxy's address can hold a password


class Response(NamedTuple):
    status_code: int
    headers: Mapping[str, str]  # in any case
    parts: Iterator[bytes]  # of its body, as they arrive
    url: str
    sent: Mapping[str, str]  # the request's headers
    timeout: float
    cookies: list[str]  # its Set-Cookie headers

    def __repr__(self) -> str:
        return f"Response({self.status_code})"  # the rest can hold credentials


def send(method: str, url: str, route: Route, headers: dict[str, str]) -> AbstractContextManager[Response]:
    """It follows no redirect. Failures that may pass are `Transient`."""
    is_direct = not route.factory and not _kept.get(("has a proxy", route), partial(_has_a_proxy, route))
    return (_by_urllib3 if is_direct else _by_httpx)(method, url, route, headers)


def _has_a_proxy(route: Route) -> bool:
    return bool(route.proxy or (route.trust_env and getproxies().keys() & {"http", "https", "all"}))


def _tls(route: Route) -> Any:
    """Loading the certificates takes 60 ms."""
    return _kept.get(("tls", route), lambda: httpx.create_ssl_context(route.verify, trust_env=route.trust_env))


# The libraries' own messages can quote the URL or a header, so only the kind of failure is passed on.


def _unusable(url: str, error: Exception) -> OSError:
    return OSError(f"{location_of(url)}: {type(error).__name__}; check the address and storage_options")


def _not_connected(url: str, cause: object) -> Exception:
    if "CERTIFICATE_VERIFY_FAILED" in str(cause):
        return ConnectionError(
            f"{location_of(url)}: its certificate isn't trusted ({cause}); name your CA in SSL_CERT_FILE"
        )
    return Transient(f"can't connect: {cause}", unreachable=True)


@contextmanager
def _by_urllib3(method: str, url: str, route: Route, headers: dict[str, str]) -> Iterator[Response]:
    try:
        with _unlogged():
            scheme, host, path, query, _ = urlsplit(url)
            pools = _kept.get((scheme, route), partial(_pools, scheme, route))
            target = f"{path or '/'}?{query}" if query else path or "/"
            answer = pools.connection_from_url(f"{scheme}://{host}").urlopen(
                method, target, headers=headers, retries=_NO_RETRIES, redirect=False, preload_content=False
            )
    except (exceptions.ConnectTimeoutError, exceptions.SSLError) as error:  # the first is any failure to connect
        raise _not_connected(url, error.__cause__ or error) from None
    except (exceptions.LocationValueError, ValueError) as error:  # such as a line break in a header
        raise _unusable(url, error) from None
    except exceptions.HTTPError as error:
        raise Transient(type(error).__name__) from None
    try:
        parts = iter(partial(answer.read1, MIB, decode_content=False), b"")
        cookies = answer.headers.getlist("set-cookie")
        yield Response(answer.status, answer.headers, parts, url, headers, route.timeout, cookies)
        if answer.length_remaining is not None and answer.length_remaining <= 4 * KIB:
            answer.drain_conn()  # which keeps the connection
    except exceptions.HTTPError as error:
        raise Transient(type(error).__name__) from None
    finally:
        with _unlogged():
            answer.close()
            answer.release_conn()


def _pools(scheme: str, route: Route) -> urllib3.PoolManager:
    tls = {"ssl_context": _tls(route)} if scheme == "https" else {}
    pools = urllib3.PoolManager(_KEPT_HOSTS, maxsize=_KEPT_CONNECTIONS, timeout=route.timeout, **tls)
    pools.pool_classes_by_scheme = {"http": _Pool, "https": _SecurePool}
    return pools


class _WholeLines(io.BufferedReader):
    def readline(self, size: int | None = -1, /) -> bytes:
        line = super().readline(size)
        if not line.endswith(b"\n"):
            raise HTTPException("a line of the answer is cut short")
        return line


class _Answer(HTTPResponse):
    """`http.client` takes a connection that drops amid the headers for their end, and a 103 for the answer."""

    def begin(self) -> None:
        self.fp = _WholeLines(self.fp.detach())
        super().begin()
        while self.status < 200:
            self.headers = None  # type: ignore[assignment]
            super().begin()


class _Pool(urllib3.HTTPConnectionPool):
    class ConnectionCls(urllib3.connection.HTTPConnection):
        response_class = _Answer


class _SecurePool(urllib3.HTTPSConnectionPool):
    class ConnectionCls(urllib3.connection.HTTPSConnection):
        response_class = _Answer


@contextmanager
def _by_httpx(method: str, url: str, route: Route, headers: dict[str, str]) -> Iterator[Response]:
    """Each request has a client to itself: a fork while another thread held a shared one's lock would hang."""
    idle: list[Any] = _kept.get(("clients", route), list)
    try:
        client = idle.pop()
    except IndexError:
        client = route.factory() if route.factory else _httpx_client(route)
    try:
        with _unlogged():
            request = client.build_request(method, url, headers=headers, timeout=route.timeout)
            answer = client.send(request, stream=True, follow_redirects=False)
        with closing(answer):
            parts, cookies = answer.iter_raw(), answer.headers.get_list("set-cookie")
            yield Response(answer.status_code, answer.headers, parts, url, headers, route.timeout, cookies)
            if method == "HEAD" or answer.headers.get("content-length") in ("0", "1"):
                b"".join(parts)  # which keeps the connection
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.LocalProtocolError) as error:
        raise _unusable(url, error) from None
    except (httpx.ConnectError, httpx.ProxyError) as error:
        raise _not_connected(url, error) from None
    except httpx.TransportError as error:
        raise Transient(type(error).__name__, unreachable=isinstance(error, httpx.ConnectTimeout)) from None
    finally:
        if not route.factory:
            client.cookies.clear()  # one source's cookies must not serve as another's login
        idle.append(client)


def _httpx_client(route: Route) -> Any:
    proxy = httpx.Proxy(route.proxy, auth=route.proxy_auth) if route.proxy else None
    limits = httpx.Limits(max_keepalive_connections=2)
    return httpx.Client(limits=limits, verify=_tls(route), proxy=proxy, trust_env=route.trust_env)


@contextmanager
def _unlogged() -> Iterator[None]:
    """The libraries log each URL and each redirect, and ours can be signed."""
    marker = _sending.set(True)
    try:
        yield
    finally:
        _sending.reset(marker)


for _name in (
    httpx.__name__,
    httpx.__name__.replace("httpx", "httpcore") + ".http11",
    "huggingface_hub.utils._http",
    "urllib3.connection",
    "urllib3.connectionpool",
):
    logging.getLogger(_name).addFilter(lambda _: not _sending.get())
