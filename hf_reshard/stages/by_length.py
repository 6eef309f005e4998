"""Batches of rows of like length. A window of rows is sorted and cut in batches, which come in a shuffled order.

This is no step of the chain. Only a window that was begun is in a saved state, and it says itself how it was sorted.
So any loader or dataset can go on from there.
"""

from bisect import bisect_right
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import xxhash

from hf_reshard.errors import DataError
from hf_reshard.rows import Rows
from hf_reshard.seeds import derive, permutation
from hf_reshard.sizes import MIB
from hf_reshard.stages.chunk import Chunk, Feed, Mark, joined
from hf_reshard.stages.context import ReadContext
from hf_reshard.stages.groups import GroupMark, Groups, Made, hash_of_lengths
from hf_reshard.stages.stage import Stage, beneath
from hf_reshard.work.items import ByLength, Earlier, Excerpt, Work, walk

# A window ends at the first of these. On log-normal lengths, 256 batches of 32 are 95% real tokens.
_MOST_BATCHES, _MOST_TOKENS, _MOST_BYTES = 256, 2**23, 128 * MIB
_ROWS_AT_ONCE = 64


class LengthWindows(Groups):
    def __init__(self, how: ByLength, parent: Stage, context: ReadContext, row_bytes: float | None) -> None:
        """Without `row_bytes`, all the rows are one window."""
        super().__init__(parent, how.level, context)
        self._how, self._row_bytes = how, row_bytes
        self._lengths: list[int] = []  # of the rows that have been taken, and not yet sorted
        self._last_rows: Chunk | None = None  # that fill no batch

    def next_group(self, feed: Feed) -> Chunk | None:
        """Without `max_tokens`, a window is whole batches. So a short batch can only be a consumer's last."""
        size = 1 if self._how.max_tokens else self._how.rows or 1
        chunks, lengths, tokens = list[Chunk](), list[int](), 0
        while not self._is_full(len(lengths), tokens) and (chunk := feed.exactly(-(-_ROWS_AT_ONCE // size) * size)):
            chunks.append(chunk)
            lengths += self._lengths_of(chunk.data)
            tokens += sum(lengths[-len(chunk) :])
        if not chunks:
            last, self._last_rows = self._last_rows, None
            return last
        window = joined(chunks)
        whole = len(lengths) // size * size
        self._lengths = lengths
        if 0 < whole < len(window):
            window, self._last_rows = window.part(0, whole), window.part(whole)
        return window

    def _is_full(self, rows: int, tokens: int) -> bool:
        if self._row_bytes is None or not rows:
            return False
        most_tokens, batch_rows = self._how.max_tokens, self._how.rows
        batches = max(tokens / most_tokens if most_tokens else 0, rows / batch_rows if batch_rows else 0)
        return batches >= _MOST_BATCHES or tokens >= _MOST_TOKENS or rows * self._row_bytes >= _MOST_BYTES

    def _lengths_of(self, rows: Rows) -> list[int]:
        column, most = self._how.column, self._how.max_tokens
        lengths = [_length(row, column) for row in rows.narrowed((column,)).dicts(arrays=True)]
        if most and max(lengths) > most:
            raise DataError(
                f"a row's {column!r} has a length of {max(lengths):,}, and max_tokens is {most:,}; raise max_tokens, "
                "cut the rows in a map(), or leave long ones out with filter()"
            )
        return lengths

    def apply(self, group: Chunk, number: int) -> Made:
        how, lengths = self._how, np.array(self._lengths[: len(group)], np.int64)
        self._lengths = self._lengths[len(group) :]
        order, batches = np.argsort(-lengths, kind="stable"), list[np.ndarray]()
        while len(order):  # a batch's first row is its longest
            fitting = how.max_tokens // max(lengths[order[0]], 1) if how.max_tokens else len(order)
            batch, order = np.split(order, [min(fitting, how.rows or fitting)])
            batches.append(batch)
        seed = derive(how.seed, xxhash.xxh64_intdigest(lengths.astype("<i8").tobytes()))
        batches = [batches[n] for n in permutation(seed, len(batches))]
        order = np.concatenate(batches)
        edges = np.cumsum(list(map(len, batches))).tolist()
        return Made(group.data.take(order), order, edges=edges, check=hash_of_lengths(lengths))

    def _work_of_a_group(self, work: Work, number: int) -> Work:
        return (replace(self._how, work=work, lap=work[0].lap),)


def _length(row: dict[str, Any], column: str) -> int:
    if column not in row:
        raise DataError(f"length_column: no column {column!r} among {list(row)}")
    value = row[column]
    if isinstance(value, Integral) or getattr(value, "ndim", None) == 0:
        return int(value)
    if value is None or isinstance(value, float | dict):
        raise DataError(f"length_column: {column!r} must hold a list, text or a length, and a row has {value!r:.40}")
    return len(value)


def is_begun_window(work: Work, how: ByLength) -> bool:
    """Whether work begins with the rest of a window whose batches are those that `how` asks for."""
    first = work[0] if work else None
    if not isinstance(first, Excerpt) or first.stop < first.made or not isinstance(first.work[0], ByLength):
        return False
    if any(isinstance(item, Earlier) for item in walk(first.work)):  # the steps have changed since
        return False
    has_whole_batches = bool(how.max_tokens) or (first.stop - first.start) % (how.rows or 1) == 0
    return has_whole_batches and replace(first.work[0], work=(), lap=0) == how


def rows_left_in_batch(mark: Mark) -> int:
    """After the row at a mark."""
    place = beneath(mark, GroupMark)
    assert place
    edges = place.group.how.edges
    return edges[bisect_right(edges, place.given - 1)] - place.given
