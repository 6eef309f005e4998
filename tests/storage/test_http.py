import base64
import logging
import random

import pytest

from hf_reshard.errors import DataError, ReshardWarning
from hf_reshard.storage.files import Access
from hf_reshard.storage.listing import list_files
from hf_reshard.storage.reading import blocks, read, traffic
from tests.servers.http import Faults, serve_files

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
