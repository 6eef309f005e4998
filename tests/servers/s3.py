"""moto's S3 server, behind a proxy that demands a signature, counts, and injects faults."""

import logging
import threading
import uuid
from contextlib import contextmanager
from dataclasses import replace

import boto3
from moto.server import ThreadedMotoServer

from tests.servers.base import Response, Server, environment
from tests.servers.http import forward

KEY, SECRET = "loopback-key", "loopback-secret"
_DENIED = b"<Error><Code>InvalidAccessKeyId</Code><Message>Unknown key</Message></Error>"
_NO_SLASH = b"<Error><Code>InvalidRequest</Code><Message>The prefix must end in a delimiter</Message></Error>"
_SESSION = (
    f"<CreateSessionResult><Credentials><SessionToken>t</SessionToken><SecretAccessKey>{SECRET}</SecretAccessKey>"
    f"<AccessKeyId>{KEY}</AccessKeyId><Expiration>2100-01-01T00:00:00Z</Expiration></Credentials></CreateSessionResult>"
).encode()


@contextmanager
def serve_s3(latency=0.0, faults=None):
    """Gives a Server with `storage_options`, `root` (an empty bucket's URL) and `upload(path, data) -> URL`.

    `path` is a key in that bucket, or a whole s3:// URL, whose bucket is made. The key in a request's signature
    is checked; the signature itself is not. With `--x-s3` after its name, a bucket answers as a directory bucket.
    """
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    upstream = f"http://127.0.0.1:{moto.get_host_and_port()[1]}"
    one_at_a_time = threading.Lock()

    def app(request):
        if f"Credential={KEY}/" not in request.headers.get("Authorization", ""):
            return Response(403, _DENIED)
        if "--x-s3" in request.path:  # a directory bucket
            if request.target.endswith("?session"):
                return Response(200, _SESSION)
            if not request.query.get("prefix", "").endswith("/") and request.query.get("prefix"):
                return Response(400, _NO_SLASH)
            request = replace(request, target=request.target.replace("--x-s3", "", 1))
        if request.method == "PUT" and "If-None-Match" in request.headers:
            with one_at_a_time:  # moto looks for the object and writes it in two steps
                return forward(upstream, request)
        return forward(upstream, request)

    def upload(path, data, **options):
        url = path if "://" in path else f"{server.root}/{path}"
        bucket, _, key = url.partition("://")[2].partition("/")
        if not url.startswith(f"{server.root}/"):
            client.create_bucket(Bucket=bucket)
        client.put_object(Bucket=bucket, Key=key, Body=data, **options)
        return url

    try:
        with environment(AWS_EC2_METADATA_DISABLED="true"), Server(app, latency, faults) as server:
            client = boto3.client(
                "s3", "us-east-1", endpoint_url=upstream, aws_access_key_id=KEY, aws_secret_access_key=SECRET
            )
            # moto's buckets are shared by all its servers in a process.
            server.root = f"s3://bucket-{uuid.uuid4().hex[:8]}"
            client.create_bucket(Bucket=server.root.removeprefix("s3://"))
            server.upload, server.client = upload, client
            server.storage_options = {
                "key": KEY,
                "secret": SECRET,
                "endpoint_url": server.url,
                "client_kwargs": {"region_name": "us-east-1"},
            }
            yield server
    finally:
        moto.stop()
