"""Where records end in a stream of bytes. `csv.framing` and `json.framing` have the harder kinds."""

from typing import Protocol

import numpy as np

from hf_reshard.sizes import KIB

Offsets = np.ndarray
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
