"""A file or folder on any file system, and the few things that an export does there."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from hf_reshard.errors import UnsupportedError, printable
from hf_reshard.storage.files import Access, File, location_of
from hf_reshard.storage.filesystems import filesystem, local_path, make_folder, protocol_of
from hf_reshard.storage.index import write_atomically


@dataclass(frozen=True, repr=False)
class Location:
    """A path or URL. It holds no file system, so it can go to another process."""

    url: str
    access: Access

    @staticmethod
    def of(path: Any, storage_options: dict[str, Any] | None) -> Location:
        url = os.fsdecode(path)
        if protocol_of(url) == "http" or (protocol_of(url) == "hf" and not url.startswith("hf://buckets/")):
            raise UnsupportedError(f"{location_of(url)} can't be written as files; for the Hub, use push_to_hub()")
        return Location(local_path(url) if protocol_of(url) == "file" else url, Access(storage_options or {}))

    def __truediv__(self, name: str) -> Location:
        url, chained, outer = (self.url, "", "") if self.local else self.url.partition("::")
        return replace(self, url=f"{url.removesuffix('/')}/{name}{chained}{outer}")

    def __repr__(self) -> str:
        return printable(location_of(self.url))

    @property
    def local(self) -> bool:
        return protocol_of(self.url) == "file"

    @property
    def fs(self) -> Any:
        return filesystem(self.url, self.access)[0]

    @property
    def path(self) -> str:
        return filesystem(self.url, self.access)[1]

    def refuse_inputs(self, inputs: list[File]) -> None:
        own = _canonical(self.url).rstrip("/")
        for file in inputs:
            if f"{_canonical(file.url)}/".startswith(f"{own}/") or file.url.startswith(f"{self.url}/"):
                raise FileExistsError(
                    f"{self} holds this dataset's own input ({printable(file.name)}); write elsewhere"
                )

    def sizes(self) -> dict[str, int]:
        """The names in this folder."""
        self.fs.invalidate_cache(self.path)  # the Hub's file system keeps its listings whatever it is told
        try:
            entries = self.fs.ls(self.path, detail=True)
        except FileNotFoundError:
            return {}
        own = self.path.strip("/")
        if any(entry["name"].lstrip("/") == own and entry["type"] == "file" for entry in entries):
            raise FileExistsError(f"{self} is a file; an export needs a folder")
        inside = (entry for entry in entries if entry["name"].strip("/") != own)
        return {entry["name"].rstrip("/").rpartition("/")[2]: entry["size"] for entry in inside}

    def make(self) -> None:
        make_folder(self.url, self.access)

    def read_json(self) -> Any:
        """None if the file is missing or damaged."""
        try:
            return json.loads(self.fs.cat_file(self.path))
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None

    def write(self, data: bytes) -> None:
        """All or nothing, as an upload is."""
        if self.local:
            write_atomically(self.url, data)
        else:
            with self._in_a_bucket():
                self.fs.pipe_file(self.path, data)

    def take(self, local_file: str) -> None:
        if self.local:
            os.replace(local_file, self.url)
        else:
            with self._in_a_bucket():
                self.fs.put_file(local_file, self.path)

    @contextmanager
    def _in_a_bucket(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError as error:
            raise FileNotFoundError(
                f"{self} can't be written, as there is no such bucket or folder; check its name, or create it first"
            ) from error

    def move_to(self, other: Location) -> None:
        if self.local:
            os.replace(self.url, other.url)
        else:  # not mv(), which reads brackets in a name as a pattern
            self.fs.cp_file(self.path, other.path)
            self.remove()

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            self.fs.rm_file(self.path)

    def remove_folder(self) -> None:
        for name in self.sizes():
            (self / name).remove()
        if self.fs.exists(self.path):
            with suppress(OSError):  # object stores have no folders to remove
                self.fs.rmdir(self.path)


def _canonical(url: str) -> str:
    protocol = protocol_of(url)
    return os.path.realpath(url) if protocol == "file" else f"{protocol}:{location_of(url).partition('://')[2]}"
