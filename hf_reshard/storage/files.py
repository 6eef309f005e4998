"""What a file is: where it lives, which version was listed, and what it is called."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from hf_reshard.errors import DataError, printable
from hf_reshard.storage.codecs import CODEC_SUFFIXES
from hf_reshard.storage.listing_memory import ListingMemory

# A file's positions are [0, size << SHIFT), which leaves room for every decompressed byte to have its own.
SHIFT = 32

_USERINFO = re.compile(r"(?<=://)[^/?#\s]*@")
_QUERY = re.compile(r"(https?://[^?#]*)[?#].*", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class Access:
    """The credentials and client options of one source."""

    storage_options: dict[str, Any] = field(default_factory=dict, repr=False, hash=False)
    token: str | bool | None = field(default=None, repr=False)
    listings: ListingMemory | None = field(default=None, repr=False, compare=False)
    cache: Any = field(default=None, compare=False)  # the `Cache` that keeps the remote bytes read
    patient: bool = False  # the address is known to be right, so look-ups wait out an outage as reads do


class Member(NamedTuple):
    """Where a file lies in a zip archive."""

    archive: "File"
    offset: int  # of its header
    stored: int  # bytes
    size: int  # once unpacked
    crc: int
    # What the file's bytes are: "stored" or "packed" ones as they lie, deflated ones as a "gzip" file, or "inflated".
    view: str


@dataclass(frozen=True, repr=False)
class File:
    """One version of a file. `version` is empty where the server gives nothing to tell versions apart."""

    url: str
    size: int
    version: str
    name: str
    access: Access = field(default=Access(), compare=False)
    modified: str = field(default="", compare=False)  # a web server's date, for when its ETags vary
    direct: bool = field(default=False, compare=False)  # the Hub sends this file itself, rather than a link to it
    content: bytes | None = field(default=None, compare=False)  # of a small file that was fetched whole
    member: Member | None = field(default=None, compare=False)  # then `url` only names it

    @property
    def on_storage(self) -> "File":
        """Itself, or the archive that it is in."""
        return self.member.archive if self.member else self

    @property
    def is_chained_member(self) -> bool:
        """Whether fsspec takes it out of an archive, as for `zip://a.csv::b.zip`, whose ending isn't this file's."""
        return "::" in self.url and self.url.startswith(("zip://", "tar://", "libarchive://"))

    @property
    def seems_compressed(self) -> bool:
        """Without a look at its bytes."""
        is_packed = self.member is not None and self.member.view in ("gzip", "packed")
        location = self.location.lower()
        is_tgz = location.endswith(".tgz") and not self.is_chained_member
        return is_packed or is_tgz or location.endswith(tuple(CODEC_SUFFIXES))

    @cached_property
    def remote(self) -> bool:
        return is_remote(self.url)

    @cached_property
    def location(self) -> str:
        return location_of(self.url)

    def __repr__(self) -> str:
        return f"File({self.location!r}, size={self.size}, version={self.version!r}, name={self.name!r})"


def is_remote(url: str) -> bool:
    return not url.startswith("/") and "://" in url


def location_of(url: str) -> str:
    """`url` without the parts that can hold credentials. In a bucket or on disk, "?" is part of the name."""
    return _QUERY.sub(r"\1", _USERINFO.sub("", url)) if is_remote(url) else url


def changed(file: File) -> DataError:
    return DataError(
        f"{printable(file.location)} changed or was removed after it was listed; "
        "load the dataset again once nothing is writing to it"
    )


def named(files: Iterable[File]) -> tuple[File, ...]:
    """The same files, each named by the shortest ending of its path that no other file shares."""
    files = tuple(files)
    locations = [file.location for file in files]
    names = _unique_endings(set(locations))
    seen: dict[str, int] = {}
    result = []
    for file, location in zip(files, locations, strict=True):
        seen[location] = count = seen.get(location, 0) + 1
        name = names[location] if count == 1 else f"{names[location]}#{count}"
        result.append(file if name == file.name else replace(file, name=name))
    return tuple(result)


def _unique_endings(paths: set[str]) -> dict[str, str]:
    names = {}
    cuts = {path: len(path) for path in paths}
    while cuts:
        cuts = {path: path.rfind("/", 0, cut) for path, cut in cuts.items()}
        uses = Counter(path[cut + 1 :] for path, cut in cuts.items())
        names.update({path: path[cut + 1 :] for path, cut in cuts.items() if cut < 0 or uses[path[cut + 1 :]] == 1})
        cuts = {path: cut for path, cut in cuts.items() if path not in names}
    return names
