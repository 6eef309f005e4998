"""Where records end in a stream of bytes: at newlines, outside CSV quotes, or between JSON values."""

from typing import Protocol

import numpy as np

from hf_reshard.sizes import KIB

Offsets = np.ndarray
_NONE = np.empty(0, np.int64)
_PIECE = 120 * KIB


def offsets_of(array: np.ndarray, byte: int, *others: int) -> Offsets:
    """Where any of these bytes is.

    It finds the words of eight bytes that hold one, and then looks inside those: a third faster than `flatnonzero`.
    It goes piece by piece, since the allocator gives a large mask back to the system, to be paged in again.
    """

    def mask(part: np.ndarray) -> np.ndarray:
        found = part == byte
        for other in others:
            found |= part == other
        return found

    if (whole := len(array) // 8 * 8) < 4 * KIB:
        return mask(array).nonzero()[0]
    holds_one = np.empty(whole // 8, bool)
    for start in range(0, whole, _PIECE):
        stop = min(start + _PIECE, whole)
        np.not_equal(mask(array[start:stop]).view(np.uint64), 0, out=holds_one[start // 8 : stop // 8])
    words = holds_one.nonzero()[0]
    inside = mask(array[:whole].view(np.uint64)[words].view(np.uint8)).nonzero()[0]
    found = words[inside >> 3] * 8 + (inside & 7)
    return found if whole == len(array) else np.concatenate((found, mask(array[whole:]).nonzero()[0] + whole))


class Framing(Protocol):
    """Finds the ends of records in bytes that are fed to it in order."""

    finished: bool  # the rest of the file holds no records

    def feed(self, data: bytes, start: int = 0, stop: int | None = None) -> Offsets:
        """Offsets just past each record end in `data[start:stop]`, which follows what was fed before."""

    def unfinished(self) -> str | None:
        """Why the file can't end here, if it can't."""


class Lines:
    """A record ends at every `newline` byte, so framing can start anywhere."""

    finished = False

    def __init__(self, newline: bytes) -> None:
        self.newline = newline

    def feed(self, data: bytes, start: int = 0, stop: int | None = None) -> Offsets:
        return offsets_of(np.frombuffer(data, np.uint8)[start:stop], self.newline[0]) + 1

    def unfinished(self) -> None:
        return None


class QuotedLines:
    """CR and LF outside quotes. As in Python's `csv` and in pyarrow, a quote opens only at the start of a field."""

    finished = False

    def __init__(self, sep: bytes, quote: bytes) -> None:
        self._quote = quote
        self._field_start = np.zeros(256, bool)
        self._field_start[list(sep + b"\r\n")] = True
        self._inside = 0
        self._may_open = True  # whether a quote as the next byte would open a field, or double a closing quote

    def feed(self, data: bytes, start: int = 0, stop: int | None = None) -> Offsets:
        array = np.frombuffer(data, np.uint8)[start:stop]
        marks = offsets_of(array, 10, *(byte for byte in (13, *self._quote) if data.find(byte, start, stop) >= 0))
        is_quote = array.take(marks) == self._quote[0] if self._quote else np.zeros(len(marks), bool)
        ends, quotes = marks.compress(~is_quote), marks.compress(is_quote)
        quotes = self._active(array, quotes) if len(quotes) else quotes
        if self._inside or len(quotes):
            ends = ends[np.searchsorted(quotes, ends) % 2 == self._inside]
        self._inside ^= len(quotes) % 2
        self._may_open = self._field_start[array[-1]] or len(quotes) > 0 and quotes[-1] == len(array) - 1
        return ends + 1

    def _active(self, array: np.ndarray, quotes: Offsets) -> Offsets:
        """The quotes that open or close, without those that are plain characters in an unquoted field."""
        before = array[quotes - 1]
        at_start, doubled = self._field_start[before], before == self._quote[0]
        if quotes[0] == 0:
            at_start[0], doubled[0] = self._may_open, False
        if (at_start | doubled)[self._inside :: 2].all():
            return quotes
        active: list[int] = []
        for offset, opens in zip(quotes.tolist(), at_start.tolist(), strict=True):
            if (len(active) + self._inside) % 2 or opens or active and active[-1] == offset - 1:
                active.append(offset)
        return np.array(active, np.int64)

    def unfinished(self) -> str | None:
        return "a quote is never closed (pass quotechar=None if quotes are plain text)" if self._inside else None


_STEP = np.zeros(256, np.int8)
_STEP[list(b"[{")], _STEP[list(b"]}")] = 1, -1


class JsonScanner:
    """Finds brackets, commas and colons outside strings, with the depth after each."""

    def __init__(self) -> None:
        self.depth = 0
        self._in_string = self._escaped = False

    def scan(self, data: bytes) -> tuple[Offsets, np.ndarray, np.ndarray]:
        if self._escaped:
            data = b"_" + data[1:]
        if b"\\" in data:
            data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self._escaped = data.endswith(b"\\")
        array = np.frombuffer(data, np.uint8)
        folded = array | 32  # '[' becomes '{', and ']' becomes '}'
        offsets = np.flatnonzero((folded == 123) | (folded == 125) | (array == 44) | (array == 58) | (array == 34))
        marks = array[offsets]
        inside = (np.cumsum(marks == 34) + self._in_string) % 2 == 1
        if len(marks):
            self._in_string = bool(inside[-1])
        outside = ~inside & (marks != 34)
        offsets, marks = offsets[outside], marks[outside]
        depths = np.cumsum(_STEP[marks], dtype=np.int64) + self.depth
        if len(depths):
            self.depth = int(depths[-1])
        return offsets, marks, depths


class JsonValues:
    """The items of an array (each ends with its comma or the closing bracket), or objects one after another."""

    def __init__(self, array: bool, alone: bool) -> None:
        self._array, self._alone = array, alone
        self._scanner = JsonScanner()
        self._closed = self.finished = False

    def feed(self, data: bytes, start: int = 0, stop: int | None = None) -> Offsets:
        if self._closed:
            return _NONE
        offsets, marks, depths = self._scanner.scan(data[start:stop])
        if not self._array:
            return offsets[(depths <= 0) & (_STEP[marks] < 0)] + 1
        ends = (depths == 0) & (marks == 44)
        if len(closing := np.flatnonzero(depths < 0)):
            # What follows an array that is the whole file stays in view, so that it isn't lost in silence.
            self._closed, self.finished = True, not self._alone
            ends[closing[0]], ends[closing[0] + 1 :] = True, False
        return offsets[ends] + 1

    def unfinished(self) -> str | None:
        return "the file ends before its array is closed" if self._array and not self._closed else None
