"""A dataset repository on the Hub, through `huggingface_hub`'s public calls alone, so that Xet works."""

from __future__ import annotations

import glob
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from datasets import DownloadConfig
from datasets.data_files import EmptyDatasetError, get_data_patterns
from huggingface_hub import CommitInfo, CommitOperationAdd, HfApi
from huggingface_hub.errors import HfHubHTTPError, RepositoryNotFoundError
from huggingface_hub.hf_api import RepoFile

from hf_reshard.export.card import Card, matching
from hf_reshard.export.task import Progress
from hf_reshard.formats.table import SUFFIXES
from hf_reshard.storage.retry import Transient, failure, retrying

T = TypeVar("T")
CARD, LEGACY_INFOS = "README.md", "dataset_infos.json"


class Snapshot(NamedTuple):
    """A repository at one commit."""

    commit: str
    sizes: dict[str, int]
    card: Card
    legacy_infos: str | None


@dataclass(frozen=True)
class Repository:
    """The calls to the Hub that a push makes. It is small, and travels to the workers."""

    id: str
    revision: str | None
    endpoint: str
    token: str | bool | None = field(repr=False)

    @property
    def api(self) -> HfApi:
        return HfApi(endpoint=self.endpoint, token=self.token, library_name="hf_reshard")

    def call(self, method: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        """Waits out rate limits and passing faults."""

        def attempt() -> T:
            try:
                return method(self.id, *args, repo_type="dataset", **kwargs)
            except HfHubHTTPError as error:
                fault = failure(self.id, error.response.status_code, error.response.headers, "")
                if isinstance(fault, Transient):
                    raise fault from error
                raise

        return retrying(self.id, attempt)

    def ensure(self, private: bool | None) -> str:
        """Make the repository and the branch if need be. Returns its full name."""
        try:
            name = self.call(self.api.repo_info).id
        except RepositoryNotFoundError:
            name = self.call(self.api.create_repo, private=private, exist_ok=True).repo_id
        if self.revision and not self.revision.startswith("refs/pr/"):
            own = Repository(name, self.revision, self.endpoint, self.token)
            if self.revision not in [branch.name for branch in own.call(self.api.list_repo_refs).branches]:
                own.call(self.api.create_branch, branch=self.revision, exist_ok=True)
        return name

    def snapshot(self, config: str) -> Snapshot:
        api = self.api
        commit = self.call(api.repo_info, revision=self.revision).sha
        assert commit
        tree = self.call(lambda *a, **k: list(api.list_repo_tree(*a, **k)), revision=commit, recursive=True)
        sizes = {entry.path: entry.size for entry in tree if isinstance(entry, RepoFile)}

        def text(name: str) -> str | None:
            if name not in sizes:
                return None
            with tempfile.TemporaryDirectory() as cache:
                return (
                    Path(self.call(api.hf_hub_download, name, revision=commit, cache_dir=cache)).read_bytes().decode()
                )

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
        options = {"hf": {"endpoint": self.endpoint, "token": self.token}}
        try:
            found = get_data_patterns(
                f"hf://datasets/{self.id}@{commit}/{prefix}".rstrip("/"),
                DownloadConfig(token=self.token, storage_options=options),
            )
        except EmptyDatasetError:
            return {}
        splits = {}
        for split, patterns in found.items():
            paths, usual = matching([prefix + pattern for pattern in patterns], data), [f"{prefix}data/{split}-*"]
            if paths:
                splits[str(split)] = usual if paths == matching(usual, data) else sorted(map(glob.escape, paths))
        return splits

    def commit(self, operations: list[Any], message: str, **options: Any) -> CommitInfo:
        return self.call(self.api.create_commit, operations, commit_message=message, revision=self.revision, **options)


@dataclass(frozen=True)
class Uploads:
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
        repository.call(repository.api.preupload_lfs_files, [addition], **options)
        if addition.path_or_fileobj:  # an upload empties it
            raise ValueError(
                f"{repository.id} doesn't take {self.like} as a large file; let its .gitattributes track *.parquet, "
                "and see that its .gitignore doesn't name them"
            )
        return addition

    def save(self, part: int, progress: Progress) -> None:
        return None

    def load(self, part: int) -> None:
        return None
