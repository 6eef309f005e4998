"""Where JSON values end: the items of an array, objects one after another, and lines that are nearly JSON Lines."""

import numpy as np

from hf_reshard.formats.framing import Offsets

_NONE = np.empty(0, np.int64)
_OPEN, _CLOSE, _COMMA, _COLON, _QUOTE = b'{},:"'
_STEP = np.zeros(256, np.int8)  # how each byte changes the depth
_STEP[list(b"[{")], _STEP[list(b"]}")] = 1, -1


class JsonScanner:
    """Finds brackets, commas and colons outside strings, with the depth after each."""

    def __init__(self) -> None:
        self.depth = 0
        self._in_string = self._escaped = False

    def scan(self, data: bytes) -> tuple[Offsets, np.ndarray, np.ndarray]:
        """Their offsets in `data`, their bytes, and the depths. `data` follows what was scanned before."""
        if self._escaped:
            data = b"_" + data[1:]
        if b"\\" in data:
            data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self._escaped = data.endswith(b"\\")
        array = np.frombuffer(data, np.uint8)
        folded = array | 32  # '[' becomes '{', and ']' becomes '}'
        offsets = np.flatnonzero(
            (folded == _OPEN) | (folded == _CLOSE) | (array == _COMMA) | (array == _COLON) | (array == _QUOTE)
        )
        marks = array[offsets]
        inside = (np.cumsum(marks == _QUOTE) + self._in_string) % 2 == 1
        if len(marks):
            self._in_string = bool(inside[-1])
        outside = ~inside & (marks != _QUOTE)
        offsets, marks = offsets[outside], marks[outside]
        depths = np.cumsum(_STEP[marks], dtype=np.int64) + self.depth
        if len(depths):
            self.depth = int(depths[-1])
        return offsets, marks, depths


class JsonValues:
    """The items of an array (each ends with its comma or the closing bracket), or objects one after another."""

    def __init__(self, array: bool, alone: bool) -> None:
        """An `array` is fed from just inside its bracket. It is `alone` if it is the whole file."""
        self._array, self._alone = array, alone
        self._scanner = JsonScanner()
        self._closed = self.finished = False

    def feed(self, data: bytes, start: int = 0, stop: int | None = None) -> Offsets:
        if self._closed:
            return _NONE
        offsets, marks, depths = self._scanner.scan(data[start:stop])
        if not self._array:
            return offsets[(depths <= 0) & (_STEP[marks] < 0)] + 1
        ends = (depths == 0) & (marks == _COMMA)
        closing = np.flatnonzero(depths < 0)
        if len(closing):
            # What follows an array that is the whole file stays in view, so that it isn't lost in silence.
            self._closed, self.finished = True, not self._alone
            ends[closing[0]], ends[closing[0] + 1 :] = True, False
        return offsets[ends] + 1

    def unfinished(self) -> str | None:
        return "the file ends before its array is closed" if self._array and not self._closed else None


def _byte_set(members: bytes) -> np.ndarray:
    return np.isin(np.arange(256), list(members))


_SPACE, _BEFORE_A_VALUE, _AFTER_A_VALUE = map(_byte_set, (b" \t\r\n", b",[:", b",]}"))


class LooseLines:
    """JSON Lines in which objects may be glued together, or span lines. Tidy ones start where `Lines` starts them.

    It counts no brackets, so one broken row can't swallow the rest. Inside valid JSON, only one of `,]}` follows a
    closing brace, and only one of `,[:` comes before an opening one. Anything else there begins a record.
    """

    finished = False

    def __init__(self) -> None:
        self._in_string = self._escaped = False
        self._last_byte, self._last_solid = ord("\n"), ord("[")  # "solid" is anything but white space

    def feed(self, data: bytes, start: int = 0, stop: int | None = None) -> Offsets:
        array = np.frombuffer(self._without_escapes(bytes(data[start:stop])), np.uint8)
        marks = np.flatnonzero((array == ord('"')) | (array == ord("\n")) | (array == ord("{")))
        kinds = array[marks]
        quotes = np.cumsum(kinds == ord('"')) + self._in_string
        # No string holds a newline, so each line starts outside one.
        inside = (quotes - np.maximum.accumulate(np.where(kinds == ord("\n"), quotes, 0))) % 2 == 1
        line_starts = np.append(marks[kinds == ord("\n")] + 1, [0] * (self._last_byte == ord("\n"))).astype(np.int64)
        line_starts = line_starts[line_starts < len(array)]
        candidates = np.union1d(marks[(kinds == ord("{")) & ~inside], line_starts[~_SPACE[array[line_starts]]])
        here, before = array[candidates], self._solid_before(array, candidates)
        after_object = (before == ord("}")) & ~_AFTER_A_VALUE[here]
        after_broken_line = (here == ord("{")) & ~_BEFORE_A_VALUE[before] & np.isin(candidates, line_starts)
        self._in_string = bool(inside[-1]) if len(marks) else self._in_string
        self._last_byte, self._last_solid = array.item(-1), self._solid_before(array, np.array([len(array)])).item()
        return candidates[after_object | after_broken_line]

    def _without_escapes(self, data: bytes) -> bytes:
        data = b"_" + data[1:] if self._escaped and not data.startswith(b"\n") else data
        data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self._escaped = data.endswith(b"\\")
        return data

    def _solid_before(self, array: np.ndarray, offsets: Offsets) -> np.ndarray:
        """For each offset, the nearest byte before it that isn't white space."""
        at = offsets - 1
        moving = np.arange(len(at))
        while len(moving := moving[(at[moving] >= 0) & _SPACE[array[at[moving]]]]):
            at[moving] -= 1
        return np.where(at >= 0, array[at], self._last_solid)

    def unfinished(self) -> None:
        return None
