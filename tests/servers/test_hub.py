"""The stand-in Hub is only worth testing against if the real clients accept it."""

import datasets
import pytest
from huggingface_hub import CommitOperationAdd, CommitOperationCopy, CommitOperationDelete, HfApi
from huggingface_hub.errors import HfHubHTTPError

from tests.servers.hub import serve_hub


def test_stock_datasets_pushes_and_loads():
    before, rows = datasets.config.HF_ENDPOINT, [{"n": n} for n in range(9)]
    with serve_hub(page_size=2) as hub:
        datasets.Dataset.from_list(rows).push_to_hub("org/name", num_shards=3)
        datasets.Dataset.from_list(rows[:2]).push_to_hub("org/name", split="test")
        assert list(datasets.load_dataset("org/name", split="train", streaming=True)) == rows
        assert datasets.load_dataset("org/name")["test"].to_list() == rows[:2]
        hub.add("org/raw", {"train.jsonl": b'{"n": 1}\n'})
        assert datasets.load_dataset("org/raw", split="train").to_list() == [{"n": 1}]
    assert before == datasets.config.HF_ENDPOINT


def test_commits_copy_delete_branch_and_check_their_parent():
    with serve_hub() as hub:
        api, repo = HfApi(), {"repo_id": "org/name", "repo_type": "dataset"}
        first = hub.add("org/name", {"a.parquet": b"known", "old.txt": b"old"})
        operations = [
            CommitOperationCopy("a.parquet", "b.parquet"),
            CommitOperationDelete("old.txt"),
            CommitOperationAdd("c.parquet", b"known"),
        ]
        api.create_branch(branch="kept", **repo)
        api.create_commit(operations=operations, commit_message="m", parent_commit=first, **repo)
        assert hub.files("org/name") == dict.fromkeys(["a.parquet", "b.parquet", "c.parquet"], b"known")
        assert "old.txt" in hub.files("org/name", "kept") and not hub.cdn.log
        with pytest.raises(HfHubHTTPError, match="412"):
            api.upload_file(path_or_fileobj=b"new", path_in_repo="new.txt", parent_commit=first, **repo)
        commit = api.upload_file(path_or_fileobj=b"new", path_in_repo="new.txt", create_pr=True, **repo)
        assert "new.txt" in hub.files("org/name", commit.pr_revision) and "new.txt" not in hub.files("org/name")
