"""Counting a stream's rows by reading them, and noting cursors on the way so that any row is quick to find again."""

from fractions import Fraction
from functools import partial
from typing import Any

from hf_reshard.progress import progress
from hf_reshard.runtime.scan_cache import ScanCache
from hf_reshard.streams.base import CutPolicy, Stream
from hf_reshard.streams.chunk import Span

Marks = list[list[Any]]  # [rows before it, cursor]. The first is a span's start, and the last lies after its last row.

USUAL_MARKS = 1024
_FEWEST_MARKS_A_PART = 64
_GROWTH = 4  # a round of a scan with a limit reads at most a quarter of what came before, so little is read in vain


def rows_before(mark: list[Any]) -> int:
    return mark[0]


def marks_of(stream: Stream, span: Span, limit: int | None, wanted: int = USUAL_MARKS) -> Marks:
    """Up to twice `wanted`, at even steps, which double whenever the list is full. It stops after `limit` rows."""
    marks, total, step, last = [[0, span[0]]], 0, 1, None
    with progress("Counting rows", limit, " rows") as bar:
        for chunk in stream.read(*span) if limit != 0 else ():
            rows = len(chunk) if limit is None else min(len(chunk), limit - total)
            while (total + rows) // step > 2 * wanted:
                marks, step = marks[::2], 2 * step
            due = range(rows_before(marks[-1]) + step, total + rows + 1, step)
            marks += [[row, chunk.after(row - total - 1)] for row in due]
            total, last = total + rows, (chunk, rows - 1)
            bar.update(rows)
            if total == limit:
                break
    return [*marks, [total, last[0].after(last[1])]] if last else marks


def marks_found_together(stream: Stream, limit: int | None, cache: ScanCache) -> Marks:
    """As `marks_of` the whole stream, where each of the cache's team reads a part. With a `limit` they go in rounds."""
    if not stream.cursors_comparable or stream.endless:  # only one reading gives its order
        return next(cache.together(lambda _: marks_of(stream, stream.span, limit), 1))
    size, parts = max(stream.size(*stream.span), 1), cache.team_size
    wanted, start = max(USUAL_MARKS // parts, _FEWEST_MARKS_A_PART), stream.span[0]

    def part(lo: int, hi: int, most: int | None, number: int) -> Marks:
        first, stop = (Fraction(lo * parts + (hi - lo) * n, size * parts) for n in (number, number + 1))
        return marks_of(stream, stream.cut(*stream.span, first, stop, CutPolicy()), most, wanted)

    marks: Marks = [[0, start]]
    done, row_size = 0, stream.size_estimate().row
    while done < size and (total := rows_before(marks[-1])) != limit:
        if limit is None:
            length = size
        elif not done:
            length = limit * row_size // 2
        else:
            length = min(done // _GROWTH, (limit - total) * done // total if total else size)
        end = min(done + max(length, done // 64, parts * row_size), size)
        for found in cache.together(partial(part, done, end, limit and limit - total), parts):
            marks += [[total + rows, cursor] for rows, cursor in found[1:]]
            total = rows_before(marks[-1])
            if limit and total >= limit:
                return _ending_at(marks, stream, limit)
        done = end
    return marks


def _ending_at(marks: Marks, stream: Stream, limit: int) -> Marks:
    kept = [mark for mark in marks if rows_before(mark) <= limit]
    if (rows := limit - rows_before(kept[-1])) > 0:
        kept.append([limit, stream.advance(kept[-1][1], marks[len(kept)][1], rows)[0]])
    return kept
