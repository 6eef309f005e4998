"""From patterns to data files: without what lies beside the data, and with the files that belong together."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import NamedTuple

from hf_reshard.errors import DataError, printable
from hf_reshard.formats import megatron
from hf_reshard.formats.mds.index import with_shards
from hf_reshard.formats.side_files import is_side_name, side_files
from hf_reshard.formats.unfinished import refuse_unfinished, refuse_unfinished_folder
from hf_reshard.storage.files import Access, File
from hf_reshard.storage.filesystems import protocol_of
from hf_reshard.storage.globs import has_magic
from hf_reshard.storage.listing import find_file, list_by_pattern, list_files


def find_files(patterns: Sequence[str], access: Access, format: str | None, keep_sides: bool = False) -> list[File]:
    """The data files that `patterns` name. A Megatron pair, named by prefix or by either file, is its `.bin`.

    Unless `keep_sides`, a folder or glob leaves out licences, checksums and writers' bookkeeping.
    """
    matches = [_or_prefix(pattern, files, access) for pattern, files in _matches(patterns, access)]
    for pattern, files in matches:
        if not _names_one(pattern, files):
            refuse_tables(files)
    refuse_unfinished(file for _, files in matches for file in files)
    files = [file for _, files in matches for file in files] if keep_sides else _without_side_files(matches, format)
    found, urls = [], {file.url for file in files}
    for file in files:
        if not file.url.lower().endswith(".idx") or format not in (None, "megatron"):
            found.append(file)
        elif megatron.partner_of(file) not in urls:
            found.append(_tokens_of(file, access))
    return with_shards(found, format)


def _tokens_of(index: File, access: Access) -> File:
    try:
        return find_file(megatron.partner_of(index), access)
    except FileNotFoundError:
        cause = "a Megatron .idx needs its .bin beside it" if megatron.is_index(index) else "not a Megatron index"
        raise DataError(f"{printable(index.location)}: {cause}") from None


def _or_prefix(pattern: str, files: list[File], access: Access) -> tuple[str, list[File]]:
    """Megatron keeps its cache in a folder that has the name of the pair's prefix."""
    if all(file.url.startswith(f"{pattern}/cache/") and is_side_name(file.name) for file in files):
        with suppress(FileNotFoundError):
            return list_by_pattern([f"{pattern}.idx"], access)[0]
    return pattern, files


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


def _without_side_files(matches: list[tuple[str, list[File]]], format: str | None) -> list[File]:
    """A side file stays if it is named, or if its pattern asks for nothing else.

    One that is named beside its folder is read once, at its place in that folder: saved states rest on that order.
    """
    named = {pattern for pattern, files in matches if _names_one(pattern, files)}
    found, in_place = list[tuple[bool, File]](), set[str]()
    for pattern, files in matches:
        is_name = _names_one(pattern, files)
        sides = set() if is_name else side_files(files, pattern, format) & {file.url for file in files}
        last = pattern.rpartition("/")[2]
        asks_by_name = last == files[0].name or (has_magic(last) and last.strip("*"))
        if len(sides) == len(files) and asks_by_name:
            sides = set()
        in_place |= sides & named
        found += [(is_name, file) for file in files if file.url not in sides or file.url in named]
    if not found:
        first = printable(matches[0][1][0].location)
        raise FileNotFoundError(f"No data file matches, only such files as {first}; name those to read them")
    return [file for is_name, file in found if not (is_name and file.url in in_place)]


# Delta Lake, Iceberg and Hudi tables are refused: their folders also hold rows that were deleted or rewritten.


class _Table(NamedTuple):
    name: str
    history: str  # a glob under the table's folder, for the files that say which rows are live
    data_file: str  # a pattern for how its writers name Parquet files


_TABLES = (
    _Table("a Delta Lake table", "_delta_log/*.json", r"-c\d{3}\b"),
    _Table("an Iceberg table", "metadata/*.metadata.json", r"^\d{5}-\d+-\w{8}-"),
    _Table("a Hudi table", ".hoodie/hoodie.properties", r"_\d+-\d+-\d+_\d{14,}\."),
)


def refuse_tables(files: list[File]) -> None:
    """`files` are what a folder or a glob matched."""
    parquet = [file for file in files if file.name.endswith(".parquet")]
    if not parquet:
        return
    for table in _TABLES:
        history_folder = f"/{table.history.partition('/')[0]}/"
        has_history = any(history_folder in file.url for file in files)
        # Each remote folder costs a request, so it is asked about only if something hints at such a table.
        suspects = [file for file in parquet if not file.remote or has_history or re.search(table.data_file, file.name)]
        by_folder = {file.url.rpartition("/")[0]: file for file in suspects}
        roots = {root: file for folder, file in by_folder.items() for root in _possible_roots(folder, file.remote)}
        for root, file in roots.items():
            if _holds(root, table.history, file):
                raise DataError(
                    f"{printable(file.location)} is part of {table.name}, whose folder also holds deleted rows; "
                    "list its live files with that format's own library, and pass those as data_files"
                )


def _possible_roots(folder: str, is_remote: bool) -> list[str]:
    """Where the table would begin, if `folder` held its data files."""
    if not is_remote:
        return [folder, *map(str, PurePosixPath(folder).parents)]
    above_partitions = re.sub(r"(/[^/]+=[^/]*|/\d{1,4})*$", "", folder)
    roots = [folder, above_partitions] if "=" not in folder else [above_partitions]
    parent = above_partitions.rpartition("/")[0]
    return roots if parent.endswith("/") else [*roots, parent]  # the parent of a bucket is no folder


def _holds(root: str, history: str, file: File) -> bool:
    if not file.remote and not os.path.isdir(f"{root}/{history.partition('/')[0]}"):
        return False
    with suppress(FileNotFoundError, PermissionError):
        return bool(list_files([f"{root}/{history}"], file.access))
    return False
