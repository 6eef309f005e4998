"""The members of a tar file, from its chain of headers. `tarfile` is slower, and can't start midway.

A member is a header of 512 bytes, and then its data, padded to a multiple of 512. Of the header, these bytes are read:

    0-99  name     124-135  size     148-155  checksum     156  kind     257-262  "ustar"     345-499  name's folder

A long name, or a PAX record, comes as a member of its own kind just before the one that it describes.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple
from zlib import adler32

from hf_reshard.formats.tar.stream import ByteStream
from hf_reshard.sizes import MIB

BLOCK = 512
_ZEROS = bytes(BLOCK)
_REGULAR, _LONG_NAME, _PAX, _SPARSE = b"0\x007", ord("L"), b"xX", ord("S")
_DESCRIBE_THE_NEXT, _HAVE_NO_DATA, _LINKS = b"LKxX", b"123456", b"12"
_LONGEST_DESCRIPTION = 16 * MIB
_PAX_RECORD = re.compile(rb"(\d+) ([^=]+)=")
_ADLER_MODULUS = 65_521


class BadTar(ValueError):
    """Its arguments are the offset and the cause."""


class CutTar(BadTar):
    """The file ends too early."""


class Member(NamedTuple):
    """A regular file, or a link to one. When it is given, the source is at its data."""

    position: int  # of its first header, which may be one that holds a long name
    offset: int
    name: str
    size: int
    is_link: bool


def has_tar_magic(data: bytes, at: int = 0) -> bool:
    """Whether the block at `at` has the word that POSIX and GNU put in every header."""
    return data[at + 257 : at + 262] == b"ustar"


def is_header(block: bytes) -> bool:
    """By its checksum: the sum of its bytes, which is the lower half of an Adler checksum."""
    try:
        stated = int(block[148:156].strip(b" \0"), 8)
    except ValueError:
        return False
    return (
        len(block) == BLOCK
        and ((adler32(block, 0) & 0xFFFF) - sum(block[148:156]) + 256 - stated) % _ADLER_MODULUS == 0
    )


def members(source: ByteStream) -> Iterator[Member]:
    """From a header on, to the end of the file."""
    has_ended, first, described = False, None, dict[bytes, bytes]()
    while True:
        place = source.position(), source.offset
        header = source.read(BLOCK)
        if header == _ZEROS or (has_ended and not header.strip(b"\0")):
            if len(header) < BLOCK:
                return
            has_ended = True
            continue
        if len(header) < BLOCK:
            raise CutTar(place[1], "it is cut short")
        if not is_header(header):
            raise BadTar(place[1], "no header is where one must be")
        first, kind, size = first or place, header[156], _size(header, described, place[1])
        end = place[1] + BLOCK + (0 if kind in _HAVE_NO_DATA else -(-size // BLOCK) * BLOCK)
        if kind in _DESCRIBE_THE_NEXT:
            described |= _description(kind, source, size, place[1])
        else:
            if kind == _SPARSE or any(key.startswith(b"GNU.sparse") for key in described):
                raise BadTar(place[1], "it holds a sparse file; write it without --sparse")
            if kind in _REGULAR or kind in _LINKS:
                yield Member(*first, _name(header, described), size, kind in _LINKS)
            has_ended, first, described = False, None, {}
        source.skip(end - source.offset)


def _size(header: bytes, described: dict[bytes, bytes], offset: int) -> int:
    try:
        if b"size" in described and header[156] not in _DESCRIBE_THE_NEXT:
            size = int(described[b"size"])
        elif header[124] == 128:  # GNU writes a size that is too large for octal digits in binary
            size = int.from_bytes(header[125:136])
        else:
            size = int(header[124:136].strip(b" \0") or b"0", 8)
    except ValueError:
        size = -1
    if size < 0:
        raise BadTar(offset, "a member has no size")
    return size


def _name(header: bytes, described: dict[bytes, bytes]) -> str:
    if not (name := described.get(b"path")):
        name = header[:100].partition(b"\0")[0]
        if header[345] and header[257:263] == b"ustar\0":
            name = header[345:500].partition(b"\0")[0] + b"/" + name
    return name.decode(errors="backslashreplace")


def _description(kind: int, source: ByteStream, size: int, offset: int) -> dict[bytes, bytes]:
    """Of the next member: GNU's long name, or PAX's records."""
    if size > _LONGEST_DESCRIPTION:
        raise BadTar(offset, "a header is too long")
    data, found, at = source.read(size), {}, 0
    if kind == _LONG_NAME:
        return {b"path": data.partition(b"\0")[0]}
    while kind in _PAX and (record := _PAX_RECORD.match(data, at)) and (length := int(record[1][:12])):
        found[record[2]] = data[record.end() : at + length - 1]
        at += length
    return found
