"""A dataset repository on the Hub, through `huggingface_hub`'s public calls alone, so that Xet works."""

from __future__ import annotations

import glob
import re
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from datasets import DownloadConfig
from datasets.data_files import EmptyDatasetError, get_data_patterns
from huggingface_hub import CommitOperationAdd, HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError, RepositoryNotFoundError
from huggingface_hub.hf_api import RepoFile

from hf_reshard.errors import warn
from hf_reshard.export.card import Card, matching
from hf_reshard.export.task import ShardStore
from hf_reshard.formats.table import SUFFIXES
from hf_reshard.storage._compat import httpx
from hf_reshard.storage.retry import PATIENCE_VARIABLE, Transient, asked_wait, failure, patience, retrying

CARD, LEGACY_INFOS = "README.md", "dataset_infos.json"

_QUOTA = re.compile(r"rate limit for repository commits|quotas? for action: commit")
_WAIT = re.compile(r"retry this action in (?:about )?(\d+) (second|minute|hour)")
_SECONDS = {"second": 1, "minute": 60, "hour": 3600}


class Snapshot(NamedTuple):
    """A repository at one commit."""

    commit: str
    sizes: dict[str, int]
    card: Card
    legacy_infos: str | None


@dataclass(frozen=True, repr=False)
class PushToken:
    """The token to push with. A stored login is looked up for each call, since its token may last only an hour."""

    fixed: str | bool | None
    renewed_on: str | None  # the machine that has that login; an executor's workers may have none, or another

    @staticmethod
    def of(token: str | bool | None) -> PushToken:
        return PushToken(get_token(), socket.gethostname()) if token in (None, True) else PushToken(token, None)

    @property
    def token(self) -> str | bool | None:
        return (get_token() or self.fixed) if self.renewed_on == socket.gethostname() else self.fixed


@dataclass(frozen=True)
class Repository:
    """The calls to the Hub that a push makes. It is small, and travels to the workers."""

    id: str
    revision: str | None
    endpoint: str
    login: PushToken = field(repr=False)
    patient: bool = True  # whether an outage is waited out; not until the Hub has answered once

    @property
    def api(self) -> HfApi:
        return HfApi(endpoint=self.endpoint, token=self.login.token, library_name="hf_reshard")

    def call(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """A method of `HfApi` that is safe to repeat, through rate limits and passing faults. Pages become a list."""

        def attempt() -> Any:
            try:
                result = method(self.api, self.id, *args, repo_type="dataset", **kwargs)
                return list(result) if isinstance(result, Iterator) else result
            except Exception as error:
                if fault := passing(error, self.id):
                    raise fault from error
                raise

        return retrying(self.id, attempt, self.patient)

    def ensured(self, private: bool | None) -> Repository:
        """Make the repository and the branch if need be. The result has its full name."""
        try:
            name = replace(self, patient=False).call(HfApi.repo_info).id
        except RepositoryNotFoundError:
            name = self.call(HfApi.create_repo, private=private, exist_ok=True).repo_id
        own = replace(self, id=name)
        is_branch = self.revision and not self.revision.startswith("refs/pr/")
        if is_branch and self.revision not in [branch.name for branch in own.call(HfApi.list_repo_refs).branches]:
            own.call(HfApi.create_branch, branch=self.revision, exist_ok=True)
        return own

    def head(self) -> str:
        return self.call(HfApi.repo_info, revision=self.revision).sha

    def snapshot(self, config: str) -> Snapshot:
        commit = self.head()
        tree = self.call(HfApi.list_repo_tree, revision=commit, recursive=True)
        sizes = {entry.path: entry.size for entry in tree if isinstance(entry, RepoFile)}

        def text(name: str) -> str | None:
            if name not in sizes:
                return None
            with tempfile.TemporaryDirectory() as cache:
                path = self.call(HfApi.hf_hub_download, name, revision=commit, cache_dir=cache)
                return Path(path).read_bytes().decode()

        card = Card(text(CARD), self.id)
        if not card.configs and (splits := self._named_splits(commit, "", sizes)):
            card.pin(splits)
        elif (folder := card.folder(config)) is not None:
            card.spell_out(config, self._named_splits(commit, folder, sizes))
        return Snapshot(commit, sizes, card, text(LEGACY_INFOS))

    def _named_splits(self, commit: str, folder: str, sizes: dict[str, int]) -> dict[str, list[str]]:
        """The splits that `datasets` finds by file names, as patterns that will match no file pushed later."""
        prefix = f"{folder.strip('/')}/" if folder else ""
        visible = {
            path: size
            for path, size in sizes.items()
            if path.startswith(prefix) and not any(part.startswith((".", "__")) for part in path.split("/"))
        }
        data = {p: size for p, size in visible.items() if p != LEGACY_INFOS and SUFFIXES.keys() & Path(p).suffixes}
        if not data:
            return {}
        options = {"hf": {"endpoint": self.endpoint, "token": self.login.token}}
        try:
            found = get_data_patterns(
                f"hf://datasets/{self.id}@{commit}/{prefix}".rstrip("/"),
                DownloadConfig(token=self.login.token, storage_options=options),
            )
        except EmptyDatasetError:
            return {}
        splits = {}
        for split, patterns in found.items():
            paths = matching([prefix + pattern for pattern in patterns], data)
            usual = [f"{prefix}data/{split}-*"]
            if paths:
                splits[str(split)] = usual if paths == matching(usual, data) else sorted(map(glob.escape, paths))
        return splits


@dataclass(frozen=True)
class Uploads(ShardStore):
    """Shards go to the Hub's storage as they are finished, where nobody sees them until a commit names them.

    No checkpoint is kept: nothing could tell that a function had changed since. A push that is run again makes the
    same bytes, and the Hub asks for none that it has.
    """

    repository: Repository
    like: str  # a path such as the files will have, by which the Hub decides how to store them
    create_pr: bool

    def scratch(self) -> AbstractContextManager[str]:
        return tempfile.TemporaryDirectory(prefix="hf-reshard-")

    def keep(self, path: str) -> CommitOperationAdd:
        repository, addition = self.repository, CommitOperationAdd(self.like, path)
        options = {"revision": repository.revision, "create_pr": self.create_pr}
        repository.call(HfApi.preupload_lfs_files, [addition], **options)
        if addition.path_or_fileobj:  # an upload empties it
            raise ValueError(
                f"{repository.id} doesn't take {self.like} as a large file; let its .gitattributes track *.parquet, "
                "and see that its .gitignore doesn't name them"
            )
        return addition


# The failures of `huggingface_hub`'s calls: which may pass, and what to say of the commit quota.


def passing(error: BaseException | None, location: str) -> Transient | None:
    """The fault, if trying again may help. The client wraps some in other exceptions."""
    while error is not None:
        if isinstance(error, HfHubHTTPError):
            response = error.response
            fault = failure(location, response.status_code, response.headers, "", error.server_message or "")
            return fault if isinstance(fault, Transient) else None
        if isinstance(error, httpx.TransportError):
            return Transient(type(error).__name__, unreachable=isinstance(error, httpx.ConnectError))
        error = error.__cause__
    return None


def quota_wait(error: Exception, location: str) -> float | None:
    """Seconds until the Hub takes commits again, if `error` is its commit quota. Raises if that is too long."""
    if not isinstance(error, HfHubHTTPError) or not _QUOTA.search(error.server_message or ""):
        return None
    stated = _WAIT.search(error.server_message or "")
    seconds = int(stated[1]) * _SECONDS[stated[2]] if stated else asked_wait(error.response.headers) or 3600
    if seconds > patience():
        error.append_to_message(
            f"\nThis is the Hub's quota of commits for {location}. Push again once it is renewed; no file is uploaded "
            f"twice. To wait for it instead, set {PATIENCE_VARIABLE}=3600. Fewer, larger shards need fewer commits."
        )
        raise error
    warn(f"{location}: the Hub's quota of commits is used up; waiting {seconds:.0f} s, as it asks")
    return seconds
