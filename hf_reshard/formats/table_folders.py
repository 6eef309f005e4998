"""Delta Lake, Iceberg and Hudi tables are refused: their folders also hold rows that were deleted or rewritten."""

import os
import re
from contextlib import suppress
from pathlib import PurePosixPath
from typing import NamedTuple

from hf_reshard.errors import DataError, printable
from hf_reshard.storage.files import File
from hf_reshard.storage.listing import list_files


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
    for table in _TABLES if parquet else ():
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
