"""Packed rows of Megatron files, which their `.idx` finds by number without a look at any token."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from datasets import Features

from hf_reshard.formats.megatron import MegatronReader
from hf_reshard.ops.base import Op
from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.pack.operation import Pack
from hf_reshard.ops.source import Source
from hf_reshard.plan.shares import Share
from hf_reshard.source.scan import Scan
from hf_reshard.streams.base import Stream, narrow
from hf_reshard.streams.chunk import Chunk, Cursor
from hf_reshard.streams.grouped import GroupCursor
from hf_reshard.streams.listed import Counted


@dataclass(frozen=True, eq=False)
class IndexedPack(Op):
    """What `pack` gives of `source` to one consumer, in any layout."""

    source: Source
    pack: Pack

    name = "pack_by_index"

    @staticmethod
    def fits(source: Op) -> bool:
        return isinstance(source, Source) and source.files.format_names == ["megatron"] and source.row_options.idle

    def settings(self) -> dict[str, int]:
        return {"seq_len": self.pack.seq_len}

    @property
    def features(self) -> Features | None:
        return self.pack.features

    @cached_property
    def size(self) -> int:
        return self.source.size

    def open(self, context: ReadContext, share: Share) -> Stream:
        scan = self.source.scanner(context.but(arrow=False, held=False))
        found = context.scan_cache.get(self.address.key(context, "stretches"), lambda: _stretches(scan))
        return narrow(_Sequences(scan, [_Stretch(*stretch) for stretch in found], self.pack), share)


class _Stretch(NamedTuple):
    """Documents `first` to `stop` of a file. A split by blocks has several in each."""

    file: int
    first: int
    stop: int
    tokens: int


def _reader(scan: Scan, file: int) -> MegatronReader:
    reader = scan.files.reader(file)
    assert isinstance(reader, MegatronReader)
    return reader


def _stretches(scan: Scan) -> list[_Stretch]:
    found = []
    for file, interval in scan.intervals():
        reader = _reader(scan, file)
        first, stop = map(reader.rows_before, interval)
        found.append(_Stretch(file, first, stop, reader.tokens_before(stop) - reader.tokens_before(first)))
    return found


class _Sequences(Counted):
    """Row n is the `seq_len` tokens that begin at token `n * seq_len` of the stretches, laid end to end."""

    def __init__(self, scan: Scan, stretches: list[_Stretch], pack: Pack) -> None:
        self._scan, self._stretches, self._pack = scan, stretches, pack
        self._added = (pack.bos is not None) + (pack.eos is not None)  # tokens, to each document
        self._starts = [0, *accumulate(one.tokens + self._added * (one.stop - one.first) for one in stretches)]
        count = max(self._starts[-1] - pack.shift_labels, 0) // pack.seq_len
        super().__init__(count, 4 * pack.seq_len)

    def _document_with(self, token: int) -> tuple[int, int]:
        """Its position, and how many of its tokens come before that one."""
        number = bisect_right(self._starts, token) - 1
        file, first, stop, _ = self._stretches[number]
        reader = _reader(self._scan, file)

        def before(row: int) -> int:
            return reader.tokens_before(row) + self._added * row

        token += before(first) - self._starts[number]
        row = bisect_right(range(stop), token, lo=first, key=before) - 1
        return self._scan.files.starts[file] + reader.position(row), token - before(row)

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        if a >= b:
            return
        pack = self._pack
        first, gone = self._document_with(a * pack.seq_len)
        last, _ = self._document_with(b * pack.seq_len + pack.shift_labels - 1)
        start = GroupCursor(onward=None, start=first, end=first + 1, given=gone)
        for chunk in pack.wrapping(self._scan).read(list(start), [last + 1]):
            yield Chunk(chunk.part(0, b - a).data, (a + 1).__add__)
            if (a := a + len(chunk)) >= b:
                return
