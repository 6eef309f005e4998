"""Rows that are still bytes, such as lines of JSON, in the buffers that they were read into.

Moving these rows about moves only their offsets, so a shuffle makes no Python object for a row.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from hf_reshard.rows.base import Edit, Rows, Types
from hf_reshard.rows.edited import EditedRows
from hf_reshard.schema.conform import Row
from hf_reshard.sizes import KIB

_GATHERED_BYTES = 512 * KIB
_MOST_BUFFERS = 256
_LONG_BYTES = 2 * KIB  # on average; Python joins such records a fifth faster, since they stay in the CPU's cache
_INLINE_BYTES = 12  # an Arrow view holds values this short itself


class Buffer(NamedTuple):
    """Bytes that were read, and where they came from, for error messages."""

    view: memoryview
    locate: Callable[[int], tuple[str, str]]  # for the record at an offset of `view`: its file, and such as "byte 12"


class RecordDecoder(Protocol):
    """Records with equal decoders can be mixed."""

    def __hash__(self) -> int: ...

    def dicts(self, records: EncodedRows) -> Iterator[Row]: ...

    def arrow(self, records: EncodedRows, types: Types) -> pa.Table: ...

    def narrowed(self, columns: tuple[str, ...]) -> RecordDecoder:
        """As `Rows.narrowed`."""

    def handful(self, records: EncodedRows) -> int:
        """As `Rows.handful`."""


class EncodedRows(Rows):
    """Records in buffers, with the decoder that turns them to rows."""

    def __init__(self, decoder: RecordDecoder, buffers: list[Buffer], places: np.ndarray, breaks: list[int] | None):
        """`places` has three rows: each record's buffer, start and stop.

        Between `breaks`, which are record numbers from 0 to the length, records lie side by side in one buffer.
        It is None where they are scattered.
        """
        self._decoder, self._buffers, self._places, self._breaks = decoder, buffers, places, breaks
        self._length = places.shape[1]

    @staticmethod
    def of(
        decoder: RecordDecoder, buffer: Buffer, starts: np.ndarray, stops: np.ndarray, adjoining: bool
    ) -> EncodedRows:
        places = np.zeros((3, len(starts)), np.int64)
        places[1], places[2] = starts, stops
        return EncodedRows(decoder, [buffer], places, [0, len(starts)] if adjoining else None)

    def __len__(self) -> int:
        return self._length

    def slice(self, start: int, stop: int) -> EncodedRows:
        if (breaks := self._breaks) is not None:
            inner = [at - start for at in breaks if start < at < stop] if len(breaks) > 2 else []
            breaks = [0, *inner, stop - start]
        return EncodedRows(self._decoder, self._buffers, self._places[:, start:stop], breaks)

    def take(self, numbers: np.ndarray) -> Rows:
        return EncodedRows(self._decoder, self._buffers, self._places.take(numbers, axis=1), None)

    def dicts(self, arrays: bool = False) -> Iterator[Row]:
        return self._decoder.dicts(self)

    def arrow(self, types: Types) -> pa.Table:
        return self._decoder.arrow(self, types)

    def narrowed(self, columns: tuple[str, ...]) -> Rows:
        return EncodedRows(self._decoder.narrowed(columns), self._buffers, self._places, self._breaks)

    def compacted(self) -> Rows:
        """Every `take` of short records would otherwise list thousands of buffers for Arrow."""
        if len(self._buffers) <= _MOST_BUFFERS or not 0 < self.mean_bytes < _LONG_BYTES:
            return self
        edges = np.concatenate([[0], np.cumsum(self.lengths)])
        data = b"".join(text for _, _, text in self.texts(self._length))
        places, origins = self._places, [buffer.locate for buffer in self._buffers]

        def locate(offset: int) -> tuple[str, str]:
            record = int(edges.searchsorted(offset, "right")) - 1
            return origins[places.item(0, record)](places.item(1, record))

        return EncodedRows.of(self._decoder, Buffer(memoryview(data), locate), edges[:-1], edges[1:], adjoining=True)

    def edited(self, edit: Edit) -> Rows:
        return EditedRows(self, edit)

    @property
    def handful(self) -> int:
        return self._decoder.handful(self)

    @property
    def family(self) -> Hashable:
        return self._decoder

    def joined(self, later: Sequence[EncodedRows]) -> Rows:
        parts, buffers, firsts, count = [self, *later], list[Buffer](), list[int](), 0
        breaks: list[int] | None = [0]
        for part in parts:
            firsts.append(len(buffers))
            buffers += part._buffers
            if breaks is not None and part._breaks is not None:
                breaks += [count + at for at in part._breaks[1:]]
            else:
                breaks = None
            count += part._length
        places = np.concatenate([part._places for part in parts], axis=1)
        places[0] += np.repeat(firsts, [part._length for part in parts])
        # Parts of one pool all list its buffers, so without this the list would double with every shuffle.
        distinct = {id(buffer): buffer for buffer in buffers}
        if len(distinct) < len(buffers):
            numbers = {key: number for number, key in enumerate(distinct)}
            places[0] = np.array([numbers[id(buffer)] for buffer in buffers])[places[0]]
        return EncodedRows(self._decoder, list(distinct.values()), places, breaks)

    # What decoders use.

    @property
    def lengths(self) -> np.ndarray:
        return self._places[2] - self._places[1]

    @property
    def mean_bytes(self) -> float:
        if self._length and self._breaks == [0, self._length]:
            return (self._places.item(2, -1) - self._places.item(1, 0)) / self._length
        return np.add.reduce(self.lengths).item() / max(self._length, 1)

    def sample(self, size: int) -> bytes:
        """Up to so many bytes from the first record on. They may be of records that aren't among these."""
        if not self._length:
            return b""
        start = self._places.item(1, 0)
        return bytes(self._buffers[self._places.item(0, 0)].view[start : start + size])

    def views(self) -> Iterator[memoryview]:
        """One at a time: by the thousand, they set off the garbage collector's full passes."""
        buffers = self._buffers
        return (buffers[number].view[start:stop] for number, start, stop in zip(*self._places.tolist(), strict=True))

    def texts(self, step: int) -> Iterator[tuple[int, int, bytes | memoryview]]:
        """Up to `step` records at a time as one text, after the numbers of its first record and of the one past it."""
        if self._breaks is not None:
            if self._length:
                for first, last in pairwise(self._breaks):
                    edges = [*self._places[1, first:last:step].tolist(), self._places.item(2, last - 1)]
                    yield from _between(self._buffers[self._places.item(0, first)].view, edges, first, last, step)
            return
        lengths = self.lengths
        short = self._length and lengths.min() > _INLINE_BYTES and lengths.mean() < _LONG_BYTES
        if short and self._places[2].max() < 2**31:
            yield from self._gathered(lengths, step)
            return
        views = self.views()
        for first in range(0, self._length, step):
            yield first, min(first + step, self._length), b"".join(islice(views, step))

    def _gathered(self, lengths: np.ndarray, step: int) -> Iterator[tuple[int, int, memoryview]]:
        """Arrow copies short records together ten times faster than Python does, if they are described as its views."""
        views = np.zeros((len(self), 4), np.int32)  # the length, the first bytes (a cast needs none), buffer and start
        views[:, 0], views[:, 2], views[:, 3] = lengths, self._places[0], self._places[1]
        buffers = [pa.py_buffer(buffer.view) for buffer in self._buffers]
        records = pa.Array.from_buffers(pa.binary_view(), len(self), [None, pa.py_buffer(views), *buffers])
        count = step * max(_GATHERED_BYTES * len(self) // (lengths.sum().item() * step), 1)
        for start in range(0, len(self), count):
            some = records.slice(start, count).cast(pa.large_binary())
            _, offsets, data = some.buffers()
            edges = np.frombuffer(offsets, np.int64, len(some) + 1, 8 * some.offset)
            yield from _between(
                memoryview(data), [*edges[:-1:step].tolist(), edges.item(-1)], start, start + len(some), step
            )

    def locate(self, number: int) -> tuple[str, str]:
        """A record's file, and its place there."""
        return self._buffers[self._places.item(0, number)].locate(self._places.item(1, number))


def _between(
    view: memoryview, edges: list[int], first: int, last: int, step: int
) -> Iterator[tuple[int, int, memoryview]]:
    """`edges` are the offsets of every `step`-th record from `first`, and then the end of the one before `last`."""
    numbers = [*range(first, last, step), last]
    return zip(numbers, numbers[1:], map(view.__getitem__, map(slice, edges, edges[1:])), strict=False)
