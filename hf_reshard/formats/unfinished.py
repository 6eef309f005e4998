"""An export that was stopped leaves a folder with only some of its files, which must not pass for the dataset."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress

from hf_reshard.errors import DataError, printable, warn
from hf_reshard.storage import reading
from hf_reshard.storage.files import Access, File, location_of
from hf_reshard.storage.filesystems import protocol_of
from hf_reshard.storage.listing import find_file

MANIFEST = ".hf_reshard.manifest"
_EXPORTED_NAME = re.compile(r"part-\d+-of-\d+\..*|shard\.\d+\.mds.*")


def refuse_unfinished(files: Iterable[File]) -> None:
    """Only folders whose files are named as exports name them cost a look-up."""
    exported = (file for file in files if _EXPORTED_NAME.fullmatch(file.name))
    for folder, access in {file.url.rpartition("/")[0]: file.access for file in exported}.items():
        refuse_unfinished_folder(folder, access)


def refuse_unfinished_folder(folder: str, access: Access) -> None:
    if protocol_of(folder) == "http" or "::" in folder:
        return
    try:
        file = find_file(f"{folder}/{MANIFEST}", access)
    except (FileNotFoundError, PermissionError):
        return
    place = printable(location_of(folder))
    try:
        manifest = json.loads(reading.read(file, 0, file.size))
        stage, earlier = manifest["stage"], manifest["replaces"]
    except (ValueError, KeyError, TypeError):
        warn(f"{place}/{MANIFEST} can't be read, so whether that export was finished isn't known")
        return
    if stage == "complete":
        return
    if stage == "writing" and earlier and _all_there(folder, earlier, access):
        warn(f"{place} is being exported again, or that was stopped; these are the files of the export before")
        return
    raise DataError(
        f"{place} holds an export that isn't finished, so rows are missing; if it isn't still running, finish it by "
        "running the same export() with resume=True, or `hf-reshard export` with --resume"
    )


def _all_there(folder: str, names: list[str], access: Access) -> bool:
    with suppress(FileNotFoundError):
        return all(find_file(f"{folder}/{name}", access) for name in names)
    return False
