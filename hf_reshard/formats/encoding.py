"""A text file's encoding: stated, marked, or settled once for the whole file by charset_normalizer."""

import codecs
import math
import re
from dataclasses import dataclass

import charset_normalizer

from hf_reshard.errors import warn
from hf_reshard.formats.content import Content
from hf_reshard.sizes import KIB
from hf_reshard.storage.files import SHIFT

_MARKS = [
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
]
_WIDE = ["utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be"]
_SINGLE_BYTE = re.compile(r"utf-8|ascii|cp125\d|iso8859-\d+|mac-roman|koi8-.|cp437|cp850")
_PAST_ASCII = re.compile(rb"[\x80-\xff][^\r\n]{0,1000}[\x80-\xbf]{0,3}")  # it ends on a whole character


def from_head(head: bytes, stated: str | None, file: str) -> str | None:
    """The encoding's name, or None for one that is built on ASCII, which its first bytes can't tell apart."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    if stated:
        return codecs.lookup(stated).name.removesuffix("-sig")
    found = _settled(head, file) if b"\0" in head else None
    return found if needs_recoding(found) else None


def _settled(sample: bytes, file: str) -> str:
    """The one guess at an encoding. Only UTF-16 and UTF-32 put zero bytes in text."""
    wide = b"\0" in sample
    matches = charset_normalizer.from_bytes(
        sample, cp_isolation=["utf_8", *(_WIDE if wide else ["cp1252"])], threshold=0.2 if wide else math.inf
    )
    # Other text is all but never valid UTF-8, though on a few odd words the library may rank Windows-1252 higher.
    names = [codecs.lookup(name).name for match in matches for name in match.could_be_from_charset]
    name = "utf-8" if not names or "utf-8" in names and not wide else names[0]
    if name != "utf-8":
        warn(f'{file}: not UTF-8, so read as {name}; state it with encoding="{name}"')
    return name


def needs_recoding(encoding: str | None) -> bool:
    """False where a newline, quote or comma byte always means that character."""
    return encoding is not None and not _SINGLE_BYTE.fullmatch(encoding)


@dataclass
class Encoding:
    """Turns a file's records into UTF-8."""

    content: Content
    name: str | None  # None until the first text that isn't ASCII makes it matter

    def is_utf8(self, data: bytes | memoryview) -> bool:
        """Whether `data` is to be read as UTF-8 just as it is."""
        if self.name is None:
            if bytes(data).isascii():
                return True
            # Asked of the file rather than of the rows at hand, so that every consumer gets the same answer.
            sample = self.content.index.once(self.content.file, "past-ascii", self._first_past_ascii)
            self.name = _settled(bytes.fromhex(sample), self.content.file.name)
        return self.name == "utf-8"

    def utf8(self, data: bytes) -> bytes:
        """Raises UnicodeDecodeError for bytes that are not text in this encoding."""
        if data.isascii():
            return data
        if self.is_utf8(data):
            data.decode()
            return data
        return data.decode(self.name or "").encode()

    def _first_past_ascii(self) -> str:
        """In hexadecimal: the file's first byte that isn't ASCII, and the words after it on its line."""
        found = b""
        for segment in self.content.segments(0, self.content.file.size << SHIFT, 64 * KIB, 64 * KIB):
            if found or not bytes(segment.data).isascii():
                found += segment.data
                if (match := _PAST_ASCII.search(found)) and match.end() < len(found):
                    break
        return match[0].replace(b"\0", b"").hex() if (match := _PAST_ASCII.search(found)) else ""


def not_text(error: UnicodeDecodeError) -> str:
    name = "UTF-8" if error.encoding == "utf-8" else "text in its encoding"
    return f"not valid {name} (byte 0x{error.object[error.start]:02x}; state encoding= if it is another)"
