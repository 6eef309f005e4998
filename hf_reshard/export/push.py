"""`push_to_hub`: every shard is uploaded out of sight, and then committed. A reader sees the old split or the new.

a few files     one commit adds the files, changes the card, and removes the old files
many files      commits add them to a hidden folder -> one points the card at it -> commits remove the old files
"""

from __future__ import annotations

import copy
import glob
import json
import posixpath
import random
import re
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from datasets import Features, config
from huggingface_hub import CommitInfo, CommitOperationAdd, CommitOperationDelete
from huggingface_hub.errors import HfHubHTTPError

from hf_reshard.errors import UnsupportedError
from hf_reshard.export.card import Card, Pushed, matching
from hf_reshard.export.commits import commit_once
from hf_reshard.export.driver import write_jobs
from hf_reshard.export.parts import Epoch, Workers
from hf_reshard.export.repository import CARD, LEGACY_INFOS, PushToken, Repository, Snapshot, Uploads
from hf_reshard.export.task import Job, WrittenShard
from hf_reshard.export.writers import OutputFormat, ParquetWriter, numeral
from hf_reshard.progress import progress
from hf_reshard.seeds import derive
from hf_reshard.sizes import parse_size, whole_number

FILES_PER_COMMIT = 50
FILES_PER_FOLDER = 10_000
_ATTEMPTS = 10  # at the commit that changes the card, while others are committing too
_RACE_WAIT = 0.5  # seconds; it grows, and is random, so that those who raced don't meet again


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
    repository = Repository(how.repo_id, how.revision, config.HF_ENDPOINT, PushToken.of(token)).ensured(how.private)
    card = repository.snapshot(how.config_name).card
    if how.set_default:
        card.set_default(how.config_name)  # so that a refusal comes before the upload
    known = card.features_beside(how.config_name, list(splits))
    for split, rows in splits.items():
        _refuse_shared_folder(card, how, split)
        if known and (new := [name for name in rows.plan.op.features or () if name not in known]):
            raise how.mismatch(f"they lack the columns {new}")
    # Pages cut by content let Xet skip the unchanged parts of a file that was pushed before.
    format = OutputFormat(ParquetWriter, options={"use_content_defined_chunking": True})
    jobs = []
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


class Switchover:
    """Replaces the splits that `shards` names. If someone else commits meanwhile, it starts again from there."""

    def __init__(
        self, repository: Repository, how: Push, shards: dict[str, list[WrittenShard]], features: Features
    ) -> None:
        self._repository, self._how, self._shards, self._features = repository, how, shards, features
        self._needs_pr = bool(how.create_pr)
        self._pull_request: str | None = None
        self._replaced: set[str] = set()  # the old files, as the latest attempt found them

    def run(self) -> CommitInfo:
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                info, old = self._switch(self._repository.snapshot(self._how.config_name))
                break
            except HfHubHTTPError as error:
                if error.response.status_code not in (409, 412) or attempt == _ATTEMPTS:
                    raise
                time.sleep(_RACE_WAIT * attempt * random.SystemRandom().uniform(1, 3))
        return self._in_batches([CommitOperationDelete(path, False) for path in old], "remove old files") or info

    def _switch(self, now: Snapshot) -> tuple[CommitInfo, list[str]]:
        """Commit the files and the card. Returns the old files that are left to remove."""
        how, card = self._how, now.card
        known = card.features_beside(how.config_name, list(self._shards))
        if known and known != self._features:
            differing = [name for name, feature in self._features.items() if known.get(name) != feature]
            raise how.mismatch(f"they differ in {differing}")
        old = self._old_files(now)
        at_once = self._fits_one_commit(now, old)
        files, pushed = self._named(at_once)
        old -= files.keys()
        # Whatever the new pattern matches would be read as part of the split.
        if strays := matching([own.pattern for own in pushed.values()], now.sizes) - old - files.keys():
            raise FileExistsError(f"{min(strays)} in {how.repo_id} would join the split; move it, or pass data_dir=")
        if not at_once and self._in_batches([files[p] for p in files if p not in now.sizes], "add files"):
            # That took a while, in which the card may have changed.
            now = self._repository.snapshot(how.config_name)
            card = now.card
        sizes = {path: size for path, size in now.sizes.items() if path not in old}
        sizes |= {path: addition.upload_info.size for path, addition in files.items()}
        if how.set_default:
            card.set_default(how.config_name)
        info = card.update(how.config_name, pushed, self._features, sizes)
        operations: list[Any] = [CommitOperationAdd(CARD, str(card).encode())]
        if now.legacy_infos and how.config_name in (infos := json.loads(now.legacy_infos)):
            infos[how.config_name] = asdict(replace(info, features=None)) | {"features": self._features.to_dict()}
            operations.append(CommitOperationAdd(LEGACY_INFOS, json.dumps(infos, indent=4).encode()))
        if at_once:
            operations += [*files.values(), *(CommitOperationDelete(path, False) for path in sorted(old))]
        return self._commit(operations, None, now.commit), [] if at_once else sorted(old)

    def _fits_one_commit(self, now: Snapshot, old: set[str]) -> bool:
        count = sum(map(len, self._shards.values()))
        folder = posixpath.dirname(self._how.path("file"))
        beside = sum(posixpath.dirname(path) == folder for path in now.sizes.keys() - old)
        return max(count, len(old)) <= FILES_PER_COMMIT and count + beside <= FILES_PER_FOLDER

    def _named(self, at_once: bool) -> tuple[dict[str, CommitOperationAdd], dict[str, Pushed]]:
        """Files that need several commits go in a folder that starts with "__". Loaders enter such a folder only
        when a card names it, so the split changes at the commit that changes the card."""
        files, pushed = {}, {}
        for split, shards in self._shards.items():
            count = len(shards)
            digest = derive([shard.kept[0].upload_info.sha256.hex() for shard in shards])
            nested = count > FILES_PER_FOLDER
            folder = "" if at_once else f"__{split}-{digest:016x}/"
            for number, shard in enumerate(shards):
                inner = f"{number // FILES_PER_FOLDER:03}/" if nested else ""
                addition = copy.copy(shard.kept[0])
                name = f"{folder}{inner}{split}-{numeral(number, count)}-of-{count:05}.parquet"
                addition.path_in_repo = self._how.path(name)
                files[addition.path_in_repo] = addition
            pattern = posixpath.normpath(f"{glob.escape(self._how.folder)}/{folder}{'*/' if nested else ''}{split}-*")
            pushed[split] = Pushed(pattern, sum(s.rows for s in shards), sum(s.arrow_bytes for s in shards))
        return files, pushed

    def _old_files(self, now: Snapshot) -> set[str]:
        """What earlier pushes wrote for these splits: in this folder, or where the card says if nothing shares it."""
        how, card = self._how, now.card
        others = [
            pattern
            for name in card.configs
            for split, patterns in card.patterns(name).items()
            if name != how.config_name or split not in self._shards
            for pattern in patterns
        ]
        shared, old = matching(others, now.sizes), set[str]()
        here = re.escape(how.path("x").removesuffix("x"))  # the folder with its slash, or nothing at the top
        for split in self._shards:
            name = rf"{re.escape(split)}-\d+-of-\d+[^/]*\.parquet"
            hidden = rf"__{re.escape(split)}-[0-9a-f]{{16}}/(\d+/)?"  # as `_named` makes it
            old |= {path for path in now.sizes if re.fullmatch(here + name, path)}
            own = {path for path in now.sizes if re.fullmatch(here + hidden + name, path)}
            listed = matching(card.patterns(how.config_name).get(split, []), now.sizes)
            old |= (own | {path for path in listed if re.fullmatch(name, posixpath.basename(path))}) - shared
        # An earlier try whose answer was lost may have taken the old patterns off the card.
        in_use = shared | matching([p for own in card.patterns(how.config_name).values() for p in own], now.sizes)
        self._replaced = old | (self._replaced & (now.sizes.keys() - in_use))
        return set(self._replaced)

    def _in_batches(self, operations: list[Any], doing: str) -> CommitInfo | None:
        info, starts = None, range(0, len(operations), FILES_PER_COMMIT)
        with progress("Committing", len(operations), " files") as bar:
            for number, start in enumerate(starts, 1):
                batch = operations[start : start + FILES_PER_COMMIT]
                info = self._commit(batch, f"{doing}, {number} of {len(starts)}", None)
                bar.update(len(batch))
        return info

    def _commit(self, operations: list[Any], step: str | None, parent: str | None) -> CommitInfo:
        message = (self._how.commit_message or "Upload dataset") + (f" ({step})" if step else "")
        options = {"commit_description": self._how.commit_description, "parent_commit": parent}
        info = commit_once(self._repository, operations, message, create_pr=self._needs_pr, **options)
        if self._needs_pr and info.pr_revision:  # later commits join the same pull request
            self._repository = replace(self._repository, revision=info.pr_revision)
            self._needs_pr, self._pull_request = False, info.pr_url
        if self._pull_request and not info.pr_url:
            info.pr_url, info.pr_revision = self._pull_request, self._repository.revision
            info.pr_num = int(self._pull_request.rpartition("/")[2])
        return info
