"""A text file's encoding: stated, marked, or settled once for the whole file by charset_normalizer."""

import codecs
import math
import re
from dataclasses import dataclass

import charset_normalizer

from hf_reshard.errors import DataError, warn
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
_SAMPLE_BYTES = 64 * KIB
_PAST_ASCII = re.compile(rb"[\x80-\xff]")
_LAST_CHARACTER = re.compile(rb"[\xc0-\xff][\x80-\xbf]{0,3}\Z")
_WORD = re.compile(rb"[A-Za-z\x80-\xff]+")
_LETTER = re.compile(rb"[\xc0-\xd6\xd8-\xf6\xf8-\xff]")  # of Windows-1252, beyond ASCII
# The library's measure of mess, on words with such letters. Western languages stay below it, and Cyrillic, Greek,
# Arabic, Chinese, Japanese and Korean that are read as Windows-1252 lie above.
_MOST_MESS = 0.45
# A common character in UTF-8. As Windows-1252 it would be a letter followed by signs, such as "Ã©".
_UTF8_CHARACTER = re.compile(rb"[\xc2-\xc5\xce-\xd1\xd7-\xd9][\x80-\xbf]|[\xe0-\xf4][\x80-\xbf]{2}")


def from_head(head: bytes, stated: str | None, file: str) -> str | None:
    """The encoding's name, or None for one that is built on ASCII, which its first bytes can't tell apart."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    if stated:
        return codecs.lookup(stated).name.removesuffix("-sig")
    return _guess(head, _WIDE, 0.2, file) if b"\0" in head else None  # only UTF-16 and UTF-32 put zero bytes in text


def _guess(sample: bytes, candidates: list[str], most_mess: float, file: str) -> str | None:
    """The one of `candidates` that the sample is in. None for UTF-8, or if none fits: reading then names a bad byte."""
    matches = charset_normalizer.from_bytes(sample, cp_isolation=["utf_8", *candidates], threshold=most_mess)
    best = matches.best()
    if best is None or best.encoding == "utf_8":
        return None
    name = codecs.lookup(best.encoding).name
    warn(f'{file}: not UTF-8, so read as {name}; state it with encoding="{name}"')
    return name


def _has_utf8_line(data: bytes) -> bool:
    """Whether a line is UTF-8 beyond ASCII, which text in another encoding all but never is."""
    lines = data.splitlines() if _UTF8_CHARACTER.search(data) else []
    return any(_UTF8_CHARACTER.search(line) and _is_utf8(line) for line in lines)


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data


def needs_recoding(encoding: str | None) -> bool:
    """False where a newline, quote or comma byte always means that character."""
    return encoding is not None and not _SINGLE_BYTE.fullmatch(encoding)


@dataclass
class Encoding:
    """Turns a file's records into UTF-8."""

    content: Content
    name: str | None  # None until the first text that isn't ASCII makes it matter
    _is_guessed: bool = False

    def is_utf8(self, data: bytes | memoryview) -> bool:
        """Whether `data` is to be read as UTF-8 just as it is."""
        if self.name is None:
            if bytes(data).isascii():
                return True
            # Asked of the file rather than of the rows at hand, so that every consumer gets the same answer.
            words = self.content.index.once(self.content.file, "words-past-ascii", self._words_past_ascii)
            sample = bytes.fromhex(words)
            most_mess = _MOST_MESS if _LETTER.search(sample) else math.inf  # signs alone, such as €, look like a mess
            self.name = _guess(sample, ["cp1252"], most_mess, self.content.file.name) or "utf-8"
            self._is_guessed = True
        return self.name == "utf-8"

    def utf8(self, data: bytes) -> bytes:
        """Raises UnicodeDecodeError for bytes that are not text in this encoding."""
        if data.isascii():
            return data
        if self.is_utf8(data):
            data.decode()
            return data
        if self._is_guessed and _has_utf8_line(data):
            raise DataError(
                f"{self.content.file.name}: some lines are UTF-8 and some are not; state encoding=. With "
                'encoding="utf-8", on_bad_rows="skip" passes over the others'
            )
        return data.decode(self.name or "").encode()

    def _words_past_ascii(self) -> str:
        """In hexadecimal: the words to judge by, from where the file first leaves ASCII. Empty if they are UTF-8."""
        text = b""
        for segment in self.content.segments(0, self.content.file.size << SHIFT, _SAMPLE_BYTES, _SAMPLE_BYTES):
            text += segment.data
            if text.isascii():
                text = text[-100:]  # the start of a word
            elif (first := _PAST_ASCII.search(text)) and len(text) > first.start() + _SAMPLE_BYTES:
                text = _LAST_CHARACTER.sub(b"", text[: first.start() + _SAMPLE_BYTES])  # which may be cut
                break
        if _is_utf8(text) or _has_utf8_line(text):
            return ""
        words = [word for word in dict.fromkeys(_WORD.findall(text)) if not word.isascii()]
        return b" ".join([word for word in words if _LETTER.search(word)] or words).hex()


def not_text(error: UnicodeDecodeError) -> str:
    name = "UTF-8" if error.encoding == "utf-8" else "text in its encoding"
    return f"not valid {name} (byte 0x{error.object[error.start]:02x}; state encoding= if it is another)"
