"""What is particular to one service, as its documents or its client's source say."""

import json
from datetime import datetime

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from google.oauth2.credentials import Credentials

from hf_reshard.errors import DataError
from hf_reshard.storage.files import Access
from hf_reshard.storage.listing import list_files
from hf_reshard.storage.reading import read
from tests.servers.base import Faults, Response, Server, json_response
from tests.servers.gcs import serve_gcs
from tests.servers.http import serve_files
from tests.servers.hub import serve_hub
from tests.servers.s3 import serve_s3


@pytest.fixture(scope="module")
def s3():
    with serve_s3() as server:
        yield server


def refusal(server, file, response):
    """The message of the error that reading ends in, once `server` gives this answer."""
    server.reset()
    server.faults = Faults(script=[response])
    with pytest.raises(OSError) as caught:
        read(file, 0, 1)
    assert len(server.log) == 1
    return str(caught.value)


def test_s3_says_why(s3):
    access = Access(s3.storage_options)
    (archived,) = list_files([s3.upload("cold", b"rows", StorageClass="GLACIER")], access)
    with pytest.raises(PermissionError, match="InvalidObjectState.*restore it") as caught:
        read(archived, 0, 1)
    skew = b"<Error><Code>RequestTimeTooSkewed</Code><Message>The difference is too large.</Message></Error>"
    message = refusal(s3, archived, Response(403, skew))
    assert "too large" in message and "clock" in message and "credentials" not in message + str(caught.value)


@pytest.mark.parametrize(
    ("status", "headers", "words"),
    [
        (403, {"X-Error-Code": "EgressLimitReached"}, "used up its downloads"),
        (429, {"X-Error-Code": "EgressLimitReached"}, "used up its downloads"),
        (403, {"X-Error-Message": "Access to this resource is disabled."}, "has disabled this repository"),
    ],
)
def test_the_hub_says_why(status, headers, words):
    with serve_hub() as hub:
        hub.add("org/name", {"a.parquet": b"rows"})
        (file,) = list_files(["hf://datasets/org/name/a.parquet"], Access())
        message = refusal(hub, file, Response(status, b"", headers))
    assert words in message and "login" not in message


def test_gcs_says_why():
    said = {"code": 400, "message": "Bucket is a requester pays bucket but no user project provided."}
    with serve_gcs() as gcs:
        (file,) = list_files([gcs.upload("a", b"rows")], Access(gcs.storage_options))
        message = refusal(gcs, file, json_response({"error": said}, 400))
    assert said["message"] in message and '{"requester_pays"' in message


def test_a_reason_is_short_and_printable_and_repeats_no_secret(tmp_path):
    (tmp_path / "a").write_bytes(b"rows")
    said = b"<Code>Bad\x1b[2J</Code><Message>sig=topsecret %b</Message><StringToSign>key</StringToSign>" % (b"x" * 999)
    with serve_files(tmp_path) as server:
        (file,) = list_files([f"{server.url}/a?sig=topsecret"], Access())
        message = refusal(server, file, Response(403, said))
    assert "Bad" in message and message.isprintable() and len(message) < 600
    assert "topsecret" not in message and "key" not in message


def test_a_directory_bucket_is_listed_by_whole_folders(s3):
    for name in ("a1", "a2", "a3", "a4", "b1"):
        s3.upload(f"s3://fast--use1-az4/data/{name}", b"rows")
    base, access = "s3://fast--use1-az4--x-s3/data", Access(s3.storage_options)
    for patterns in (["a*"], ["a1", "a2", "a3", "a4"]):
        assert [file.name for file in list_files(patterns, access, base)] == ["a1", "a2", "a3", "a4"]


@pytest.mark.parametrize(("failure", "passes"), [("503", True), ("drop", True), ("400", False)])
@pytest.mark.parametrize("midway", [False, True])
def test_a_gcs_token_refresh_that_fails_on_the_way_is_tried_again(monkeypatch, failure, passes, midway):
    monkeypatch.setattr("google.auth._exponential_backoff.time.sleep", lambda seconds: None)
    refused = json_response({"error": "invalid_grant"}, 400)
    faults = Faults(script=[refused if failure == "400" else failure] * 4)
    tokens = Server(lambda request: json_response({"access_token": "fresh", "expires_in": 3600}))
    with serve_gcs() as gcs, tokens:
        login = Credentials(None, refresh_token="r", token_uri=tokens.url, client_id="i", client_secret="s")
        url, access = gcs.upload("a", b"rows"), Access(gcs.storage_options | {"token": login})
        files = list_files([url], access) if midway else []
        login.expiry, tokens.faults = datetime(2000, 1, 1), faults
        if passes:
            assert read((files or list_files([url], access))[0], 0, 4) == b"rows" and not faults.script
        else:
            with pytest.raises(PermissionError, match="credentials were refused"):
                read((files or list_files([url], access))[0], 0, 4)


class QuotingInOneCall(MemoryFileSystem):
    """As adlfs before 2026.5: an ETag has quotes in `info`, and none in a listing."""

    protocol = "quoting"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("quoting://"))

    def info(self, path, **options):
        info = super().info(path)
        return info | {"etag": json.dumps(self.store[info["name"]].getvalue().hex())} if info["size"] else info

    def find(self, path, **options):
        found = super().find(path, **options)
        return {name: info | {"etag": self.store[name].getvalue().hex()} for name, info in found.items()}


def test_quotes_round_an_etag_are_no_change():
    fsspec.register_implementation("quoting", QuotingInOneCall, clobber=True)
    fsspec.filesystem("quoting").pipe_file("/quotes/a", b"old")
    (file,) = list_files(["quoting://quotes/*"], Access())
    assert read(file, 0, 3) == b"old"
    fsspec.filesystem("quoting").pipe_file("/quotes/a", b"new")
    with pytest.raises(DataError, match="changed"):
        read(file, 0, 3)
