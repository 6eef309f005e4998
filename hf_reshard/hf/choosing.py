"""Which of a folder's files are its data, as stock `datasets` would choose them."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from hf_reshard.errors import UnsupportedError, warn
from hf_reshard.formats.base import suffix_of
from hf_reshard.formats.finding import find_files
from hf_reshard.formats.table import FORMATS, SUFFIXES
from hf_reshard.hf import _compat
from hf_reshard.sizes import KIB
from hf_reshard.storage import compression, reading
from hf_reshard.storage.files import Access, File, location_of
from hf_reshard.storage.zips import is_zip, member_names

BUILDERS = ("json", "csv", "text", "parquet", "arrow", "webdataset")  # the stock builders whose work we do
_SMALL_BYTES = 64 * KIB  # statistics and notes are smaller, and are left out without a word
_ARCHIVES, _ZIPS_LOOKED_IN = ("webdataset", "zip"), 10


class Optional(str):
    """A pattern that may match nothing: one that was guessed, or a glob in a card."""


def find_matching(patterns: Sequence[str], access: Access, format: str | None, side_files: bool = False) -> list[File]:
    """The files of all patterns, each once."""
    found: dict[str, File] = {}
    for pattern in patterns:
        with suppress(*[FileNotFoundError] if isinstance(pattern, Optional) else []):
            found.update((file.url, file) for file in find_files([pattern], access, format, side_files))
    return list(found.values())


def for_builder(patterns: Sequence[str], access: Access, format: str | None, builder: str | None) -> list[File]:
    """One split's files, for a stock `builder`'s name, or with None for "reshard"."""
    side_files = builder == "text"  # stock reads a licence as text, and fails on it as anything else
    if not any(isinstance(pattern, Optional) for pattern in patterns):
        try:
            return find_files(patterns, access, format, side_files)
        except FileNotFoundError as error:
            globs = [Optional(pattern) if "*" in pattern else pattern for pattern in patterns]
            if not builder or not (files := find_matching(globs, access, format, side_files)):
                raise
            warn(f"{error}. The other patterns are read")
            return files
    files = find_matching(patterns, access, format, side_files)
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
    return head.lstrip().startswith(starts) or bool(compression.codec_of(head)) or head.startswith(b"PK")


def _of_known_formats(files: list[File]) -> list[File]:
    """Beside plain data files, text files are notes and archives are copies. Beside archives, small text is notes."""
    data, archives, texts = list[File](), list[File](), list[File]()
    for file in files:
        if kind := SUFFIXES.get(suffix_of(file), "zip" if is_zip(file) else None):
            (texts if kind == "text" else archives if kind in _ARCHIVES else data).append(file)
    if data:
        return data
    return archives if archives and all(file.size <= _SMALL_BYTES for file in texts) else texts


def builder_for(files: list[File]) -> str | None:
    """The stock builder for a folder: that of its commonest ending. None if a format that only we read is commoner."""
    builder = _compat.builder_by_names([file.name for file in files])
    zips = list(filter(is_zip, files))
    if builder == "webdataset" and len(zips) > sum(
        _compat.belongs_to(builder, f.name) and not is_zip(f) for f in files
    ):
        builder = _compat.builder_by_names([name for one in zips[:_ZIPS_LOOKED_IN] for name in member_names(one)])
    ours = Counter(
        suffix_of(file) in SUFFIXES and not _compat.builder_by_names([file.name]) for file in files if _is_rare(file)
    )
    if ours[True] and ours[True] >= sum(_compat.belongs_to(builder, file.name) for file in files):
        return None
    if builder not in BUILDERS:
        raise UnsupportedError("its files are media, or of an unknown kind")
    return builder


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
    if large := [file.name for file in _of_known_formats(others) if file.size > _SMALL_BYTES]:
        warn(
            f"{len(large)} file(s), such as {large[0]}, are left out, since this is a folder of {builder} files; "
            'to mix formats, use load_dataset("reshard", data_files=...)'
        )
    return kept
