"""The tests' loopback servers, each in a process of its own so that it doesn't share the client's GIL."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.measure import process
from tests.servers.http import serve_files
from tests.servers.hub import TOKEN, serve_hub

LATENCY = 0.02
REPOSITORY = "bench/data"

# These live in the server's process.
_running = ExitStack()
_logged: list[Any] = []


@dataclass(frozen=True)
class Remote:
    url: str
    traffic: Callable[[], tuple[int, int]]  # requests and bytes since the last call
    token: str = TOKEN


@contextmanager
def served(start: Callable[[Path], str], folder: Path) -> Iterator[Remote]:
    """`start` is `web` or `hub`."""
    with process() as server:
        try:
            yield Remote(server.submit(start, folder).result(), lambda: server.submit(_traffic).result())
        finally:
            server.submit(_stop).result()  # left to the interpreter's exit, it would wait for threads that are gone


def web(folder: Path) -> str:
    _logged.append(_running.enter_context(serve_files(folder, LATENCY)))
    return _logged[0].url


def hub(folder: Path) -> str:
    server = _running.enter_context(serve_hub(LATENCY, point_clients=False))
    server.add(REPOSITORY, {f"data/{path.name}": path.read_bytes() for path in folder.iterdir()})
    _logged.extend([server, server.cdn])
    return server.url


def _stop() -> None:
    _running.close()


def _traffic() -> tuple[int, int]:
    found = sum(len(server.log) for server in _logged), sum(server.bytes_sent for server in _logged)
    for server in _logged:
        server.reset()
    return found
