"""Packed rows of Megatron files, which their `.idx` counts and finds by number without a look at any token."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import replace
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

from hf_reshard.formats.megatron import MegatronReader
from hf_reshard.source.scan import Scan
from hf_reshard.work.items import Item, Stretches, Trimmed, Work
from hf_reshard.work.text import name_of

if TYPE_CHECKING:
    from hf_reshard.chain.pipeline import Pipeline


class _Run(NamedTuple):
    """Neighbouring documents of one file. Tokens are counted from the file's start, with those that pack adds."""

    item: int  # its number in the work
    file: int
    start: int
    stop: int


class TokenIndex:
    """Row n is the `seq_len` tokens that begin at token `n * seq_len` of the documents, laid end to end."""

    def __init__(self, pipeline: Pipeline, work: Work) -> None:
        assert isinstance(pipeline.space, Scan)
        self._scan, self._work, [self._pack] = pipeline.space, work, pipeline.steps
        self._added = (self._pack.bos is not None) + (self._pack.eos is not None)
        cache, name = pipeline.context.scan_cache, f"tokens {pipeline.path} {name_of(work)}"
        self._runs, self._starts = cache.get(name, self._find_runs)

    @staticmethod
    def of(pipeline: Pipeline, work: Work) -> TokenIndex | None:
        """If the only step packs Megatron files as they are, and the work is in their order."""
        if len(pipeline.steps) != 1 or not is_indexed(pipeline.steps[0], pipeline.root):
            return None
        stretches = (inner for item in work for inner in (item.work if isinstance(item, Trimmed) else (item,)))
        return TokenIndex(pipeline, work) if all(isinstance(item, Stretches) for item in stretches) else None

    def _reader(self, file: int) -> MegatronReader:
        reader = self._scan.files.reader(file)
        assert isinstance(reader, MegatronReader)
        return reader

    def _tokens_before(self, file: int, row: int) -> int:
        return self._reader(file).tokens_before(row) + self._added * row

    def _find_runs(self) -> list[Any]:
        runs = []
        for number, item in enumerate(self._work):
            stretches: Any = item.work[0] if isinstance(item, Trimmed) else item
            for file, intervals in self._scan.by_file(stretches.intervals):
                for interval in intervals:
                    start, stop = (self._tokens_before(file, self._reader(file).rows_before(at)) for at in interval)
                    if isinstance(item, Trimmed):
                        start, stop = start + item.start, stop if item.stop is None else start + item.stop
                    runs.append(_Run(number, file, start, stop))
        return [runs, [0, *accumulate(run.stop - run.start for run in runs)]]

    def total(self) -> int:
        return max(self._starts[-1] - self._pack.shift_labels, 0) // self._pack.seq_len

    def _document_with(self, token: int) -> tuple[int, Trimmed]:
        """The number of its item, and the document from that token on."""
        number = bisect_right(self._starts, token) - 1
        run = _Run(*self._runs[number])
        reader = self._reader(run.file)
        token = token - self._starts[number] + run.start
        row = bisect_right(range(reader.firsts[-1]), token, key=lambda row: self._tokens_before(run.file, row)) - 1
        position = self._scan.files.starts[run.file] + reader.position(row)
        item = self._work[run.item]
        document = Stretches(((position, position + 1),))
        stop = item.stop if isinstance(item, Trimmed) else None
        return run.item, Trimmed((document,), token - self._tokens_before(run.file, row), stop, lap=item.lap)

    def between(self, lo: int, hi: int | None) -> Work:
        length = self._pack.seq_len
        if lo * length >= self._starts[-1]:
            return ()
        first, head = self._document_with(lo * length)
        if hi is None:
            return (head, *self._after(first, head, len(self._work), None))
        last, tail = self._document_with(hi * length + self._pack.shift_labels - 1)
        if (first, head.work) == (last, tail.work):
            return (replace(head, stop=tail.start + 1),)
        item = self._work[last]
        tail = replace(tail, start=item.start if isinstance(item, Trimmed) else 0, stop=tail.start + 1)
        return (head, *self._after(first, head, last + 1, tail), tail)

    def _after(self, first: int, head: Trimmed, stop: int, tail: Trimmed | None) -> Work:
        """What items `first` to `stop` hold between two documents."""
        found: list[Item] = []
        for number, item in enumerate(self._work[first:stop], first):
            is_last = tail is not None and number == stop - 1
            if isinstance(item, Stretches):
                start = _position(head) + 1 if number == first else 0
                end = _position(tail) if tail and is_last else self._scan.end
                found += item.within(start, end)
            elif number != first and not is_last:
                found.append(item)
        return tuple(found)


def is_indexed(step: Any, source: Any) -> bool:
    """Whether `step` is a `pack` that cuts the tokens of Megatron files just as they are."""
    is_wrapping = step.name == "pack" and not step.best_fit
    return (
        is_wrapping and source.name == "load" and source.files.format_names == ["megatron"] and source.row_options.idle
    )


def _position(document: Trimmed) -> int:
    [stretches] = document.work
    assert isinstance(stretches, Stretches)
    return stretches.intervals[0][0]
