"""Which of the files that a folder or a glob matches lie beside the data, and are no part of it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from hf_reshard.errors import DataError, printable
from hf_reshard.formats import megatron
from hf_reshard.formats.base import suffix_of
from hf_reshard.sizes import KIB
from hf_reshard.storage import reading
from hf_reshard.storage.files import File
from hf_reshard.storage.globs import NOT_DATA
from hf_reshard.storage.listing import find_file

SMALL_BYTES = 64 * KIB  # statistics and notes are smaller than this
_NOTES = r"(LICEN[CS]E|COPYING|COPYRIGHT|NOTICE|README|CITATION|AUTHORS|CHANGELOG|SOURCES?|DATASHEET)"
_SIDE_NAME = re.compile(
    "|".join(
        [
            rf"{_NOTES}([-_.][\w.-]*)?\.(txt|md|rst|cff|bib|html|pdf)|{_NOTES}([-_][\w-]*)?",
            r"(?i:(licen[cs]e|readme|copying)(\.(txt|md|rst))?)",
            r"(?i:(md5|sha\d*|check)sums?(\.txt)?|.*\.(md5|sha\d+|crc|sig|sfv)(sum)?)",
            r"_(SUCCESS.*|committed_.*|started_.*|metadata|common_metadata)|.*_\$folder\$|Thumbs\.db|desktop\.ini",
            r"cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow",  # what `Dataset.map` leaves beside its input
            r"[0-9a-f]{32}-\w+Dataset-.*\.(npy|txt)|.*_indexmap_.*\.npy",  # what a run of Megatron leaves
        ]
    )
)
_SIDE_FOLDERS = ("_temporary", "_spark_metadata")
_SAVED_SHARD = re.compile(r"data-\d+-of-\d+\.arrow")


def is_side_name(name: str) -> bool:
    """For the members of an archive."""
    return bool(_SIDE_NAME.fullmatch(name)) or name in NOT_DATA


def stem_of(file: File) -> str:
    """The name before its first dot."""
    return file.location.rpartition("/")[2].partition(".")[0]


def side_files(files: list[File], pattern: str, format: str | None) -> set[str]:
    """The URLs of the side files among all that `pattern` matched. `format` is the one that the user stated."""
    hidden = [f"/{folder}/" for folder in _SIDE_FOLDERS if folder not in pattern]
    sides = {file.url for file in files if _SIDE_NAME.fullmatch(file.name) or any(part in file.url for part in hidden)}
    sides.update(_not_in_saved_state(files))
    sides.update(_not_megatron([file for file in files if file.url not in sides], format))
    if format in (None, "webdataset"):
        sides.update(_about_tars([file for file in files if file.url not in sides]))
    return sides


def _not_in_saved_state(files: list[File]) -> Iterator[str]:
    """`save_to_disk` lists its shards in `state.json`. Other Arrow files there are left from earlier saves."""
    shards = {file.url.rpartition("/")[0]: file for file in files if _SAVED_SHARD.fullmatch(file.name)}
    for folder, shard in shards.items():
        yield f"{folder}/state.json"
        if listed := _saved_shards(folder, shard):
            present = {file.name for file in files if file.url == f"{folder}/{file.name}"}
            if "state.json" in present and (missing := sorted(listed - present)):
                raise DataError(printable(f"{missing[0]} is listed in state.json, but isn't beside {shard.location}"))
            yield from (f"{folder}/{name}" for name in present - listed if name.endswith(".arrow"))


def _saved_shards(folder: str, shard: File) -> set[str]:
    try:
        state = find_file(f"{folder}/state.json", shard.access)
    except (FileNotFoundError, PermissionError):
        return set()
    try:
        return {entry["filename"] for entry in json.loads(reading.read(state, 0, state.size))["_data_files"]}
    except (ValueError, KeyError, TypeError):
        raise DataError(
            f"{printable(state.location)} is damaged, so which Arrow files are current isn't known; name them in "
            "data_files"
        ) from None


def _not_megatron(files: list[File], format: str | None) -> Iterator[str]:
    """Beside other data, an `.idx` is often an index of that data, and a `.bin` something made from it."""
    others = [file for file in files if not file.name.lower().endswith((".idx", ".bin"))]
    if not others or len(others) == len(files):
        return
    urls = {file.url for file in files}
    stems = set(map(stem_of, others))
    for file in files:
        if file.name.lower().endswith(".idx"):
            is_lone_index = stem_of(file) in stems and megatron.partner_of(file) not in urls
            if is_lone_index or format not in (None, "megatron") or not megatron.is_index(file):
                yield file.url
        elif file.name.lower().endswith(".bin") and format is None:
            is_minor = file.size <= SMALL_BYTES or stem_of(file) in stems  # any other is refused when it is opened
            if is_minor and not _has_megatron_index(file):
                yield file.url


def _has_megatron_index(file: File) -> bool:
    with suppress(FileNotFoundError):
        return megatron.is_index(find_file(megatron.partner_of(file), file.access))
    return False


def _about_tars(files: list[File]) -> Iterator[str]:
    """Writers of WebDataset leave small JSON documents of counts. img2dataset also leaves a table for each tar."""
    tar_bytes = sum(file.size for file in files if suffix_of(file) in (".tar", ".tgz"))
    names = {file.name for file in files}
    if not tar_bytes:
        return
    for file in files:
        is_count = file.name.endswith(".json") and file.size < tar_bytes / 10
        stem = stem_of(file)
        is_table = file.name == f"{stem}.parquet" and {f"{stem}.tar", f"{stem}_stats.json"} <= names
        if is_count or is_table:
            yield file.url
