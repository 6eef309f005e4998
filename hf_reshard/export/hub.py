"""`push_to_hub`: upload every shard out of sight, and then have `switchover` commit them."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from datasets import config
from huggingface_hub import CommitInfo

from hf_reshard.errors import UnsupportedError
from hf_reshard.export.card import Card
from hf_reshard.export.driver import write_jobs
from hf_reshard.export.parts import Epoch
from hf_reshard.export.repository import Login, Repository, Uploads
from hf_reshard.export.switchover import Switchover
from hf_reshard.export.task import Job
from hf_reshard.export.workers import Workers
from hf_reshard.export.writers import Format, ParquetWriter
from hf_reshard.sizes import parse_size, whole_number


@dataclass(frozen=True)
class Push:
    """The stock arguments that say where and how."""

    repo_id: str
    config_name: str = "default"
    set_default: bool | None = None
    data_dir: str | None = None
    commit_message: str | None = None
    commit_description: str | None = None
    private: bool | None = None
    revision: str | None = None
    create_pr: bool | None = False
    max_shard_size: int | str | None = None
    embed_external_files: bool = True

    @property
    def folder(self) -> str:
        return posixpath.normpath(self.data_dir or ("data" if self.config_name == "default" else self.config_name))

    def path(self, name: str) -> str:
        return posixpath.normpath(f"{self.folder}/{name}")

    def check(self, splits: list[str], counts: Mapping[str, int]) -> None:
        if self.repo_id.startswith("buckets/"):
            raise UnsupportedError(f'a bucket has no commits to push in; use export("hf://{self.repo_id}")')
        if self.config_name == "data" or not self.config_name or re.search(r"[<>:/\\|?*\x00-\x1f]", self.config_name):
            raise ValueError(f"config_name={self.config_name!r} can't be used: not 'data', and none of <>:/\\|?*")
        if self.folder.startswith("/") or ".." in self.folder.split("/"):
            raise ValueError(f"data_dir={self.folder!r} must be a folder inside the repository")
        if not splits:
            raise ValueError("there are no splits to push")
        for split in splits:
            if not re.fullmatch(r"\w+(\.\w+)*", split) or split == "all":
                raise ValueError(f"split={split!r} can't be used: give letters, digits and underscores, and not 'all'")
        if counts and self.max_shard_size is not None:
            raise ValueError("pass max_shard_size or num_shards, not both")
        for split, count in counts.items():
            whole_number(count, "num_shards", 1)
            if split not in splits:
                raise ValueError(f"num_shards names {split!r}, which is not among the splits {splits}")

    def mismatch(self, detail: str) -> ValueError:
        """The error for features that the config's other splits don't have."""
        return ValueError(
            f"the features don't match those of the other splits of config {self.config_name!r} in {self.repo_id}: "
            f"{detail}; push all splits together as a dataset dict, cast() this one, or choose another config_name"
        )


def push(splits: Mapping[str, Epoch], how: Push, counts: Mapping[str, int], token: Any, workers: Workers) -> CommitInfo:
    """`counts` gives the number of files for those splits that must have one."""
    how.check(list(splits), counts)
    size = parse_size(config.MAX_SHARD_SIZE if how.max_shard_size is None else how.max_shard_size, "max_shard_size")
    repository = Repository(how.repo_id, how.revision, config.HF_ENDPOINT, Login.of(token)).ensured(how.private)
    card = repository.snapshot(how.config_name).card
    if how.set_default:
        card.set_default(how.config_name)  # so that a refusal comes before the upload
    known = card.features_beside(how.config_name, list(splits))
    for split, rows in splits.items():
        _refuse_shared_folder(card, how, split)
        if known and (new := [name for name in rows.plan.op.features or () if name not in known]):
            raise how.mismatch(f"they lack the columns {new}")
    # Pages cut by content let Xet skip the unchanged parts of a file that was pushed before.
    format, jobs = Format(ParquetWriter, options={"use_content_defined_chunking": True}), []
    for split, rows in splits.items():
        cut = rows.by_rows(counts[split], workers) if split in counts else rows.by_bytes(size, workers)
        store = Uploads(repository, how.path(f"{split}-new.parquet"), bool(how.create_pr))
        jobs.append(Job(rows, cut, format, store, None if split in counts else size, how.embed_external_files))
    shards, columns = write_jobs(jobs, workers, known)
    return Switchover(repository, how, dict(zip(splits, shards, strict=True)), columns.features).run()


def _refuse_shared_folder(card: Card, how: Push, split: str) -> None:
    pattern = how.path(f"{split}-*")
    users = [name for name in card.configs if any(pattern in own for own in card.patterns(name).values())]
    if users and how.config_name not in users:
        raise FileExistsError(f"{pattern} in {how.repo_id} belongs to config {users[0]!r}; pass another data_dir=")
