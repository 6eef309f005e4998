"""A push through what goes wrong at the Hub."""

import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from huggingface_hub.errors import HfHubHTTPError

import hf_reshard
from hf_reshard.export import commits, push
from tests.helpers import numbered
from tests.servers.base import Response, json_response
from tests.servers.hub import serve_hub


@pytest.fixture
def hub():
    with serve_hub() as server:
        yield server


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    noted = []
    for module in (commits, push):
        monkeypatch.setattr(module, "time", SimpleNamespace(sleep=noted.append))
    return noted


@contextmanager
def answering_commits(hub, *answers):
    """The next commits get these answers, where each is given `apply`, which makes the commit; later ones are usual."""
    route, answers = hub.app, list(answers)
    hub.app = lambda r: answers.pop(0)(lambda: route(r)) if answers and "/commit/" in r.path else route(r)
    yield
    assert not answers


def usual(apply):
    return apply()


def pushed(hub, revision="main"):
    rows = list(hf_reshard.load_dataset("me/x", split="train", streaming=True, revision=revision))
    return rows, sum(path.endswith(".parquet") for path in hub.files("me/x", revision))


LOST = {
    "dropped before": lambda apply: None,
    "dropped after": lambda apply: apply() and None,
    "504 before": lambda apply: Response(504),
    "504 after": lambda apply: apply() and Response(504),
}


@pytest.mark.parametrize("how", LOST)
@pytest.mark.parametrize("create_pr", [False, True])
@pytest.mark.parametrize(("files_per_commit", "step"), [(50, 0), (2, 0), (2, 2), (2, 3)])
@pytest.mark.release
def test_a_commit_whose_answer_is_lost_is_made_once(hub, corpus, monkeypatch, how, create_pr, files_per_commit, step):
    """With two files a commit, steps 0 and 1 add files, 2 changes the card, and 3 and 4 remove the old ones."""
    corpus.take(4).push_to_hub("me/x", num_shards=4, data_dir="old")
    monkeypatch.setattr(push, "FILES_PER_COMMIT", files_per_commit)
    repo = hub.repos["me/x"]
    before = len(repo.commits)
    with answering_commits(hub, *[usual] * step, LOST[how]):
        info = corpus.take(9).push_to_hub("me/x", num_shards=3, create_pr=create_pr)
    assert pushed(hub, info.pr_revision or "main") == (numbered(9), 3)
    assert len(repo.pull_requests) == create_pr and info.oid == repo.sha(info.pr_revision or "main")
    assert len(repo.commits) - before == (1 if files_per_commit == 50 else 5)


def test_old_shards_go_although_another_commit_followed_the_lost_one(hub, corpus, monkeypatch):
    def then_edited(apply):
        apply()
        hub.add("me/x", {"README.md": hub.files("me/x")["README.md"] + b"More words.\n"})
        return Response(504)

    corpus.take(4).push_to_hub("me/x", num_shards=4, data_dir="old")
    monkeypatch.setattr(push, "FILES_PER_COMMIT", 2)
    with answering_commits(hub, usual, usual, then_edited):
        corpus.take(9).push_to_hub("me/x", num_shards=3)
    assert pushed(hub) == (numbered(9), 3) and b"More words." in hub.files("me/x")["README.md"]


def test_conflicts_are_tried_again_after_a_pause(hub, corpus, waits):
    with answering_commits(hub, lambda apply: Response(409), lambda apply: Response(412)):
        corpus.take(3).push_to_hub("me/x")
    assert pushed(hub) == (numbered(3), 1) and len(waits) == 2 and min(waits) >= 0.5


def quota(when):
    said = (
        f"You have exceeded the rate limit for repository commits (128 per hour). You can retry this action in {when}."
    )
    return lambda apply: json_response({"error": said}, 429)


def test_the_commit_quota_is_named_and_waited_for_if_that_is_short(hub, corpus, waits):
    with answering_commits(hub, quota("about 1 hour")), pytest.raises(HfHubHTTPError, match="128 per hour") as caught:
        corpus.take(3).push_to_hub("me/x")
    assert "quota of commits" in str(caught.value) and "network" not in str(caught.value)
    with answering_commits(hub, quota("1 minute")), pytest.warns(hf_reshard.ReshardWarning, match="quota of commits"):
        corpus.take(3).push_to_hub("me/x")
    assert pushed(hub) == (numbered(3), 1) and waits == [61]


def test_a_token_that_is_renewed_during_a_push_is_used(hub, corpus, monkeypatch):
    def renew(row):
        if row["id"] == 2000:
            hub.repos["me/x"].tokens = (f"hf_{time.monotonic_ns()}",)
            monkeypatch.setenv("HF_TOKEN", hub.repos["me/x"].tokens[0])
        return True

    corpus.filter(renew).push_to_hub("me/x", max_shard_size="20kB")
    assert pushed(hub)[0] == numbered(3000) and hub.repos["me/x"].tokens != (hub.token,)
