import logging

import pytest

from hf_reshard.storage import hub as hub_module
from hf_reshard.storage.files import Access
from hf_reshard.storage.listing import list_files
from hf_reshard.storage.reading import read
from tests.servers.http import serve_files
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


@pytest.mark.parametrize(("life", "cdn_requests"), [(0, 9), (60, 7)])
def test_a_redirect_is_reused_until_it_is_refused(hub, monkeypatch, life, cdn_requests):
    monkeypatch.setattr(hub_module, "_SHORTEST_LIFE", life)
    hub.add("org/name", {"a.parquet": b"rows"})
    file = only("org/name/a.parquet")
    hub.reset()
    assert [read(file, at, at + 1) for at in range(3)] == [b"r", b"o", b"w"]
    assert len(hub.log) == 1
    for _ in range(3):
        hub.expire_links()
        assert read(file, 3, 4) == b"s"
    assert (len(hub.log), len(hub.cdn.log)) == (4, cdn_requests)
