"""A text file's encoding: stated, marked, or guessed with a warning."""

import codecs
import re
from dataclasses import dataclass

from hf_reshard.errors import warn
from hf_reshard.formats.content import Content
from hf_reshard.sizes import MIB
from hf_reshard.storage.files import SHIFT

_MARKS = [
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
]
_SINGLE_BYTE = re.compile(r"utf-8|ascii|cp125\d|iso8859-\d+|mac-roman|koi8-.|cp437|cp850")


def detect(head: bytes, stated: str | None, name: str) -> str | None:
    """The encoding's name, or None for UTF-8 that nothing vouches for."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    if stated:
        return codecs.lookup(stated).name.removesuffix("-sig")
    for encoding, high, low in (("utf-16-le", head[1::2], head[::2]), ("utf-16-be", head[::2], head[1::2])):
        if len(high) > 1 and high.count(0) > len(high) * 0.7 and 0 not in low[:16]:
            warn(f"{name}: read as {encoding}, though it has no byte-order mark; state it with encoding={encoding!r}")
            return encoding
    return None


def needs_recoding(encoding: str | None) -> bool:
    """False where a newline, quote or comma byte always means that character."""
    return encoding is not None and not _SINGLE_BYTE.fullmatch(encoding)


@dataclass
class Encoding:
    """Turns a file's records into UTF-8."""

    content: Content
    name: str | None
    may_guess: bool = False

    def utf8(self, data: bytes) -> bytes:
        """Raises UnicodeDecodeError for bytes that are not text in this encoding."""
        if data.isascii():
            return data
        try:
            text = data.decode(self.name or "utf-8")
        except UnicodeDecodeError:
            if self.name or not self.may_guess or not self._is_windows():
                raise
            return self.utf8(data)
        return data if self.name in (None, "utf-8") else text.encode()

    def _is_windows(self) -> bool:
        # Asked of the file rather than of the rows at hand, so that every consumer gets the same answer.
        content = self.content
        windows = not content.index.once(content.file, "has-utf8", self._has_utf8)
        self.name = "cp1252" if windows else "utf-8"
        if windows:
            warn(f'{content.file.name}: not UTF-8, so read as Windows-1252; state it with encoding="cp1252"')
        return windows

    def _has_utf8(self) -> bool:
        decoder, seen = codecs.getincrementaldecoder("utf-8")("ignore"), 0
        for segment in self.content.segments(0, self.content.file.size << SHIFT, MIB, MIB):
            if not decoder.decode(segment.data[: 64 * MIB - seen]).isascii():
                return True
            if (seen := seen + len(segment.data)) >= 64 * MIB:
                break
        return False


def not_text(error: UnicodeDecodeError) -> str:
    name = "UTF-8" if error.encoding == "utf-8" else "text in its encoding"
    return f"not valid {name} (byte 0x{error.object[error.start]:02x}; state encoding= if it is another)"
