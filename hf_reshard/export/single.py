"""Writing all rows to one file, which appears only when it is whole."""

import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from hf_reshard.export.driver import write_jobs
from hf_reshard.export.location import Location
from hf_reshard.export.parts import Cut, Epoch, Workers
from hf_reshard.export.task import Job, ShardStore
from hf_reshard.export.writers import OutputFormat
from hf_reshard.storage.codecs import CODEC_SUFFIXES
from hf_reshard.storage.files import Access
from hf_reshard.storage.filesystems import filesystem, protocol_of


@dataclass(frozen=True)
class _Scratch(ShardStore):
    folder: str

    def scratch(self) -> AbstractContextManager[str]:
        return nullcontext(self.folder)

    def keep(self, path: str) -> str:
        kept = f"{path}.kept"
        os.replace(path, kept)
        return kept


def _is_path(target: Any) -> bool:
    return isinstance(target, str | bytes | os.PathLike)


def codec_for(target: Any, compression: str | None) -> str | None:
    if compression != "infer":
        return compression
    return CODEC_SUFFIXES.get(os.path.splitext(os.fsdecode(target))[1].lower()) if _is_path(target) else None


def write_file(rows: Epoch, target: Any, format: OutputFormat, storage_options: dict[str, Any] | None) -> int:
    """Write to a path, a URL or a binary file object. Returns the number of bytes."""

    def make(folder: str) -> str:
        [[shard]], _ = write_jobs([Job(rows, Cut(), format, _Scratch(folder), None)], Workers())
        return shard.kept[0]

    return deliver(rows, target, storage_options, make)


def deliver(rows: Epoch, target: Any, storage_options: dict[str, Any] | None, make: Callable[[str], str]) -> int:
    """Put at `target` the file that `make` writes in a scratch folder."""
    place = beside = None
    if _is_path(target):
        url = os.fsdecode(target)
        # One file is one commit, so here the Hub is a file system like any other.
        place = (
            Location(url, Access(storage_options or {}))
            if protocol_of(url) == "hf"
            else Location.of(url, storage_options)
        )
        place.refuse_inputs(rows.inputs())
        if place.local and os.path.exists(place.url) and not os.path.isfile(place.url):
            with open(place.url, "wb") as device:  # such as /dev/stdout, which must not be replaced
                return deliver(rows, device, None, make)
        if place.local:
            place = Location(os.path.realpath(place.url), place.access)
            beside = os.path.dirname(place.url)
            os.makedirs(beside, exist_ok=True)
        else:
            filesystem(place.url, place.access)  # a missing package should fail before the work
    with tempfile.TemporaryDirectory(prefix=".hf-reshard-", dir=beside) as folder:
        path = make(folder)
        size = os.path.getsize(path)
        if place:
            place.take(path)
        else:
            with open(path, "rb") as file:
                shutil.copyfileobj(file, target)
    return size
