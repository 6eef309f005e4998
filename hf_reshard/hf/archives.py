"""Which members of a zip archive are its data."""

from dataclasses import replace

from hf_reshard.errors import UnsupportedError
from hf_reshard.formats.base import suffix_of
from hf_reshard.formats.side_files import is_side_name
from hf_reshard.formats.table import FORMATS, SUFFIXES
from hf_reshard.storage.codecs import CODEC_SUFFIXES
from hf_reshard.storage.files import File
from hf_reshard.storage.index import Index
from hf_reshard.storage.reading import REQUESTS_AT_ONCE, ahead
from hf_reshard.storage.zips import is_zip, member_file, member_names

_NEED_OTHER_FILES = ("megatron", "mds")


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
