"""A web server for a folder, and a proxy that counts and breaks the requests to another server."""

import os
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tests.servers.base import FAULT_KINDS, Faults, Response, Server, ranged

__all__ = ["FAULT_KINDS", "Faults", "forward", "serve_files", "serve_proxy"]


def serve_files(
    root, latency=0.0, faults=None, ignore_range=False, no_length=False, authorization=None, tls=None, validators=None
):
    """Serve the files under `root`. `no_length` sends them whole and chunked; `authorization` is a header to demand.

    `validators()` gives the headers to send in place of the usual ETag.
    """

    def app(request):
        if authorization and request.headers.get("Authorization") != authorization:
            return Response(401)
        path = Path(root, unquote(request.path).lstrip("/"))
        if ".." in path.parts[len(Path(root).parts) :] or not path.is_file():
            return Response(404)
        with path.open("rb") as stream:
            status = os.fstat(stream.fileno())
            headers = validators() if validators else {"ETag": f'"{status.st_mtime_ns:x}-{status.st_size:x}"'}
            if ignore_range or no_length:
                return Response(200, stream.read(), headers, chunked=no_length)
            return ranged(request, status.st_size, lambda a, b: os.pread(stream.fileno(), b - a, a), headers)

    return Server(app, latency, faults, tls)


def serve_proxy(upstream, latency=0.0, faults=None):
    return Server(lambda request: forward(upstream, request), latency, faults)


def forward(upstream, request):
    """The answer of the server at `upstream`. `Host` is kept, since signatures cover it."""
    connection = HTTPConnection(urlsplit(upstream).netloc)
    try:
        headers = {name: value for name, value in request.headers.items() if name.lower() != "transfer-encoding"}
        connection.request(request.method, request.target.removeprefix(upstream), request.body or None, headers)
        answer = connection.getresponse()
        dropped = {"connection", "transfer-encoding", *(() if request.method == "HEAD" else ("content-length",))}
        headers = {name.title(): value for name, value in answer.getheaders() if name.lower() not in dropped}
        return Response(answer.status, answer.read(), headers)
    finally:
        connection.close()
