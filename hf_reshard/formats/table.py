"""The formats. A new one is its reader and a line here: this is all that the rest of the package knows of each."""

from typing import Any, NamedTuple

from hf_reshard.formats.arrow import ArrowReader
from hf_reshard.formats.base import FormatOptions, suffix_of
from hf_reshard.formats.csv.reader import CsvReader
from hf_reshard.formats.json.document import JsonReader
from hf_reshard.formats.json.lines import JsonLinesReader
from hf_reshard.formats.mds.reader import MdsReader
from hf_reshard.formats.megatron import MegatronReader
from hf_reshard.formats.parquet.reader import ParquetReader
from hf_reshard.formats.tar.reader import WebDatasetReader
from hf_reshard.formats.text import TextReader
from hf_reshard.storage.files import File


class Format(NamedTuple):
    """All that code outside a reader knows of its format."""

    reader: Any  # a `ColumnarReader` is made from (file, index), a `TextualReader` from `OpenedText`; see `is_binary`
    suffixes: tuple[str, ...]
    magic: tuple[bytes, ...] = ()  # how a file of it begins, for one whose name says nothing
    is_json: bool = False  # its objects are subject to `nested`, and its text is never Windows-1252
    has_quotes: bool = False  # whether a byte starts a row depends on the quotes before it
    looks_back: bool = False  # it rereads a little before each window of a sample, to find where a row starts
    packs_itself: bool = False  # its reader handles a compression ending
    is_binary: bool = False  # its reader is made from (`Content`, options): bytes that may be compressed, but no text
    is_walked: bool = False  # only a walk from the file's start, or the index, says where a row starts
    revision: int = 0  # raised when a release finds other rows or columns in it, so that the index is not believed


FORMATS = {
    "jsonl": Format(JsonLinesReader, (".jsonl", ".ndjson", ".jsonlines"), is_json=True),
    "json": Format(JsonReader, (".json", ".geojson"), is_json=True, has_quotes=True),
    "csv": Format(CsvReader, (".csv", ".tsv", ".tab"), has_quotes=True, looks_back=True, revision=1),
    "text": Format(TextReader, (".txt", ".text")),
    "parquet": Format(ParquetReader, (".parquet", ".pq", ".parq"), (b"PAR1",)),
    "arrow": Format(ArrowReader, (".arrow", ".arrows", ".feather", ".ipc"), (b"ARROW1", b"\xff\xff\xff\xff")),
    "megatron": Format(MegatronReader, (".bin", ".idx")),
    "mds": Format(MdsReader, (".mds",), packs_itself=True),
    "webdataset": Format(WebDatasetReader, (".tar", ".tgz"), is_json=True, is_binary=True, is_walked=True, revision=1),
}
SUFFIXES = {suffix: name for name, format in FORMATS.items() for suffix in format.suffixes}


def revision_of(file: File, options: FormatOptions) -> str:
    """For the names of entries in the index. A file whose name says nothing may be in any format."""
    name = format_name(file, options)
    revision = FORMATS[name].revision if name else sum(format.revision for format in FORMATS.values())
    return f"-r{revision}" if revision else ""


def format_name(file: File, options: FormatOptions) -> str | None:
    """As stated, or by the file's name alone."""
    return options.format or SUFFIXES.get(suffix_of(file))
