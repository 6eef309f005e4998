"""Which files of a folder or a zip are its data: those that stock `datasets` would choose, without side files."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from hf_reshard.errors import DataError, UnsupportedError, printable, warn
from hf_reshard.formats.base import suffix_of
from hf_reshard.formats.file_selection import find_files
from hf_reshard.formats.side_files import SMALL_BYTES, is_side_name, stem_of
from hf_reshard.formats.table import FORMATS, SUFFIXES
from hf_reshard.hf import _compat
from hf_reshard.storage import reading
from hf_reshard.storage.codecs import CODEC_SUFFIXES, codec_of
from hf_reshard.storage.files import Access, File, location_of
from hf_reshard.storage.index import Index
from hf_reshard.storage.threads import REQUESTS_AT_ONCE, ahead
from hf_reshard.storage.zips import is_zip, member_file, member_names

BUILDERS = ("json", "csv", "text", "parquet", "arrow", "webdataset")  # the stock builders whose work we do
_ARCHIVES, _ZIPS_LOOKED_IN = ("webdataset", "zip"), 10
_PLAIN_STEM = re.compile(r"[a-z]+([-_]?\d+(-of-\d+.*)?)?")  # as in train.csv, or train-00000-of-00002.parquet

_NEED_OTHER_FILES = ("megatron", "mds")


class Optional(str):
    """A pattern that may match nothing: one that was guessed, or a glob in a card."""


def find_matching(patterns: Sequence[str], access: Access, format: str | None, keep_sides: bool = False) -> list[File]:
    """The files of all patterns, each once."""
    found: dict[str, File] = {}
    for pattern in patterns:
        try:
            found.update((file.url, file) for file in find_files([pattern], access, format, keep_sides))
        except FileNotFoundError:
            if not isinstance(pattern, Optional):
                raise
    return list(found.values())


def for_builder(patterns: Sequence[str], access: Access, format: str | None, builder: str | None) -> list[File]:
    """One split's files, for a stock `builder`'s name, or with None for "reshard"."""
    keep_sides = builder == "text"  # stock reads a licence as text, and fails on it as anything else
    if not any(isinstance(pattern, Optional) for pattern in patterns):
        try:
            return find_files(patterns, access, format, keep_sides)
        except FileNotFoundError as error:
            globs = [Optional(pattern) if "*" in pattern else pattern for pattern in patterns]
            if not builder or not (files := find_matching(globs, access, format, keep_sides)):
                raise
            warn(f"{error}. The other patterns are read")
            return files
    files = find_matching(patterns, access, format, keep_sides)
    files = [file for file in files if _could_be(file, builder)] if builder else _of_known_formats(files)
    if not files:
        raise UnsupportedError(f"no JSON, CSV, text, Parquet, Arrow or WebDataset data at {location_of(patterns[0])}")
    return files


def _could_be(file: File, builder: str) -> bool:
    """Stock gives every file to the builder, and fails on those that plainly aren't of its format."""
    starts = {"json": (b"{", b"[", b"\xef\xbb\xbf")}.get(builder) or FORMATS[builder].magic
    if not starts or SUFFIXES.get(suffix_of(file)) in (builder, {"json": "jsonl"}.get(builder, builder)):
        return True
    head = reading.read(file, 0, min(file.size, 512))
    return head.lstrip().startswith(starts) or bool(codec_of(head)) or head.startswith(b"PK")


def _of_known_formats(files: list[File]) -> list[File]:
    """Beside plain data files, text files are notes and archives are copies. Beside archives, small text is notes."""
    data, archives, texts = list[File](), list[File](), list[File]()
    for file in files:
        family = _family(file)
        if family == "text":
            texts.append(file)
        elif family in _ARCHIVES:
            archives.append(file)
        elif family:
            data.append(file)
    bulk = bulk_of(files)
    is_copy = all(is_zip(file) and stem_of(file) in set(map(stem_of, data)) for file in bulk[:_ZIPS_LOOKED_IN])
    if data and (is_copy or not are_beside(data, bulk)):
        return data
    if data:
        return bulk
    return archives if archives and all(file.size <= SMALL_BYTES for file in texts) else texts


def _family(file: File) -> str | None:
    """Its format, by its name. JSON and JSON Lines count as one."""
    name = SUFFIXES.get(suffix_of(file), "zip" if is_zip(file) else None)
    return "json" if name == "jsonl" else name


def _bytes(files: list[File]) -> int:
    return sum(file.size for file in files)


def bulk_of(files: list[File]) -> list[File]:
    """The files of the format that has the most bytes. Small text files are notes, and never that."""
    families = defaultdict(list)
    for file in files:
        family = _family(file)
        if family and (family != "text" or file.size > SMALL_BYTES):
            families[family].append(file)
    heaviest = max(families, key=lambda family: _bytes(families[family]), default=None)
    return [file for file in files if heaviest and _family(file) == heaviest]


def are_beside(files: list[File], bulk: list[File]) -> bool:
    """Whether `files` only go with `bulk`: they have under a tenth of its bytes, and are small or named after it."""
    if _bytes(files) >= _bytes(bulk) / 10:
        return False
    stems = set(map(stem_of, bulk))
    return all(file.size <= SMALL_BYTES or stem_of(file) in stems for file in files)


def builder_for(files: list[File]) -> str | None:
    """The stock builder for a folder, or None for a format that only we read."""
    builder = _commonest(files)
    chosen = [file for file in files if _compat.belongs_to(builder, file.name)]
    # A folder of images may have one large table of their labels.
    bulk = bulk_of([file for file in files if builder in BUILDERS or stem_of(file) != "metadata"])
    if chosen and are_beside(chosen, bulk):
        builder = _commonest(bulk)
    if builder is not None and builder not in BUILDERS:
        raise UnsupportedError("its files are media, or of an unknown kind")
    return builder


def _commonest(files: list[File]) -> str | None:
    """The stock builder for the commonest ending. None if a format that only we read is commoner."""
    builder = _compat.builder_by_names([file.name for file in files])
    zips = list(filter(is_zip, files))
    tars = (file for file in files if _compat.belongs_to(builder, file.name) and not is_zip(file))
    if builder == "webdataset" and len(zips) > len(list(tars)):
        builder = _compat.builder_by_names([name for one in zips[:_ZIPS_LOOKED_IN] for name in member_names(one)])
    rare = (file for file in files if _is_rare(file) and suffix_of(file) in SUFFIXES)
    only_ours = sum(not _compat.builder_by_names([file.name]) for file in rare)
    if only_ours and only_ours >= sum(_compat.belongs_to(builder, file.name) for file in files):
        return None
    return builder or "unknown"


def _is_rare(file: File) -> bool:
    """A quick test that spares asking stock about each of thousands of files."""
    return suffix_of(file) not in (".parquet", ".jsonl", ".json", ".csv", ".txt", ".arrow")


def of_builder(files: list[File], builder: str | None) -> list[File]:
    """A folder's files that have one of the builder's endings."""
    if builder is None:
        return [file for file in _of_known_formats(files) if _is_rare(file)]
    kept, others = list[File](), list[File]()
    for file in files:
        (kept if _compat.belongs_to(builder, file.name) else others).append(file)
    stems = set(map(stem_of, kept))  # a file of the same name in another format is a copy
    large = [file for file in _of_known_formats(others) if file.size > SMALL_BYTES and stem_of(file) not in stems]
    if kept and large:
        advice = 'name the data with data_files=, or mix formats with load_dataset("reshard", data_files=...)'
        if _family(large[0]) not in ("text", *_ARCHIVES) and _bytes(large) >= _bytes(kept) / 10:
            raise DataError(
                printable(f"this folder has data in two formats, such as {kept[0].name} and {large[0].name}; {advice}")
            )
        warn(f"{len(large)} file(s), such as {large[0].name}, are left out of this folder of {builder} files; {advice}")
    return kept


def refuse_splits_of_side_files(in_splits: list[File], list_folder: Callable[[], list[File]]) -> None:
    """Stock finds splits by words in names, and would take `train_stats.csv` for all the data of its folder."""
    if not in_splits or any(_PLAIN_STEM.fullmatch(stem_of(file)) for file in in_splits):
        return
    bulk = bulk_of(list_folder())
    if are_beside(in_splits, bulk) and _family(in_splits[0]) != _family(bulk[0]):
        raise DataError(
            printable(
                f"only small files such as {in_splits[0].name} are named after a split, and not {bulk[0].name}; "
                "name the data with data_files="
            )
        )


def with_members(files: list[File], format: str | None, index: Index) -> list[File]:
    """`files`, with each zip replaced by its data files. `format` is the one that was stated, or a builder's name."""
    if not any(map(is_zip, files)):
        return files
    depth = REQUESTS_AT_ONCE if files[0].remote else 0
    found = ahead(lambda file: _data_in(file, format, index) if is_zip(file) else [file], files, depth)
    return [member for members in found for member in members]


def _data_in(archive: File, format: str | None, index: Index) -> list[File]:
    entries = member_names(archive, index)
    names = [name for name in entries if format == "text" or not is_side_name(name.rpartition("/")[2])]
    kinds = {name: SUFFIXES.get(suffix_of(replace(archive, url=f"/{name}"))) for name in names}
    if format:
        alike = {"json", "jsonl"} if FORMATS[format].is_json else {format}
        names = [name for name in names if kinds[name] in alike] or names
    else:
        known = [name for name in names if kinds[name] not in (None, *_NEED_OTHER_FILES)]
        if names and 2 * len(known) <= len(names):
            raise UnsupportedError(f"{archive.name}: this zip holds media or unknown files; for data, state format=")
        names = [name for name in known if kinds[name] != "text"] or known  # text beside other data is notes

    def is_plain_needed(name: str) -> bool:
        kind = kinds[name] or format
        return name.lower().endswith(tuple(CODEC_SUFFIXES)) or bool(kind and FORMATS[kind].reader.columnar)

    return [member_file(archive, name, entries[name], is_plain_needed(name)) for name in names]
