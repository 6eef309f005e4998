"""HTTP clients, set up with the user's proxy, certificates and timeout, and kept for the next request."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple
from urllib.request import getproxies

from hf_reshard.storage._compat import httpx
from hf_reshard.storage.direct import KEPT_CONNECTIONS, DirectTransport
from hf_reshard.storage.files import location_of
from hf_reshard.storage.threads import PerProcess

TIMEOUT = 30.0
_IDLE_CLIENTS = 32
_LIMITS = httpx.Limits(max_keepalive_connections=KEPT_CONNECTIONS)
_clients = PerProcess()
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
        proxy, login, timeout = options.get("proxy"), options.get("proxy_auth"), options.get("timeout")
        return Route(
            verify,
            str(proxy) if proxy else None,
            (login[0], login[1]) if login else None,
            options.get("trust_env", True),
            getattr(timeout, "total", timeout) or TIMEOUT,
        )

    def __repr__(self) -> str:
        return "Route(...)"  # a proxy's address can hold a password


@contextmanager
def borrowed_client(route: Route) -> Iterator[Any]:
    """A client for this request alone.

    Threads that share one take turns at its lock, and a fork while one of them holds it leaves the child stuck.
    """
    idle: list[Any] = _clients.get(route, list)
    try:
        client = idle.pop()
    except IndexError:
        client = route.factory() if route.factory else _new_client(route)
    try:
        yield client
    finally:
        if not route.factory:
            client.cookies.clear()  # one source's cookies must not serve as another's login
        if len(idle) < _IDLE_CLIENTS or route.factory:
            idle.append(client)
        else:
            client.close()


def _new_client(route: Route) -> Any:
    def tls() -> Any:
        """Loading the certificates takes 60 ms, so the clients share them."""
        return _clients.get(("tls", route), lambda: httpx.create_ssl_context(route.verify, trust_env=route.trust_env))

    settings = {"headers": {"User-Agent": "hf_reshard"}, "trust_env": route.trust_env}
    if not route.proxy and not (route.trust_env and getproxies().keys() & {"http", "https", "all"}):
        return httpx.Client(transport=DirectTransport(tls), **settings)
    proxy = httpx.Proxy(route.proxy, auth=route.proxy_auth) if route.proxy else None
    return httpx.Client(limits=_LIMITS, verify=tls(), proxy=proxy, **settings)


@contextmanager
def signatures_unlogged() -> Iterator[None]:
    """The libraries log each URL, and ours can be signed."""
    marker = _sending.set(True)
    try:
        yield
    finally:
        _sending.reset(marker)


def _redact(record: logging.LogRecord) -> bool:
    if _sending.get() and isinstance(record.args, tuple):
        record.args = tuple(location_of(str(arg)) if isinstance(arg, httpx.URL) else arg for arg in record.args)
    return True


logging.getLogger(httpx.__name__).addFilter(_redact)
logging.getLogger("huggingface_hub.utils._http").addFilter(_redact)
# Its core logs the headers of responses, where a redirect holds a signed link.
logging.getLogger(httpx.__name__.replace("httpx", "httpcore") + ".http11").addFilter(lambda _: not _sending.get())
