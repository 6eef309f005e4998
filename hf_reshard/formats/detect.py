"""Which format a file is in: by `format=`, then by its name, then by its first bytes."""

import codecs
import re
from dataclasses import replace
from typing import Any

from hf_reshard.errors import DataError, UnsupportedError
from hf_reshard.formats import encoding as encodings
from hf_reshard.formats.base import FormatOptions, Reader
from hf_reshard.formats.content import Content
from hf_reshard.formats.framed_text import OpenedText
from hf_reshard.formats.json.lines import LooseJsonReader
from hf_reshard.formats.table import FORMATS, format_name
from hf_reshard.formats.tar.headers import has_tar_magic
from hf_reshard.schema import jsontext
from hf_reshard.sizes import KIB, MIB
from hf_reshard.storage import reading
from hf_reshard.storage.codecs import codec_of
from hf_reshard.storage.files import File
from hf_reshard.storage.index import Index

_FOREIGN = {b"PK\x03\x04": "a zip archive or a spreadsheet", b"\x04\x22\x4d\x18": "lz4", b"\xd0\xcf\x11\xe0": "Excel"}


def open_reader(file: File, options: FormatOptions, index: Index) -> Reader:
    """The reader for a file: by the stated format, else by its name, else by its first bytes."""
    name = format_name(file, options) or ("mds" if ".mds." in file.name else None)
    if name is None and re.search(r"\.ds(\.index|\.loss|\.metadata)?$", file.name):
        raise DataError(f"{file.name}: datatrove's token files aren't read; of token files, only Megatron's are")
    if name and FORMATS[name].reader.columnar:
        return _open_columnar(name, file, index)
    held = first_bytes(file, index)
    has_no_options = (options.encoding, options.field, options.loose) == (None, None, False)
    if name == "jsonl" and has_no_options and held.startswith(b'{"') and b"\n" in held:
        # The usual case needs no closer look, which matters with many small files.
        content = Content(file, index, held=held)
        return FORMATS[name].reader(OpenedText(content, encodings.Encoding(content, "utf-8"), options))
    _refuse_foreign(file, held)
    content = Content(file, index, codec_of(held), None, held)
    if name is None:
        for format in FORMATS.values():
            if held.startswith(format.magic):
                return format.reader(file, index)
        name = "webdataset" if has_tar_magic(content.head(512)) else None
    if name and FORMATS[name].is_binary:
        return FORMATS[name].reader(content, options)
    return _open_textual(name, content, options)


def _open_columnar(name: str, file: File, index: Index) -> Reader:
    """If that fails, the file's first bytes may give a better reason."""
    try:
        return FORMATS[name].reader(file, index)
    except DataError:
        if FORMATS[name].packs_itself:
            raise
        head = reading.read(file, 0, 512)
        _refuse_foreign(file, head)
        if codec_of(head):
            raise UnsupportedError(f"{file.name}: a compressed {name} file can't be cut; unpack it") from None
        raise


def first_bytes(file: File, index: Index) -> bytes:
    """Enough to tell its format or codec. The index keeps those of a remote file."""
    packed = file.seems_compressed
    if not file.remote:
        size = file.size if file.size <= 8 * KIB else 512
        return reading.read(file, 0, 64 if packed else size)
    if file.size <= 64 * KIB and not packed:
        return reading.read(file, 0, file.size)
    if (head := index.get_bytes(file, "head")) is None:
        head = reading.read(file, 0, 512)
        index.put_bytes(file, "head", head)
    return head


def _refuse_foreign(file: File, head: bytes) -> None:
    if head.startswith(b"version https://git-lfs"):
        raise DataError(f"{file.name}: a Git LFS pointer, not the data; fetch it with `git lfs pull`")
    for magic, what in _FOREIGN.items():
        if head.startswith(magic):
            raise UnsupportedError(f"{file.name}: this is {what}, which can't be cut; unpack or convert it")


def _open_textual(name: str | None, content: Content, options: FormatOptions) -> Reader:
    file = content.file

    def look() -> list[Any]:
        """The encoding, the offset past any byte-order mark, the format's name, and the newline."""
        head = content.head(512)
        if content.codec and codec_of(head):
            raise DataError(f"{file.name}: it is compressed twice; unpack it once")
        found = encodings.from_head(head, options.encoding, file.name)
        text = replace(content, recode=found) if encodings.needs_recoding(found) else content
        head = text.head(512) if text.recode else head
        if has_tar_magic(head):
            raise UnsupportedError(f"{file.name}: this is a tar archive; unpack it, or load it as webdataset")
        start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
        kind = _textual_format(name, text, head, start, options)
        if kind != "json" and b"\n" not in head and b"\r" in head:
            head = text.head(64 * KIB)
        old_mac = b"\n" not in head and b"\r" in head
        return [found, start, kind, "\r" if old_mac else "\n"]

    # A compressed file's head costs a whole cell, and a `.json` may need a long look, so those are kept.
    costly = file.size > 64 * KIB and (content.codec or name in (None, "json"))
    key = f"look-{name}-{options.encoding}-{options.field}"
    found, start, kind, newline = content.index.once(file, key, look) if costly else look()
    if encodings.needs_recoding(found):
        content, found = replace(content, recode=found), "utf-8"
    encoding = encodings.Encoding(content, found or ("utf-8" if FORMATS[kind].is_json else None))
    reader = LooseJsonReader if kind == "jsonl" and options.loose else FORMATS[kind].reader
    return reader(OpenedText(content, encoding, options, start, newline.encode()))


def _textual_format(name: str | None, content: Content, head: bytes, start: int, options: FormatOptions) -> str:
    """JSON and JSON Lines are told apart by their text, as is any file whose name says nothing."""
    if name and not FORMATS[name].is_json:
        return name
    body = head[start:].lstrip()
    if name is None and body and not body.startswith((b"{", b"[")):
        if b"\0" in head:
            raise UnsupportedError(f"{content.file.name}: not in a known format; the formats are {', '.join(FORMATS)}")
        lines = head.splitlines()[:-1]
        counts = [{line.count(sep) for line in lines} for sep in (b",", b"\t", b";")]
        has_even_columns = any(len(seen) == 1 and 0 not in seen for seen in counts)
        return "csv" if len(lines) > 2 and has_even_columns else "text"
    if options.field is not None:
        return "json"
    if name == "jsonl":
        is_one_array = body.startswith(b"[") and not re.search(rb"\]\s*\n\s*\[", content.head(64 * KIB))
        return "json" if is_one_array or re.match(rb"\[\s*\{|\{\s*\n\s+\"", body) else "jsonl"
    if not body.startswith(b"{"):
        return "json"
    for size in (512, 64 * KIB, 4 * MIB):
        line, newline, _ = content.head(size)[start:].lstrip().partition(b"\n")
        if newline:
            try:
                jsontext.loads(line.decode(errors="replace"))
            except (ValueError, RecursionError):
                break
            return "jsonl"
    return "json"
