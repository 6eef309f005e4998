"""From patterns to data files: without what lies beside the data, and with the files that belong together."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress

from hf_reshard.errors import DataError, printable
from hf_reshard.formats.mds.index import with_shards
from hf_reshard.formats.unfinished import refuse_unfinished, refuse_unfinished_folder
from hf_reshard.storage.files import Access, File
from hf_reshard.storage.filesystems import protocol_of
from hf_reshard.storage.globs import NOT_DATA, has_magic
from hf_reshard.storage.listing import list_by_pattern, list_files

_NOTES = r"(LICEN[CS]E|COPYING|COPYRIGHT|NOTICE|README|CITATION|AUTHORS|CHANGELOG|SOURCES?|DATASHEET)"
_SIDE_FILE = re.compile(
    "|".join(
        [
            rf"{_NOTES}([-_.][\w.-]*)?\.(txt|md|rst|cff|bib|html|pdf)|{_NOTES}([-_][\w-]*)?",
            r"(?i:(licen[cs]e|readme|copying)(\.(txt|md|rst))?)",
            r"(?i:(md5|sha\d*|check)sums?(\.txt)?|.*\.(md5|sha\d+|crc|sig|sfv)(sum)?)",
            r"_(SUCCESS.*|committed_.*|started_.*|metadata|common_metadata)|.*_\$folder\$|Thumbs\.db|desktop\.ini",
        ]
    )
)
_SIDE_FOLDERS = ("_temporary", "_spark_metadata")
_SAVED_TO_DISK = re.compile(r"(.*)/data-\d+-of-\d+\.arrow")
# What a table keeps its history in, as a pattern under its folder, and how its writers name data files.
_TABLES = {
    "a Delta Lake table": ("_delta_log/*.json", r"/_delta_log/[^/]+$", r"-c\d{3}\b"),
    "an Iceberg table": ("metadata/*.metadata.json", r"/metadata/[^/]+\.metadata\.json$", r"^\d{5}-\d+-\w{8}-"),
}


def find_files(patterns: Sequence[str], access: Access, format: str | None, side_files: bool = False) -> list[File]:
    """The data files that `patterns` name. A Megatron pair, named by prefix or by either file, is its `.bin`.

    Unless `side_files`, a folder or glob leaves out licences, checksums and writers' bookkeeping.
    """
    matches = _matches(patterns, access)
    for pattern, files in matches:
        if not _names_one(pattern, files):
            _refuse_tables(files)
    refuse_unfinished(file for _, files in matches for file in files)
    files = [file for _, files in matches for file in files] if side_files else _without_side_files(matches)
    found, urls = [], {file.url for file in files}
    for file in files:
        if not file.url.lower().endswith(".idx") or format not in (None, "megatron"):
            found.append(file)
        elif (url := file.url[: -len("idx")] + ("BIN" if file.url[-1] == "X" else "bin")) not in urls:
            found += list_files([url], access)
    return with_shards(found, format)


def _matches(patterns: Sequence[str], access: Access) -> list[tuple[str, list[File]]]:
    try:
        return list_by_pattern(patterns, access)
    except FileNotFoundError as error:
        if len(patterns) > 1:
            return [found for pattern in patterns for found in _matches([pattern], access)]
        try:
            return list_by_pattern([patterns[0] + ".idx"], access)
        except FileNotFoundError:
            _explain_absence(patterns[0], access)
            raise error from None


def _explain_absence(pattern: str, access: Access) -> None:
    """An export that stopped early has no file to show yet."""
    folder, _, last = pattern.rstrip("/").rpartition("/")
    folder = folder if has_magic(last) else pattern.rstrip("/")
    if "*" not in folder and protocol_of(folder) != "hf":
        refuse_unfinished_folder(folder, access)


def _names_one(pattern: str, files: list[File]) -> bool:
    return len(files) == 1 and files[0].url == pattern


def _without_side_files(matches: list[tuple[str, list[File]]]) -> list[File]:
    """A side file stays if it is named, or if its pattern asks for nothing else.

    One that is named beside its folder is read once, at its place in that folder: saved states rest on that order.
    """
    named = {pattern for pattern, files in matches if _names_one(pattern, files)}
    found, in_place = list[tuple[bool, File]](), set[str]()
    for pattern, files in matches:
        saved = {f"{match[1]}/state.json" for file in files if (match := _SAVED_TO_DISK.fullmatch(file.url))}
        sides = {file.url for file in files if file.url in saved or _is_side_file(file, pattern)}
        is_name = _names_one(pattern, files)
        last = pattern.rpartition("/")[2]
        asks_by_name = last == files[0].name or has_magic(last) and last.strip("*")
        if is_name or len(sides) == len(files) and asks_by_name:
            sides = set()
        in_place |= sides & named
        found += [(is_name, file) for file in files if file.url not in sides or file.url in named]
    if not found:
        first = printable(matches[0][1][0].location)
        raise FileNotFoundError(f"No data file matches, only such files as {first}; name those to read them")
    return [file for is_name, file in found if not (is_name and file.url in in_place)]


def _is_side_file(file: File, pattern: str) -> bool:
    hidden = any(f"/{folder}/" in file.url and folder not in pattern for folder in _SIDE_FOLDERS)
    return hidden or bool(_SIDE_FILE.fullmatch(file.name))


def is_side_name(name: str) -> bool:
    """For the members of an archive."""
    return bool(_SIDE_FILE.fullmatch(name)) or name in NOT_DATA


def _refuse_tables(files: list[File]) -> None:
    """Such a table's folder also holds files whose rows were deleted or rewritten."""
    if not (parquet := next((file for file in files if file.name.endswith(".parquet")), None)):
        return
    for what, (history, among_files, written_name) in _TABLES.items():
        worth_asking = not parquet.remote or re.search(written_name, parquet.name)
        if any(re.search(among_files, file.url) for file in files) or worth_asking and _lies_in(parquet, history):
            raise DataError(
                f"{printable(parquet.location)} is part of {what}, whose folder also holds deleted rows; list its "
                "live files with that format's own library, and pass those as data_files"
            )


def _lies_in(file: File, history: str) -> bool:
    """Whether `history` is in the file's folder, or above any partition folders and a `data` folder."""
    folder = re.sub(r"(/data)?(/[^/]+=[^/]*)*/[^/]+$", "", file.url)
    if not file.remote and not os.path.isdir(f"{folder}/{history.partition('/')[0]}"):
        return False
    with suppress(FileNotFoundError, PermissionError):
        return bool(list_files([f"{folder}/{history}"], file.access))
    return False
