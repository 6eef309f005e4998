"""gcp-storage-emulator, behind a proxy that counts, injects faults, and adds what the emulator lacks."""

import json
import re
import threading
from contextlib import contextmanager
from email.message import Message
from functools import partial
from http.server import HTTPServer
from urllib.parse import quote

from gcp_storage_emulator.server import RequestHandler
from gcp_storage_emulator.storage import Storage

from tests.servers.base import Request, Response, Server, environment, json_response
from tests.servers.http import forward


@contextmanager
def serve_gcs(latency=0.0, faults=None, page_size=1000):
    """Gives a Server with `storage_options`, `root` (an empty bucket's URL) and `upload(path, data) -> URL`.

    `path` is a key in that bucket, or a whole gs:// URL, whose bucket is made.
    """
    emulator = HTTPServer(("127.0.0.1", 0), partial(RequestHandler, Storage(use_memory_fs=True)))
    emulator.socket.listen(256)
    upstream = f"http://127.0.0.1:{emulator.server_port}"
    one_at_a_time = threading.Lock()

    def call(method, target, body=b"", content_type="application/json"):
        headers = Message()
        headers["Content-Type"] = content_type
        return forward(upstream, Request(method, target, headers, body))

    def app(request):
        # The emulator neither checks preconditions nor pages its listings.
        if request.method == "POST" and request.query.get("ifGenerationMatch") == "0":
            name = json.loads(re.search(rb"\{.*?\}", request.body)[0])["name"]
            with one_at_a_time:
                exists = call("GET", f"{request.path.removeprefix('/upload')}/{quote(name, safe='')}").status == 200
                return Response(412) if exists else forward(upstream, request)
        if request.method == "GET" and (generation := request.query.get("ifGenerationMatch")):
            current = call("GET", request.path.removeprefix("/download"))
            if current.status == 200 and json.loads(current.body)["generation"] != generation:
                return Response(412)
        response = forward(upstream, request)
        if request.method == "GET" and request.path.endswith("/o") and response.status == 200:
            page, start = json.loads(response.body), int(request.query.get("pageToken", 0))
            more = {"nextPageToken": str(start + page_size)} if start + page_size < len(page["items"]) else {}
            return json_response({**page, "items": page["items"][start : start + page_size], **more})
        return response

    def upload(path, data):
        url = path if "://" in path else f"{server.root}/{path}"
        bucket, _, key = url.partition("://")[2].partition("/")
        call("POST", "/storage/v1/b", json.dumps({"name": bucket}).encode())
        target = f"/upload/storage/v1/b/{bucket}/o?uploadType=media&name={quote(key, safe='')}"
        if data:
            assert call("POST", target, data, "application/octet-stream").status == 200
        else:  # The emulator takes an empty object only in this form.
            parts = ["--b", "Content-Type: application/json", "", json.dumps({"name": key}), "--b"]
            form = "\r\n".join([*parts, "Content-Type: application/octet-stream", "", "", "--b--"]).encode()
            assert (
                call("POST", target.replace("=media", "=multipart"), form, 'multipart/related; boundary="b"').status
                == 200
            )
        return url

    threading.Thread(target=emulator.serve_forever, args=(0.01,), daemon=True).start()
    # The first setting keeps gcsfs from asking Google's gRPC service what kind of bucket this is.
    settings = environment(GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false", NO_GCE_CHECK="true")
    try:
        with settings, Server(app, latency, faults) as server:
            call("POST", "/storage/v1/b", b'{"name": "bucket"}')
            server.root, server.upload = "gs://bucket", upload
            server.storage_options = {"token": "anon", "endpoint_url": server.url, "project": "loopback"}
            yield server
    finally:
        emulator.shutdown()
        emulator.server_close()
