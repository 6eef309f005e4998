import base64
import logging
import os
import random
import ssl
import subprocess
import sys
from contextlib import nullcontext

import pytest
import trustme

from hf_reshard.errors import DataError, ReshardWarning
from hf_reshard.storage.files import Access
from hf_reshard.storage.listing import list_files
from hf_reshard.storage.meter import traffic
from hf_reshard.storage.reading import blocks, read
from tests.servers.http import Faults, serve_files, serve_proxy

DATA = random.Random(0).randbytes(200_000)


@pytest.fixture
def root(tmp_path):
    (tmp_path / "a").write_bytes(DATA)
    return tmp_path


@pytest.mark.parametrize("flaw", ["ignore_range", "no_length"])
def test_a_server_without_ranges_costs_one_download_and_one_warning(root, flaw):
    before = traffic().bytes
    with serve_files(root, **{flaw: True}) as server, pytest.warns(ReshardWarning, match="ignores Range") as caught:
        (file,) = list_files([f"{server.url}/a"], Access())
        assert b"".join(blocks(file, 7, file.size, 1_000)) == DATA[7:]
    assert len(caught) == 1 and len(server.log) <= 3
    assert traffic().bytes - before == len(DATA)


@pytest.mark.filterwarnings("ignore::hf_reshard.errors.ReshardWarning")
@pytest.mark.parametrize("flaw", ["ignore_range", "no_length"])
def test_a_whole_download_that_breaks_off_is_repeated(root, flaw):
    with serve_files(root, faults=Faults(script=["short"] * 4), **{flaw: True}) as server:
        (file,) = list_files([f"{server.url}/a"], Access())
        assert read(file, 150_000, 10**6) == DATA[150_000:]


@pytest.mark.filterwarnings("ignore::hf_reshard.errors.ReshardWarning")
def test_a_change_is_seen_without_ranges(root):
    with serve_files(root, ignore_range=True) as server:
        (file,) = list_files([f"{server.url}/a"], Access())
        (root / "a").write_bytes(DATA[:-1])
        with pytest.raises(DataError, match="changed"):
            read(file, 5, 9)


def test_a_silent_server_times_out_and_is_asked_again(root):
    with serve_files(root, faults=Faults(script=["timeout"], stall=60)) as server:
        assert list_files([f"{server.url}/a"], Access({"timeout": 0.3}))[0].size == len(DATA)


def test_credentials_are_sent_but_never_shown(root, caplog):
    caplog.set_level(logging.DEBUG)
    header = "Basic " + base64.b64encode(b"me:secret").decode()
    with serve_files(root, authorization=header) as server:
        url = f"{server.url}/a?sig=secret"
        for pattern, options in [
            (url, {"headers": {"Authorization": header}}),
            (url, {"https": {"client_kwargs": {"auth": ("me", "secret")}}, "s3": {"auth": ("other", "place")}}),
            (url.replace("://", "://me:secret@"), {}),
        ]:
            assert read(list_files([pattern], Access(options))[0], 0, 5) == DATA[:5]
        with pytest.raises(PermissionError, match="HTTP 401.*storage_options") as caught:
            list_files([url.replace("://", "://you:secret@")], Access())
    assert server.url in caplog.text and "secret" not in caplog.text + str(caught.value)


def test_a_server_that_is_not_there_fails_soon(root):
    with serve_files(root) as server:
        url = f"{server.url}/a"
    with pytest.raises(ConnectionError, match="after 5 attempts .can't connect"):
        list_files([url], Access())


def test_a_glob_is_refused(root):
    with serve_files(root) as server, pytest.raises(FileNotFoundError, match="each file's URL"):
        list_files([f"{server.url}/*.jsonl"], Access())


def test_a_login_in_netrc_goes_to_its_host_unless_another_is_given(root, monkeypatch):
    (root / "netrc").write_text("machine 127.0.0.1 login me password secret\n")
    monkeypatch.setenv("NETRC", str(root / "netrc"))
    with serve_files(root, authorization="Basic " + base64.b64encode(b"me:secret").decode()) as server:
        assert read(list_files([f"{server.url}/a"], Access())[0], 0, 5) == DATA[:5]
        for options in ({"auth": ("you", "other")}, {"client_kwargs": {"trust_env": False}}):
            with pytest.raises(PermissionError):
                list_files([f"{server.url}/a"], Access(options))


def test_a_proxy_is_used_with_its_login(root):
    with serve_files(root) as server, serve_proxy(server.url) as proxy:
        options = {"http": {"proxy": proxy.url, "proxy_auth": ("me", "secret")}}
        assert read(list_files([f"{server.url}/a"], Access(options))[0], 0, 5) == DATA[:5]
    login = "Basic " + base64.b64encode(b"me:secret").decode()
    assert [request.headers["Proxy-Authorization"] for request in proxy.log] == [login] * len(server.log) != []


def test_tls_with_a_ca_of_ones_own(root):
    authority, serving, trusting = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").configure_cert(serving)
    authority.configure_trust(trusting)
    authority.cert_pem.write_to_path(root / "ca.pem")
    (root / "large").write_bytes(DATA * 20)
    with serve_files(root, tls=serving) as server:
        url = f"{server.url}/large"
        with pytest.raises(ConnectionError, match="certificate isn't trusted.*SSL_CERT_FILE"):
            list_files([url], Access())
        for options in ({"ssl": trusting}, {"ssl": False}):
            assert read(list_files([url], Access(options))[0], 0, 10**7) == DATA * 20
        script = (
            "import sys; from hf_reshard.storage import files, listing;"
            "print(listing.list_files(sys.argv[1:], files.Access())[0].size)"
        )
        variables = os.environ | {"SSL_CERT_FILE": str(root / "ca.pem")}
        assert int(subprocess.check_output([sys.executable, "-c", script, url], env=variables)) == 20 * len(DATA)


OLD, OLDER = "Wed, 21 Oct 2015 07:28:00 GMT", "Tue, 20 Oct 2015 07:28:00 GMT"


@pytest.mark.parametrize(
    ("listed", "later", "is_same"),
    [
        ({"ETag": '"a"'}, {"ETag": 'W/"a-gzip"'}, True),
        ({"ETag": '"a"'}, {"ETag": "a"}, True),
        ({"ETag": '"a"', "Last-Modified": OLDER}, {"ETag": '"a"', "Last-Modified": OLD}, True),
        ({"ETag": '"a"', "Last-Modified": OLD}, {"ETag": '"another mirror"', "Last-Modified": OLD}, True),
        ({"ETag": '"a"', "Last-Modified": OLD}, {"Last-Modified": OLD}, True),
        ({"Last-Modified": OLD}, {"ETag": '"a"', "Last-Modified": "Wednesday, 21-Oct-15 07:28:00 GMT"}, True),
        ({"Last-Modified": OLDER, "Date": OLDER}, {"Last-Modified": OLD, "Date": OLD}, True),
        ({"ETag": '"a"'}, {"ETag": '"b"'}, False),
        ({"Last-Modified": OLDER}, {"Last-Modified": OLD}, False),
        ({"Last-Modified": OLDER}, {"Last-Modified": OLD, "Date": OLD}, False),
        ({"Last-Modified": OLDER, "Date": OLDER}, {"Last-Modified": OLD}, False),
        ({"ETag": '"a"', "Last-Modified": OLDER}, {"ETag": '"b"', "Last-Modified": OLD}, False),
        ({"ETag": '"a"', "Last-Modified": OLD, "Date": OLD}, {"ETag": '"b"', "Last-Modified": OLD}, False),
    ],
)
def test_either_validator_may_vouch_for_a_file(root, listed, later, is_same):
    with serve_files(root, validators=iter([listed, later]).__next__) as server:
        (file,) = list_files([f"{server.url}/a"], Access())
        with nullcontext() if is_same else pytest.raises(DataError, match="changed"):
            assert read(file, 0, 5) == DATA[:5]
