"""What is particular to one service, as its documents or its client's source say."""

import gzip
import json
from datetime import datetime
from types import SimpleNamespace
from unittest import mock

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from google.oauth2.credentials import Credentials

from hf_reshard.errors import DataError
from hf_reshard.storage.files import Access
from hf_reshard.storage.listing import list_files
from hf_reshard.storage.reading import read
from hf_reshard.storage.s3 import S3Store
from tests.helpers import ids, load, numbered, write
from tests.servers.base import Faults, Response, Server, json_response, ranged
from tests.servers.gcs import serve_gcs
from tests.servers.http import forward, serve_files
from tests.servers.hub import pointed_at, serve_hub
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


@pytest.fixture
def rows(tmp_path):
    """A file's bytes."""
    return write(tmp_path / "a.jsonl", numbered(3000)).read_bytes()


def plain(request, data):
    return ranged(request, len(data), lambda a, b: data[a:b], {"ETag": '"1"'})


def halves(url, **options):
    dataset = load(url, **options)
    return [number for rank in range(2) for number in ids(dataset.split_by_node(rank, 2))]


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_range_that_is_zipped_for_its_journey(rows, is_chunked):
    def app(request):
        answer = plain(request, rows)
        headers = answer.headers | {"Content-Encoding": "gzip"}
        return Response(answer.status, gzip.compress(answer.body), headers, is_chunked)

    with Server(app) as server:
        assert halves(f"{server.url}/a.jsonl") == list(range(3000))


def test_a_range_of_a_file_that_is_stored_zipped(rows):
    def app(request):
        answer = plain(request, gzip.compress(rows, mtime=0))
        return Response(answer.status, answer.body, answer.headers | {"Content-Encoding": "gzip"})

    with Server(app) as server:
        assert halves(f"{server.url}/a.jsonl") == list(range(3000))


def test_cookies_follow_a_redirect_on_their_origin_and_no_other(rows):
    def app(request):
        if request.path == "/a.jsonl":
            return Response(302, b"", {"Location": "/b.jsonl", "Set-Cookie": "visit=1"})
        if request.headers.get("Cookie") != "login=secret; visit=1":
            return Response(401)
        return Response(302, b"", {"Location": other.url.replace("127.0.0.1", "localhost")})

    with Server(app) as server, Server(lambda request: plain(request, rows)) as other:
        assert halves(f"{server.url}/a.jsonl", storage_options={"cookies": {"login": "secret"}}) == list(range(3000))
    assert not any("Cookie" in request.headers for request in other.log)


def test_a_netrc_login_goes_to_the_host_redirected_to(tmp_path, monkeypatch, rows):
    (tmp_path / "netrc").write_text("machine localhost login me password secret\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with serve_files(tmp_path, authorization="Basic bWU6c2VjcmV0") as store:
        there = Response(307, b"", {"Location": store.url.replace("127.0.0.1", "localhost") + "/a.jsonl"})
        with Server(lambda request: there) as front:
            assert halves(f"{front.url}/a.jsonl") == list(range(3000))
    assert not any("Authorization" in request.headers for request in front.log)


def test_a_netrc_that_cannot_be_parsed_matters_only_where_a_login_is_needed(tmp_path, monkeypatch, rows):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password two words\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with serve_files(tmp_path) as public, serve_files(tmp_path, authorization="Basic x") as private:
        assert halves(f"{public.url}/a.jsonl") == list(range(3000))
        with pytest.raises(PermissionError, match="netrc can't be parsed") as caught:
            load(f"{private.url}/a.jsonl")
    assert "words" not in str(caught.value)


def test_early_hints_before_the_answer(tmp_path, rows):
    hints = b"HTTP/1.1 103 Early Hints\r\nLink: </a.css>; rel=preload\r\n\r\n"
    answer = b"HTTP/1.1 206 Partial Content\r\nContent-Range: bytes 5-8/%d\r\nContent-Length: 4\r\n\r\n" % len(rows)
    with serve_files(tmp_path) as server:
        (file,) = list_files([f"{server.url}/a.jsonl"], Access())
        server.reset()
        server.faults = Faults(script=[hints * 2 + answer + rows[5:9]])
        assert read(file, 5, 9) == rows[5:9] and len(server.log) == 1


def test_a_gcs_token_that_is_refused_in_mid_read_is_renewed():
    names = iter(["first", "second", "third", "fourth"])
    refused = json_response({"error": {"code": 401, "message": "Invalid Credentials"}}, 401)
    tokens = Server(lambda request: json_response({"access_token": next(names), "expires_in": 3600}))
    with serve_gcs() as gcs, tokens:
        login = Credentials(None, refresh_token="r", token_uri=tokens.url, client_id="i", client_secret="s")
        (file,) = list_files([gcs.upload("a", b"rows")], Access(gcs.storage_options | {"token": login}))
        gcs.faults = Faults(script=[refused])
        assert read(file, 0, 4) == b"rows" and gcs.log[-1].headers["Authorization"] == "Bearer second"
        gcs.faults = Faults(script=[refused] * 9)
        with pytest.raises(PermissionError, match="Invalid Credentials"):
            read(file, 0, 4)


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_a_mirror_that_redirects_to_the_hub(tmp_path, monkeypatch, name):
    with serve_hub(point_clients=False) as hub:
        hub.add("org/name", {name: write(tmp_path / name, numbered(30)).read_bytes()}, private=True, gated=True)
        monkeypatch.setattr("huggingface_hub.utils._http._HUB_ORIGINS", {("http", "127.0.0.1", hub.server_port)})
        mirror = Server(lambda request: Response(308, b"", {"Location": hub.url + request.target}))
        with mirror, pointed_at(SimpleNamespace(url=mirror.url, token=hub.token)):
            (file,) = list_files([f"hf://datasets/org/name/{name}"], Access())
            parts = [read(file, at, at + 10) for at in range(0, 50, 10)]
    assert b"".join(parts) == (tmp_path / name).read_bytes()[:50]
    assert len([request for request in mirror.log if request.path.endswith(name)]) == 1
    assert len([request for request in hub.log if request.path.endswith(name)]) == (5 if name == "a.jsonl" else 1)
    assert not any("Authorization" in request.headers for request in hub.cdn.log)


def test_a_file_in_git_is_redirected_once():
    def app(request):
        """As the Hub does for such files."""
        if request.path.startswith("/datasets/") and request.path.endswith("a.jsonl"):
            return Response(307, b"", {"Location": f"/api/resolve-cache{request.path}?etag=1"})
        request.target = request.target.removeprefix("/api/resolve-cache")
        return forward(hub.url, request)

    with serve_hub(point_clients=False) as hub, Server(app) as front:
        hub.add("org/name", {"a.jsonl": b"0123456789"}, gated=True)
        with pointed_at(SimpleNamespace(url=front.url, token=hub.token)):
            (file,) = list_files(["hf://datasets/org/name/a.jsonl"], Access())
            front.reset()
            assert b"".join(read(file, at, at + 2) for at in range(0, 10, 2)) == b"0123456789"
    assert [request.status for request in front.log] == [307, *[206] * 5]


def test_an_s3_access_point_is_named_as_s3fs_names_it(s3):
    """Its requests would go to a host of its own, so they are turned to the bucket before they are made."""
    point, bucket = "arn:aws:s3:us-east-1:123456789012:accesspoint/data", s3.root.removeprefix("s3://")
    for name in ("a", "b"):
        s3.upload(f"points/{name}", b"rows")
    asked = set()

    async def call(self, method, Bucket, **parameters):
        asked.add(Bucket)
        return await usual(self, method, Bucket=bucket, **parameters)

    usual = S3Store._call
    with mock.patch.object(S3Store, "_call", call):
        for pattern in ("points/*", "points", "*/[ab]"):
            files = list_files([f"s3://{point}/{pattern}"], Access(s3.storage_options))
            assert [(file.name, read(file, 0, 4)) for file in files] == [("a", b"rows"), ("b", b"rows")]
    assert asked == {point}


@pytest.mark.parametrize("prefix", ["filecache", "simplecache", "blockcache"])
def test_the_caches_of_fsspec(tmp_path, s3, rows, prefix):
    options = {prefix: {"cache_storage": str(tmp_path / "kept")}}
    with serve_files(tmp_path) as server:
        dataset = load(f"{prefix}::{server.url}/a.jsonl", storage_options=options)
        assert ids(dataset) == list(range(3000))
        server.reset()
        assert ids(dataset) == list(range(3000)) and not server.log
    s3.upload("cached/a.jsonl", rows)
    assert load(f"{prefix}::{s3.root}/cached/*.jsonl", storage_options={"s3": s3.storage_options}).count() == 3000
