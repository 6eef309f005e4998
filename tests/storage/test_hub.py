import logging

import huggingface_hub
import pytest
from huggingface_hub.utils._http import default_client_factory

from hf_reshard.errors import DataError
from hf_reshard.storage._compat import httpx
from hf_reshard.storage.files import Access
from hf_reshard.storage.listing import list_files
from hf_reshard.storage.reading import read
from hf_reshard.storage.threads import ahead
from tests.servers.http import Faults, serve_files, serve_proxy
from tests.servers.hub import serve_hub


@pytest.fixture
def hub():
    with serve_hub() as hub:
        yield hub


def only(pattern, **access):
    (file,) = list_files([f"hf://datasets/{pattern}"], Access(**access))
    return file


def test_the_commit_is_pinned(hub):
    commit = hub.add("org/name", {"a.jsonl": b"old"})
    file = only("org/name/*.jsonl")
    hub.add("org/name", {"a.jsonl": b"new"})
    assert file.url == f"hf://datasets/org/name@{commit}/a.jsonl"
    assert read(file, 0, 3) == b"old"


@pytest.mark.parametrize(("branch", "spelled"), [("dev", "dev"), ("refs/pr/1", "refs/pr/1"), ("a/b", "a%2Fb")])
def test_revisions(hub, branch, spelled):
    hub.add("org/name", {"a.jsonl": b"row"}, branch=branch)
    assert read(only(f"org/name@{spelled}/a.jsonl"), 0, 3) == b"row"
    with pytest.raises(FileNotFoundError, match="no branch, tag or commit 'nope'"):
        only("org/name@nope/a.jsonl")


def test_private_and_gated_repositories_say_what_to_do(hub):
    hub.add("org/private", {"a": b"row"}, private=True, tokens=["hf_mine"])
    hub.add("org/gated", {"a": b"row"}, gated=True)
    assert read(only("org/private/a", token="hf_mine"), 0, 3) == read(only("org/gated/a"), 0, 3) == b"row"
    assert only("org/private/a", storage_options={"hf": {"token": "hf_mine"}}).size == 3
    with pytest.raises(FileNotFoundError, match="private.*hf auth login"):
        only("org/private/a")
    with pytest.raises(PermissionError, match="org/gated is gated: ask for access at"):
        read(only("org/gated/a", token=False), 0, 3)


def test_the_token_goes_to_the_hub_only_and_links_are_not_logged(hub, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    hub.add("org/name", {"a.parquet": b"rows"}, private=True)
    (tmp_path / "a").write_bytes(b"rows")
    with serve_files(tmp_path) as other:
        urls = ["hf://datasets/org/name", f"{hub.url}/datasets/org/name/resolve/main/a.parquet", f"{other.url}/a"]
        assert [read(file, 1, 3) for file in list_files(urls, Access(token=hub.token)) * 2] == [b"ow"] * 6
    assert not any("Authorization" in request.headers for request in hub.cdn.log + other.log)
    assert "signed-" not in caplog.text and hub.token not in caplog.text


@pytest.mark.parametrize("form", ["hf://datasets/org/name/a.parquet", "{hub}/datasets/org/name/resolve/main/a.parquet"])
def test_a_file_is_resolved_once_and_without_a_range_until_its_link_expires(hub, form):
    hub.add("org/name", {"a.parquet": bytes(range(100))})
    (file,) = list_files([form.format(hub=hub.url)], Access())

    def resolved():
        assert list(ahead(lambda at: read(file, at, at + 1)[0], range(100), 16)) == list(range(100))
        return [request.headers["Range"] for request in hub.resolver_requests if request.path.endswith(".parquet")]

    assert resolved() == [None]
    hub.expire_links()
    assert resolved() == [None, None]


def test_a_link_that_is_refused_when_new_is_an_error(hub):
    hub.add("org/name", {"a.parquet": b"rows"})
    file = only("org/name/a.parquet")
    hub.cdn.faults = Faults(1.0, ("403",))
    with pytest.raises(PermissionError, match="a.parquet.*HTTP 403"):
        read(file, 0, 1)
    hub.cdn.faults = None
    assert read(file, 0, 1) == b"r"


def test_a_web_address_may_hold_a_glob_and_follows_its_branch(hub):
    hub.add("org/name", {"data/a b.parquet": b"old", "data/c.parquet": b"two", "data/d.csv": b"no"})
    web = f"{hub.url}/datasets/org/name/resolve/main/data"
    assert [read(file, 0, 9) for file in list_files([f"{web}/*.parquet"], Access())] == [b"old", b"two"]
    for content in (b"old", b"new"):
        hub.add("org/name", {"data/a b.parquet": content})
        (file,) = list_files([f"{web}/a%20b.parquet?download=true"], Access())
        assert (file.name, read(file, 0, 9)) == ("a%20b.parquet", content)


@pytest.mark.parametrize("tells_xet_hash", [True, False])
def test_a_file_overwritten_in_a_bucket_is_never_mixed_with_its_successor(hub, tells_xet_hash):
    hub.tells_xet_hash = tells_xet_hash
    hub.put("org/b", {"data/a": b"old a", "data/b": b"old b", "data2/c": b"other"})
    begun, untouched = list_files(["hf://buckets/org/b/data"], Access())
    assert read(begun, 0, 1) == b"o"
    hub.put("org/b", {"data/a": b"new a", "data/b": b"new b", "data/c": b"added"})
    assert read(begun, 1, 5) == b"ld a"
    hub.expire_links()
    for file in (begun, untouched):
        with pytest.raises(DataError, match=f"{file.name} changed"):
            read(file, 1, 5)
    again = list_files(["hf://buckets/org/b/data/*"], Access())
    assert [read(file, 0, 5) for file in again] == [b"new a", b"new b", b"added"]
    with pytest.raises(FileNotFoundError, match="no such bucket"):
        list_files(["hf://buckets/org/mistyped/a"], Access())


def test_the_users_client_factory_makes_every_client(hub):
    def factory():
        return httpx.Client(headers={"X-Mine": "yes"})

    hub.add("org/name", {"a.parquet": b"rows"})
    huggingface_hub.set_client_factory(factory)
    try:
        urls = ["hf://datasets/org/name/*", f"{hub.url}/datasets/org/name/resolve/main/a.parquet"]
        assert [read(file, 0, 4) for file in list_files(urls, Access())] == [b"rows"] * 2
    finally:
        huggingface_hub.set_client_factory(default_client_factory)
    assert hub.cdn.log and all(request.headers["X-Mine"] for request in hub.log + hub.cdn.log)


def test_a_proxy_in_the_storage_options_is_used(hub):
    hub.add("org/name", {"a.jsonl": b"rows"})
    with serve_proxy(hub.url) as proxy:
        assert read(only("org/name/a.jsonl", storage_options={"proxy": proxy.url}), 0, 4) == b"rows"
    assert len(proxy.log) == len(hub.log) > 0
