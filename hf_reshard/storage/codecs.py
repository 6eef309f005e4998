"""The compression formats: how to recognise each, and a decoder for one frame of it."""

import bz2
import lzma
import re
import sys
from contextlib import suppress
from typing import Any, Protocol

from isal import igzip_lib

CODEC_SUFFIXES = {
    ".gz": "gzip",
    ".gzip": "gzip",
    ".bgz": "gzip",
    ".zst": "zstd",
    ".zstd": "zstd",
    ".bz2": "bz2",
    ".xz": "xz",
}

FRAME_MAGIC = {
    "gzip": re.compile(rb"\x1f\x8b\x08"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd"),
    # "BZh" alone is also text; a level and the mark of a block or of the stream's end follow it.
    "bz2": re.compile(rb"BZh[1-9](?:1AY&SY|\x17\x72\x45\x38\x50\x90)"),
    "xz": re.compile(rb"\xfd7zXZ\x00"),
}
_SKIPPABLE_ZSTD = re.compile(rb"[\x50-\x5f]\x2a\x4d\x18")
_LONGEST_GZIP_HEADER = 1 << 20
_BZ2_BLOCK_BYTES = 3_600_000  # as a decoder holds the largest


class Decoder(Protocol):
    @property
    def eof(self) -> bool: ...

    @property
    def unused_data(self) -> bytes: ...

    def decompress(self, data: bytes, max_length: int) -> bytes: ...


def codec_of(head: bytes) -> str | None:
    """The codec of a file that begins with `head` (ten bytes are enough)."""
    if _SKIPPABLE_ZSTD.match(head):
        return "zstd"
    return next((codec for codec, magic in FRAME_MAGIC.items() if magic.match(head)), None)


def history_bytes(head: bytes) -> int:
    """How much of its output a decoder must keep, for a file that begins with `head`. 0 where that is little.

    zstd keeps 2 MiB at its default level, 8 MiB at level 19, and 128 MiB or more under `--long`.
    """
    codec = codec_of(head)
    if codec == "zstd" and (frame := FRAME_MAGIC["zstd"].search(head)):
        return _zstd_window(head[frame.start() :])
    if codec == "xz" and len(head) > 12:
        # The first block's header ends with the dictionary's size, padding and a checksum (the .xz format, 3.1).
        code = head[12 : 12 + 4 * head[12]].rstrip(b"\0")[-1:]
        return (2 + code[0] % 2) << (min(code[0], 40) // 2 + 11) if code else 0
    return _BZ2_BLOCK_BYTES if codec == "bz2" else 0


def _zstd_window(header: bytes) -> int:
    """From a frame's header (RFC 8878, section 3.1.1.1)."""
    flags, descriptor = header.ljust(6, b"\0")[4:6]
    is_one_segment = flags & 0x20
    if is_one_segment:
        return stated_size(header) or 0
    exponent, eighths = divmod(descriptor, 8)
    return (8 + eighths) << (exponent + 7)


def stated_size(header: bytes) -> int | None:
    """Of the first zstd frame once decompressed, if its writer knew that."""
    zstd = zstd_module()
    with suppress(zstd.ZstdError):
        return zstd.get_frame_info(header).decompressed_size
    return None


def decoder(codec: str, location: str) -> Decoder:
    if codec == "gzip":
        return _GzipMember()
    if codec == "bz2":
        return bz2.BZ2Decompressor()
    if codec == "xz":
        return lzma.LZMADecompressor(lzma.FORMAT_XZ)
    zstd = zstd_module(f"{location} is compressed with zstd")
    # Files written with `zstd --long=31` need a larger window than the default allows.
    return zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: 31})


def zstd_module(why: str = 'compression="zstd" needs a package') -> Any:
    try:
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
    except ImportError as error:
        raise ImportError(f'{why}: pip install "hf_reshard[zstd]"') from error
    return zstd


class _GzipMember:
    """Reads the header itself, because ISA-L loses its place in one that arrives in two parts."""

    def __init__(self) -> None:
        self._header: bytes | None = b""
        self._body = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP_NO_HDR_VER)

    @property
    def eof(self) -> bool:
        return self._body.eof

    @property
    def unused_data(self) -> bytes:
        return self._body.unused_data

    def decompress(self, data: bytes, max_length: int) -> bytes:
        if self._header is not None:
            self._header += data
            size = _gzip_header_size(self._header)
            if size is None:
                return b""
            data, self._header = self._header[size:], None
        return self._body.decompress(data, max_length)


def _gzip_header_size(data: bytes) -> int | None:
    """None while the header is incomplete (RFC 1952, section 2.3)."""
    if not b"\x1f\x8b\x08".startswith(data[:3]) or len(data) > _LONGEST_GZIP_HEADER:
        raise ValueError("not the header of a gzip member")
    if len(data) < 12:
        return None
    flags, size = data[3], 10
    if flags & 4:
        size += 2 + int.from_bytes(data[10:12], "little")
    for text in (8, 16):
        if flags & text and not (size := data.find(b"\0", size) + 1):
            return None
    size += flags & 2
    return size if size <= len(data) else None
