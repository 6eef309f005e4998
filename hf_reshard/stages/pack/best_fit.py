"""Packing that keeps documents whole: a window of them, longest first, each into the fullest row that has room."""

from bisect import bisect_left, insort
from collections.abc import Callable

import numpy as np

from hf_reshard.errors import DataError, printable
from hf_reshard.rows import DictRows, Rows
from hf_reshard.stages.chunk import Chunk, Feed, joined
from hf_reshard.stages.context import ReadContext
from hf_reshard.stages.groups import Groups, Made, hash_of_lengths
from hf_reshard.stages.pack.row_shape import RowShape
from hf_reshard.stages.pack.tokens import Tokens
from hf_reshard.stages.stage import Stage

OVERFLOWS = ("split", "truncate", "drop")
# A window's last row is half empty on average, so this many keep that loss under half a percent.
FITTED_ROWS = 128
MOST_FITTED_TOKENS = 2**23
MOST_FITTED_DOCUMENTS = 2**16
FITTING_STEP_DOCUMENTS = 256  # a window grows by at most this many at a time


class BestFit(Groups):
    def __init__(
        self,
        parent: Stage,
        level: int,
        documents: Callable[[Rows], Tokens],
        shape: RowShape,
        overflow: str | None,
        context: ReadContext,
    ) -> None:
        """`documents` gives the tokens of some rows."""
        super().__init__(parent, level, context)
        self._documents, self._shape, self._overflow, self._problems = documents, shape, overflow, context.problems
        self._tokenised: list[Tokens] = []  # of the window that `next_group` gave last

    def next_group(self, feed: Feed) -> Chunk | None:
        wanted = min(FITTED_ROWS * self._shape.seq_len, MOST_FITTED_TOKENS)
        chunks, parts, count, length, step = list[Chunk](), list[Tokens](), 0, 0, 4
        while length < wanted and count < MOST_FITTED_DOCUMENTS and (chunk := feed.exactly(step)):
            chunks.append(chunk)
            parts.append(self._documents(chunk.data))
            count += len(chunk)
            length += len(parts[-1].ids)
            step = min(count, FITTING_STEP_DOCUMENTS, (wanted - length) * count // max(length, 1) + 1)
        self._tokenised = parts
        return joined(chunks) if chunks else None

    def apply(self, group: Chunk, number: int) -> Made:
        whole, self._tokenised = Tokens.joined(self._tokenised), []
        tokens, owners = self._fitting(whole)
        if not (rows := fitted(tokens.lengths.tolist(), self._shape.seq_len)):
            return Made(DictRows([]))
        order = np.concatenate(rows)
        counts = np.cumsum(list(map(len, rows)))
        tokens = tokens.take(order)
        made = self._shape.whole_documents(tokens, np.insert(np.cumsum(tokens.lengths)[counts - 1], 0, 0))
        return Made(made, np.split(owners[order], counts[:-1]), check=hash_of_lengths(whole.lengths))

    def _fitting(self, tokens: Tokens) -> tuple[Tokens, np.ndarray]:
        """With no document that is longer than a row; and for each, the number of the one that it is from."""
        room, lengths = self._shape.seq_len, tokens.lengths
        long = np.flatnonzero(lengths > room)
        if not len(long):
            return tokens, np.arange(len(lengths))
        if self._overflow is None:
            which = "" if tokens.kept is None else f" {tokens.kept.slice(long[0], 1).to_pylist()[0]}"[:200]
            raise DataError(
                printable(
                    f"pack: a document{which} has {lengths[long[0]]:,} tokens, and seq_len is {room:,}; "
                    'pass overflow="split", "truncate" or "drop"'
                )
            )
        lost = {"split": 0, "truncate": lengths[long] - room, "drop": lengths[long]}[self._overflow]
        self._problems.overflowed(self._overflow, len(long), int(np.sum(lost)))
        if self._overflow == "split":
            starts = tokens.starts
            cuts = [np.arange(starts[n], starts[n] + lengths[n], room) for n in long]
            parts = tokens.cut_at(np.concatenate([[0], *cuts, [len(tokens.ids)]]))
            return parts, np.searchsorted(starts + lengths, parts.starts, "right")
        kept = np.flatnonzero((lengths <= room) | (self._overflow == "truncate"))
        return tokens.take(kept, room), kept


def fitted(lengths: list[int], room: int) -> list[list[int]]:
    """The numbers of the documents in each row, without the empty ones.

    Rows come in the order of their longest documents, so that neither long nor short ones gather at a window's start.
    """
    rows, open_rows = list[list[int]](), list[tuple[int, int]]()  # the latter: (room left, row), sorted
    for number in sorted(filter(lengths.__getitem__, range(len(lengths))), key=lambda n: -lengths[n]):
        place = bisect_left(open_rows, (lengths[number], 0))
        left, row = open_rows.pop(place) if place < len(open_rows) else (room, len(rows))
        if row == len(rows):
            rows.append([])
        rows[row].append(number)
        insort(open_rows, (left - lengths[number], row))
    return list(map(sorted, sorted(rows)))
