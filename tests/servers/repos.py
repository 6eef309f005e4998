"""The repositories of the stand-in Hub: commits, branches, and who may read them."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property

_LFS_SUFFIXES = (".parquet", ".arrow", ".gz", ".zst", ".zstd", ".bz2", ".xz", ".bin", ".mds")


def goes_to_lfs(path, size):
    return size > 0 and (path.endswith(_LFS_SUFFIXES) or size >= 10_000_000)


@dataclass
class Blob:
    data: bytes
    lfs: bool

    @cached_property
    def sha256(self):
        return hashlib.sha256(self.data).hexdigest()

    @cached_property
    def oid(self):
        content = self.sha256.encode() if self.lfs else self.data
        return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()

    def entry(self, path):
        lfs = {"lfs": {"oid": self.sha256, "size": len(self.data), "pointerSize": 130}} if self.lfs else {}
        return {"type": "file", "path": path, "size": len(self.data), "oid": self.oid, **lfs}


@dataclass
class Repo:
    id: str
    private: bool = False
    gated: bool = False
    tokens: tuple = ()
    commits: dict = field(default_factory=dict)
    refs: dict = field(default_factory=dict)
    pull_requests: dict = field(default_factory=dict)  # titles by number

    def __post_init__(self):
        self.commit("main", {})

    def commit(self, ref, tree):
        sha = hashlib.sha1(
            repr((self.id, len(self.commits), [(p, b.oid) for p, b in tree.items()])).encode()
        ).hexdigest()
        self.commits[sha], self.refs[ref] = dict(sorted(tree.items())), sha
        return sha

    def sha(self, revision):
        return revision if revision in self.commits else self.refs.get(revision)

    def tree(self, revision):
        return self.commits[self.sha(revision)]

    def entries(self, revision):
        """The description of every file and folder, by path."""
        entries = {}
        for path, blob in self.tree(revision).items():
            for folder in (path[:at] for at, letter in enumerate(path) if letter == "/"):
                entries.setdefault(folder, {"type": "directory", "path": folder, "size": 0, "oid": "0" * 40})
            entries[path] = blob.entry(path)
        return entries
