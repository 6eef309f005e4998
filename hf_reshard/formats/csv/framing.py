"""Where a CSV's records end: at newlines outside quotes."""

import numpy as np

from hf_reshard.formats.framing import Offsets, offsets_of

QUOTE_ADVICE = "if quotes are plain text, pass quoting=3 (or quotechar=None)"


class QuotedLines:
    """CR and LF outside quotes. As in Python's `csv` and in pyarrow, a quote opens only at the start of a field."""

    finished = False

    def __init__(self, sep: bytes, quote: bytes) -> None:
        self._quote = quote
        self._field_start = np.zeros(256, bool)
        self._field_start[list(sep + b"\r\n")] = True
        self._may_follow_quote = self._field_start.copy()
        self._may_follow_quote[list(quote)] = True
        self._inside = 0
        self._may_open = True  # whether a quote as the next byte would open a field, or double a closing quote
        # What may be a sign of stray quotes, for the reader to look into.
        self.joins_lines = False  # whether a newline has been seen inside quotes
        self.suspect_runs = 0  # how many of the next runs of records may hold text just after a closing quote

    def feed(self, data: bytes, start: int = 0, stop: int | None = None) -> Offsets:
        array = np.frombuffer(data, np.uint8)[start:stop]
        marks = offsets_of(array, 10, *(byte for byte in (13, *self._quote) if data.find(byte, start, stop) >= 0))
        is_quote = array.take(marks) == self._quote[0] if self._quote else np.zeros(len(marks), bool)
        ends, quotes = marks.compress(~is_quote), marks.compress(is_quote)
        quotes = self._active(array, quotes) if len(quotes) else quotes
        if self._inside or len(quotes):
            outside = ends[np.searchsorted(quotes, ends) % 2 == self._inside]
            self.joins_lines = self.joins_lines or len(outside) < len(ends)
            ends = outside
            self._check_closing(array, quotes[1 - self._inside :: 2])
        self._inside ^= len(quotes) % 2
        self._may_open = self._field_start[array[-1]] or (len(quotes) > 0 and quotes[-1] == len(array) - 1)
        return ends + 1

    def _check_closing(self, array: np.ndarray, closing: Offsets) -> None:
        # A quote that is the very last byte is followed by something unknown, and counts as suspect too.
        after = array.take(closing + 1, mode="clip")
        if len(closing) and (closing[-1] + 1 == len(array) or not self._may_follow_quote[after].all()):
            self.suspect_runs = 2  # its record may end in these bytes, or in later ones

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
            if (len(active) + self._inside) % 2 or opens or (active and active[-1] == offset - 1):
                active.append(offset)
        return np.array(active, np.int64)

    def unfinished(self) -> str | None:
        return f"a quote is never closed ({QUOTE_ADVICE})" if self._inside else None


class EscapedLines(QuotedLines):
    """With an escape character or comments, which can hide a quote. It visits each special byte, so it is slower."""

    def __init__(self, sep: bytes, quote: bytes, escape: bytes, comment: bytes) -> None:
        super().__init__(sep, quote)
        self._escape, self._comment = escape, comment
        self._in_comment = False
        self._escaped = -1  # the offset of the byte that the last escape character hides

    def feed(self, data: bytes, start: int = 0, stop: int | None = None) -> Offsets:
        array, ends = np.frombuffer(data, np.uint8)[start:stop], []
        marks = offsets_of(array, 10, 13, *self._quote, *self._escape, *self._comment)
        closed = -2
        for offset, byte in zip(marks.tolist(), array[marks].tolist(), strict=True):
            if offset == self._escaped:
                continue
            if byte in b"\r\n":
                self._in_comment = False
                self.joins_lines = self.joins_lines or bool(self._inside)
                ends += [] if self._inside else [offset + 1]
            elif self._in_comment:
                continue
            elif byte in self._escape:
                self._escaped = offset + 1
            elif byte in self._quote and self._inside:
                self._inside, closed = 0, offset
                self._check_closing(array, np.array([offset]))
            elif byte in self._quote:
                self._inside = int(self._opens(array, offset, closed))
            elif not self._inside:
                self._in_comment = True
        self._may_open = self._opens(array, len(array), closed)
        self._escaped = 0 if self._escaped == len(array) else -1
        return np.array(ends, np.int64)

    def _opens(self, array: np.ndarray, offset: int, closed: int) -> bool:
        """Whether a quote at `offset` would open a field, or double the one that closed at `closed`."""
        if not offset:
            return self._may_open
        return offset - 1 == closed or (bool(self._field_start[array[offset - 1]]) and offset - 1 != self._escaped)
