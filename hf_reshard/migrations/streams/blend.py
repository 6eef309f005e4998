"""One consumer's stream of a blend, which can say of any span what it holds of each source."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from hf_reshard.chain.pipeline import Pipeline
from hf_reshard.errors import StateError, printable
from hf_reshard.migrations.positions import SourcePiece
from hf_reshard.migrations.streams.base import Cursor, Span, Stream, SubStream
from hf_reshard.migrations.streams.merge import InSequence, MergeCursor, Staged, StagedCursor, spans_left
from hf_reshard.migrations.streams.sources import Absent, Picked
from hf_reshard.migrations.tidying import with_one_end
from hf_reshard.rows import DictRows
from hf_reshard.stages.chunk import Chunk
from hf_reshard.stages.schedule import Weights
from hf_reshard.work.items import Mix, Quota, Supply, Work
from hf_reshard.work.shares import Turn

Named = tuple[str, SourcePiece]  # with its source's name


class Strand(NamedTuple):
    """One of the streams that are merged. A sized blend has one for each source in each stage."""

    name: str
    number: int | None  # of its source in today's blend; None if that has been dropped
    stream: Stream
    pieces: list[SourcePiece]
    sequence: InSequence | None = None  # of the pieces, unless `stream` is simply the only one


@dataclass(frozen=True)
class Terms:
    """What a `Mix` needs besides its sources."""

    pipeline: Pipeline  # of today's blend
    until: str
    weights: list[Weights]  # of each stage; empty if the sources come in sequence
    has_own_weights: bool  # whether the user gave them
    turn: Turn
    row: int = 0
    is_numbered: bool = False  # whether it gives all that its strands hold, stage after stage
    unwanted: Callable[[], Iterator[Named]] | None = None  # then: the rows that no consumer's strands hold


class Blended(SubStream):
    def __init__(
        self,
        strands: list[Strand],
        merged: Callable[[Sequence[Stream]], Stream],
        terms: Terms,
        on_work: Callable[[Blended, Counter[str]], None],
    ) -> None:
        """`merged` merges any streams as the strands are. `on_work` is told the rows that came before some work."""
        super().__init__(merged([strand.stream for strand in strands]))
        self.strands, self._merged, self.terms, self._on_work = strands, merged, terms, on_work
        self.ends_early = terms.until != "drained" or (isinstance(self.parent, Staged) and self.parent.has_a_size)
        self.order_matters |= self.ends_early
        self._unread = Counter[str]()  # rows of windows that were begun

    def origin(self) -> Stream:
        return self

    def _merge_cursor(self, cursor: Cursor) -> MergeCursor:
        return MergeCursor(*(StagedCursor(*cursor).merge if isinstance(self.parent, Staged) else cursor))

    def _taken(self, cursor: Cursor) -> list[int]:
        return StagedCursor(*cursor).taken if isinstance(self.parent, Staged) else MergeCursor(*cursor).taken or []

    def _by_name(self, counts: Sequence[int]) -> Counter[str]:
        found = Counter[str]()
        for strand, count in zip(self.strands, counts, strict=False):
            found[strand.name] += count
        return found

    # As work.

    def work(self, a: Cursor, b: Cursor, in_order: bool) -> Work:
        before, is_open = self._by_name(self._taken(a)), self._merge_cursor(b).is_open_end
        self._on_work(self, before - self._unread)
        self._unread += self._by_name(self._taken(b)) - before
        if is_open and in_order and self.ends_early and not self.endless:
            chunks, b, is_open = self.read(a, b), a, False
            for chunk in chunks:
                b = chunk.end
        if is_open and not self.terms.is_numbered:
            return self._to_its_end(a, b, in_order and not self.endless)
        if in_order and isinstance(self.parent, Staged):
            return tuple(mix for span in self._by_stage(a, b) for mix in self._closed(*span, True))
        return self._closed(a, b, in_order)

    def _by_stage(self, a: Cursor, b: Cursor) -> Iterator[Span]:
        at = StagedCursor(*a)
        for stage, ends in groupby((chunk.end for chunk in self.read(a, b)), lambda end: StagedCursor(*end).stage):
            *_, end = ends
            while at.stage < stage:
                at = at.next_stage()
            yield list(at), end
            at = StagedCursor(*end)

    def _to_its_end(self, a: Cursor, b: Cursor, in_order: bool) -> Work:
        terms, staged = self.terms, self.parent if isinstance(self.parent, Staged) else None
        supplies = self._supplies(range(len(self.strands)), a, b, in_order, terms.until == "lapped")
        weights = () if terms.has_own_weights or not terms.weights else self._renumbered(terms.weights[0])
        stage = StagedCursor(*a).stage or None if staged else None
        mix = Mix(supplies, terms.until, terms.row, terms.turn, sum(self._taken(a)), stage, weights)
        if staged and staged.has_a_size:
            return (Quota((mix,), sum(StagedCursor(*a).left) - sum(StagedCursor(*b).left)),)
        return (mix,)

    def _closed(self, a: Cursor, b: Cursor, in_order: bool) -> Work:
        """A `Mix` for each stage's strands."""
        terms, everyone = self.terms, range(len(self.strands))
        if isinstance(self.parent, Staged):
            stages = [(everyone, self.parent.weights_in(StagedCursor(*a).stage))]
        elif terms.weights:
            count = len(terms.weights[0])
            stages = [(everyone[n * count : (n + 1) * count], weights) for n, weights in enumerate(terms.weights)]
        else:
            stages = [(everyone, ())]
        found = []
        for stage, (numbers, weights) in enumerate(stages):
            supplies = self._supplies(numbers, a, b, in_order)
            if any(supply.work for supply in supplies):
                found.append(Mix(supplies, "all", turn=terms.turn, weights=self._renumbered(weights), lap=stage))
        return tuple(found)

    def _supplies(
        self, numbers: range, a: Cursor, b: Cursor, in_order: bool, is_lapped: bool = False
    ) -> tuple[Supply, ...]:
        start, stop, found = self._merge_cursor(a), self._merge_cursor(b), []
        for number in numbers:
            strand, span = self.strands[number], (start.cursors[number], stop.cursors[number])
            if strand.number is None:
                if in_order and span[0] != span[1]:
                    raise _cannot_drop(strand.name)
                continue
            works = _by_pass(strand, *span) if is_lapped else (strand.stream.work(*span, in_order), ())
            work, again = (with_one_end(self.terms.pipeline.source(strand.number), one) for one in works)
            found.append(Supply(strand.number, work, again, (start.taken or [])[number], number in (start.dry or ())))
        return tuple(found)

    def _renumbered(self, weights: Weights) -> Weights:
        kept = zip(self.strands, weights, strict=False)
        known = {strand.number: weight for strand, weight in kept if strand.number is not None}
        return tuple(known.get(number, 0.0) for number in range(max(known, default=-1) + 1))

    def work_by_source(self, a: Cursor, b: Cursor, rows: int, wanted: np.ndarray) -> Work | None:
        """Of some of the rows in a window, so that the mix can change at once. None if the window must stay whole."""
        order = self.order(a, b, rows)
        has_all = all(strand.number is not None for strand in self.strands)
        if order is None or (has_all and any(strand.stream.order_matters for strand in self.strands)):
            return None
        self._unread += self._by_name(np.bincount(order[wanted]).tolist())
        unread, works = np.isin(np.arange(rows), wanted), dict[int, Work]()
        for number, (strand, span) in enumerate(zip(self.strands, self._spans(a, b), strict=True)):
            if strand.number is not None:
                picked = Picked(SubStream(strand.stream, span), np.flatnonzero(unread[order == number]))
                works[strand.number] = works.get(strand.number, ()) + picked.work(*picked.span, False)
        weights = self._renumbered(self.terms.weights[0] if self.terms.weights else ())
        supplies = tuple(Supply(number, work) for number, work in works.items())
        return (Mix(supplies, "all", turn=self.terms.turn, weights=weights),) if any(works.values()) else ()

    # As the earlier release took it apart, to deal it again.

    def _spans(self, a: Cursor, b: Cursor) -> list[Span]:
        return list(zip(self._merge_cursor(a).cursors, self._merge_cursor(b).cursors, strict=True))

    def order(self, a: Cursor, b: Cursor, rows: int) -> np.ndarray | None:
        """Each row's strand, in a span that was read; None unless it has `rows` rows. No source is read for this."""
        counts = np.subtract(self._taken(b), self._taken(a)).tolist()
        if sum(counts) != rows or any(one.sequence and one.sequence.interleaves for one in self.strands):
            return None

        def with_cursors(cursor: Cursor, cursors: list[int]) -> Cursor:
            merge = list(self._merge_cursor(cursor)._replace(cursors=cursors))
            return list(StagedCursor(*cursor)._replace(merge=merge)) if isinstance(self.parent, Staged) else merge

        merged = self._merged([_Saying(number) for number in range(len(counts))])
        chunks = merged.read(with_cursors(a, [0] * len(counts)), with_cursors(b, counts))
        return np.array([row["strand"] for chunk in chunks for row in chunk.data.dicts()])

    def pieces(self) -> list[list[SourcePiece]]:
        """What it reads of each source."""
        found: dict[str, list[SourcePiece]] = {}
        for strand in self.strands:
            found.setdefault(strand.name, []).extend(strand.pieces)
        return list(found.values())

    def left(
        self, a: Cursor, b: Cursor, order: np.ndarray | None = None, unread: np.ndarray | None = None
    ) -> Iterator[Named]:
        """A span's rows, source by source. With its `order`, only the rows that are marked `unread`."""
        for number, (strand, (start, stop)) in enumerate(zip(self.strands, self._spans(a, b), strict=True)):
            own = None if unread is None else unread[order == number]
            parts = spans_left(start, stop) if strand.sequence else {0: (start, stop)}
            if not parts and strand.pieces:  # an empty span tells a source that has ended from one that is new
                parts = {len(strand.pieces) - 1: (MergeCursor(*start).cursors[-1],) * 2}
            for n, span in parts.items():
                piece = strand.pieces[n].between(*span)
                if own is None:
                    yield strand.name, piece
                    continue
                rows = len(own) if len(strand.pieces) == 1 else stop[1][n] - start[1][n]
                wanted, own = own[:rows], own[rows:]
                if wanted.any():
                    yield strand.name, piece.picking(wanted)


def _by_pass(strand: Strand, a: Cursor, b: Cursor) -> tuple[Work, Work]:
    """What a span holds of a source's first pass, and of later ones."""
    parts = [(strand.stream, (a, b))]
    if strand.sequence:
        parts = [(strand.sequence.streams[number], span) for number, span in spans_left(a, b).items()]
    first: Work = ()
    later: Work = ()
    for stream, (start, stop) in parts:
        middle = stream.at_lap(start, 1)
        if stream.lap(start):
            later += stream.work(start, stop, False)
        elif middle is None or stop != stream.span[1] or (not stream.endless and not stream.lap(stop)):
            first += stream.work(start, stop, False)
        else:
            first, later = first + stream.work(start, middle, False), later + stream.work(middle, stop, False)
    return first, later


def _cannot_drop(name: str) -> StateError:
    return StateError(
        printable(
            f"source {name!r} can't be dropped yet: the states lie inside a batch, or a window after a filter, that "
            "holds its rows; give it a weight of 0 now, and drop it at a later resume"
        )
    )


class _Saying(Absent):
    """Rows that hold only a strand's number."""

    def __init__(self, number: int) -> None:
        self._number = number

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        return iter([Chunk(DictRows([{"strand": self._number}] * (b - a)), (a + 1).__add__)] * (a < b))
