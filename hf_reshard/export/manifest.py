"""The file in an export's folder that says what is being written there, and how far that has come."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from hf_reshard.errors import StateError
from hf_reshard.export.location import Location
from hf_reshard.export.parts import Epoch
from hf_reshard.formats.unfinished import MANIFEST

FORMAT_KEY, FORMAT_VERSION = "hf_reshard_export", 2


@dataclass
class Manifest:
    """It is saved before each stage begins, so an export that is killed goes on with the stage that it names."""

    identity: dict[str, Any]  # of the rows and the settings; an export that differs in these may not go on
    parts: int  # the number of tasks that the rows are cut in
    stage: str = "writing"  # then "naming", then "complete"
    replaces: list[str] = field(default_factory=list)  # the files of an earlier export
    files: dict[str, int] = field(default_factory=dict)  # sizes by name
    staged: list[str] = field(default_factory=list)  # what those files are called until they are named
    rows: int = 0
    features: dict[str, Any] = field(default_factory=dict)

    def match(self, identity: dict[str, Any], rows: Epoch) -> None:
        """Say its own identity in today's terms, before it is compared with `identity`, which is that of `rows`."""

    def can_go_on(self, rows: Epoch) -> bool:
        """Once it has been shown to be of these rows."""
        return True

    def take_over(self, folder: Location, staging: Location, rows: Epoch) -> None:
        """Make what it has written ready to be gone on with."""

    def save(self, folder: Location) -> None:
        (folder / MANIFEST).write(json.dumps({FORMAT_KEY: FORMAT_VERSION, **asdict(self)}, indent=1).encode())

    @staticmethod
    def load(folder: Location) -> Manifest:
        saved = (folder / MANIFEST).read_json()
        try:
            manifest = _kind_of(saved.pop(FORMAT_KEY), folder)(**saved)
            # These names get moved and removed, so none may lead out of the folder.
            if not any("/" in name for name in (*manifest.files, *manifest.staged, *manifest.replaces)):
                return manifest
        except (AttributeError, KeyError, TypeError):
            pass
        raise StateError(f"{folder / MANIFEST} is damaged; remove the folder, or export to another")


def _kind_of(version: Any, folder: Location) -> type[Manifest]:
    if version == FORMAT_VERSION:
        return Manifest
    if version not in range(1, FORMAT_VERSION):
        raise StateError(f"{folder} holds an export of format version {version!r}; upgrade hf_reshard")
    from hf_reshard.migrations.exports import EarlierManifest

    return EarlierManifest
