"""The server under all the stand-ins: threads, keep-alive, latency, injected faults and a log of requests."""

import os
import random
import socket
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from json import dumps
from urllib.parse import parse_qs, urlsplit

FAULT_KINDS = ("drop", "short", "timeout", "429", "500", "503")


@dataclass
class Faults:
    """Fails a share `rate` of the requests in one of `kinds`, after failing the first ones as `script` says.

    A kind is "drop", "short", "timeout" (silence for `stall` seconds, then a drop), "trickle" (a few bytes of the
    body at a time), any status, a whole Response, or bytes to send before a drop. None in the script lets a
    request through. `headers` go with each status.
    """

    rate: float = 0.0
    kinds: tuple = FAULT_KINDS
    seed: int = 0
    stall: float = 0.2
    script: list = field(default_factory=list)
    headers: dict = field(default_factory=lambda: {"Retry-After": "0"})

    def __post_init__(self):
        self._random = random.Random(self.seed)

    def draw(self):
        if self.script:
            return self.script.pop(0)
        return self._random.choice(self.kinds) if self._random.random() < self.rate else None


@dataclass
class Request:
    method: str
    target: str
    headers: Message
    body: bytes = field(repr=False)
    status: int = 0
    bytes: int = 0
    fault: str | None = None

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return {name: values[0] for name, values in parse_qs(urlsplit(self.target).query).items()}


@dataclass
class Response:
    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    chunked: bool = False


def json_response(value, status=200, headers=None):
    return Response(status, dumps(value).encode(), {"Content-Type": "application/json", **(headers or {})})


def ranged(request, size, read, headers):
    """The response to a request for a file of `size` bytes, of which `read(start, stop)` gives a part."""
    headers = {"Accept-Ranges": "bytes", **headers}
    if "Range" not in request.headers:
        if request.method == "HEAD":
            return Response(200, b"", {**headers, "Content-Length": str(size)})
        return Response(200, read(0, size), headers)
    first, last = request.headers["Range"].removeprefix("bytes=").split("-")
    start, stop = (int(first), min(int(last or size) + 1, size)) if first else (max(size - int(last), 0), size)
    if start >= size:
        return Response(416, b"", {**headers, "Content-Range": f"bytes */{size}"})
    return Response(206, read(start, stop), {**headers, "Content-Range": f"bytes {start}-{stop - 1}/{size}"})


class Server(ThreadingHTTPServer):
    """Answers with `app(request)`, or hangs up if that is None.

    `latency` and `faults` (a Faults, or a rate) may be changed while it runs. `tls` is a server's SSLContext.
    """

    request_queue_size = 256

    def __init__(self, app, latency=0.0, faults=None, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.app, self.latency, self.faults = app, latency, faults
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.log = []
        self.connections = set()

    @property
    def faults(self):
        return self._faults

    @faults.setter
    def faults(self, faults):
        self._faults = faults if isinstance(faults, Faults) else Faults(faults or 0.0)

    @property
    def bytes_sent(self):
        return sum(request.bytes for request in self.log)

    def reset(self):
        self.log.clear()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        with suppress(OSError):
            super().handle()
        self.server.connections.discard(self.connection)

    def log_message(self, *arguments):
        """The server keeps its own log."""

    def _read_body(self):
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        parts = []
        while size := int(self.rfile.readline().split(b";")[0], 16):
            parts.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(parts)

    def _answer(self):
        faults = self.server.faults
        request = Request(self.command, self.path, self.headers, self._read_body(), fault=faults.draw())
        self.server.log.append(request)
        time.sleep(self.server.latency + (faults.stall if request.fault == "timeout" else 0))
        if request.fault in ("drop", "timeout"):
            self._hang_up()
        elif request.fault in (None, "short", "trickle"):
            response = self.server.app(request)
            self._send(request, response) if response else self._hang_up()
        elif isinstance(request.fault, bytes):
            self.wfile.write(request.fault)
            self._hang_up()
        elif isinstance(request.fault, Response):
            self._send(request, request.fault)
        else:
            self._send(request, Response(int(request.fault), b"", faults.headers))
        request.body = b""

    def _send(self, request, response):
        framing = {"Transfer-Encoding": "chunked"} if response.chunked else {"Content-Length": len(response.body)}
        body = b"" if request.method == "HEAD" else response.body
        sent = body[: len(body) // 2] if request.fault == "short" else body
        # Logged before it is sent, so that a client that has its answer finds it there.
        request.status, request.bytes = response.status, len(sent)
        self.send_response_only(response.status)
        for name, value in {**framing, "Date": self.date_time_string(), **response.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if response.chunked and request.method != "HEAD":
            self.wfile.write(b"%x\r\n%b\r\n" % (len(sent), sent) if sent else b"")
            self.wfile.write(b"0\r\n\r\n" if sent == body else b"")
        elif request.fault == "trickle":
            for at in range(0, len(sent), 4):
                self.wfile.write(sent[at : at + 4])
                time.sleep(0.02)
        else:
            self.wfile.write(sent)
        if len(sent) < len(body):
            self._hang_up()

    def _hang_up(self):
        # Closing isn't enough: a process forked from this one may hold the socket too.
        self.close_connection = True
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = _answer


@contextmanager
def environment(**values):
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
