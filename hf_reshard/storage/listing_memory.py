"""What one load has learned from listings, so that its many patterns list each folder once."""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from hf_reshard.storage.threads import one_at_a_time


class Entry(NamedTuple):
    """A file in a listing. `path` is relative to the folder that was listed; the rest is as in `File`."""

    path: str
    size: int
    version: str
    modified: str = ""
    direct: bool = False


class Scope(NamedTuple):
    """The files that begin with `prefix`, up to `depth` levels down (None: any)."""

    depth: int | None
    prefix: str = ""

    def covers(self, other: "Scope") -> bool:
        deep_enough = self.depth is None or (other.depth is not None and self.depth >= other.depth)
        return deep_enough and other.prefix.startswith(self.prefix)


class ListingMemory:
    """Another process gets an empty one, unless it is forked."""

    def __init__(self, index: Any = None) -> None:
        self.index = index  # the `Index` that keeps listings which can't change
        self.commits: dict[str, str] = {}  # of the Hub's branches and tags
        self._folders: dict[str, list[tuple[Scope, list[Entry]]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ListingMemory, ()

    def forget(self) -> None:
        self.commits.clear()
        self._folders.clear()

    def listing(self, folder: str, scope: Scope, ask: Callable[[], Iterable[Entry]]) -> list[Entry]:
        """At least the files in `scope`, sorted. The server is asked only if no earlier listing covers them."""
        folder = folder.removesuffix("/")
        with one_at_a_time((id(self), folder)):
            if (entries := self.recall(folder, scope)) is None:
                entries = sorted(ask())
                self._folders.setdefault(folder, []).append((scope, entries))
            return entries

    def recall(self, folder: str, scope: Scope) -> list[Entry] | None:
        """From a listing of this folder, or of one above it."""
        above, inner = folder.removesuffix("/"), ""
        while above:
            wanted = Scope(scope.depth and scope.depth + inner.count("/"), inner + scope.prefix)
            for known, entries in self._folders.get(above, ()):
                if known.covers(wanted):
                    first, last = (bisect_left(entries, (wanted.prefix + end,)) for end in ("", "\U0010ffff"))
                    found = entries[first:last]
                    return [Entry(entry.path[len(inner) :], *entry[1:]) for entry in found] if inner else found
            above, _, name = above.rpartition("/")
            inner = f"{name}/{inner}"
        return None
