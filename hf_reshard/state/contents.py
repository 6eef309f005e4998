"""Telling a file that was rewritten at the same size from a copy of it, by hashes of a few of its bytes.

A state has one for each of the files that its consumer reads next. Of files on disk, where a look costs nothing, it
also has one of places that are spread over them all.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import islice

import xxhash

from hf_reshard.chain.op import Op
from hf_reshard.chain.pipeline import Pipeline
from hf_reshard.chain.sources import Source, file_sources
from hf_reshard.errors import StateError, printable
from hf_reshard.seeds import small_seed
from hf_reshard.storage import reading
from hf_reshard.storage.files import File
from hf_reshard.storage.index import Index
from hf_reshard.work.items import Inside, Mix, Shuffled, Stretches, Work, walk

_BYTES = 256  # at each place
_NEXT_FILES, _MOST_CHECKED = 3, 16
_SPREAD_PLACES, _SPREAD_PART = 256, 200  # they are at most this part of the data


class Contents:
    """For one chain. A mark is "<hash of a file's name and size>:<hash of its bytes>"."""

    def __init__(self, op: Op) -> None:
        self._sources = file_sources(op)
        self._hash = lru_cache(maxsize=256)(_hash_of)

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[File, Index]]]:
        found: dict[str, list[tuple[File, Index]]] = {}
        for source in self._sources:
            for file in source.files.files:
                found.setdefault(_name_of(file), []).append((file, source.files.index))
        return found

    @cached_property
    def _spread(self) -> str | None:
        files = [file for source in self._sources for file in source.files.files if file.size]
        if not files or any(file.remote for file in files):
            return None
        chosen, total = files[:: -(-len(files) // _SPREAD_PLACES)], xxhash.xxh3_64()
        for file in chosen:
            places = max(min(_SPREAD_PLACES // len(chosen), file.size // (_SPREAD_PART * _BYTES)), 1)
            for start in (file.size * (2 * number + 1) // (2 * places) for number in range(places)):
                total.update(_stored_bytes(file, start))
        return f"all:{total.hexdigest()[:8]}"

    def marks(self, pipeline: Pipeline, work: Work) -> list[str]:
        files = dict.fromkeys(islice(_next_files(pipeline, work), _NEXT_FILES))
        return [
            *filter(None, [self._spread]),
            *(f"{_name_of(file)}:{self._hash(file, index)}" for file, index in files),
        ]

    def require(self, marks: Iterable[str], are_all_files: bool) -> None:
        """`are_all_files` says whether the chain has just the files that the state's had."""
        advice = "a state fits only the files that it was saved from"
        for mark in islice(dict.fromkeys(marks), _MOST_CHECKED):
            name, _, saved = mark.partition(":")
            files = self._by_name.get(name, [])[:_MOST_CHECKED] if name != "all" else []
            if files and not any(self._hash(*file) == saved for file in files):
                raise StateError(printable(f"{files[0][0].name} has been rewritten, at the same size; {advice}"))
        if are_all_files and self._spread and any(one.startswith("all:") and one != self._spread for one in marks):
            raise StateError(f"a file has been rewritten, at the same size; {advice}")


def _name_of(file: File) -> str:
    return f"{small_seed(file.name.rpartition('/')[2], file.size):x}"


def _hash_of(file: File, index: Index) -> str:
    def compute() -> str:
        starts = (0, file.size // 2, max(file.size - _BYTES, 0))
        return xxhash.xxh3_64_hexdigest(b"".join(_stored_bytes(file, start) for start in starts))[:8]

    return index.once(file, "three-places", compute) if file.remote else compute()


def _stored_bytes(file: File, start: int) -> bytes:
    """A zip's member has a checksum, and may be costly to enter."""
    return str(file.member.crc).encode() if file.member else reading.read(file, start, start + _BYTES)


def _next_files(pipeline: Pipeline, work: Work) -> Iterator[tuple[File, Index]]:
    """For each source, the file in which its work begins."""
    for item in walk(work, into_sources=False):
        if isinstance(item, Mix):
            for source in (source for source in item.sources if source.work):
                yield from _next_files(pipeline.source(source.number), source.work)
        elif isinstance(item, Inside):
            yield from _next_files(pipeline.source(item.source), item.work)
        elif isinstance(item, Stretches | Shuffled) and not item.level and isinstance(pipeline.root, Source):
            if isinstance(item, Shuffled):
                box = item.all_boxes[0]
                intervals = pipeline.at(0).units(item).intervals(box.units[0], (0, 2**16))
            else:
                intervals = list(item.intervals)
            files = pipeline.root.files
            yield from ((files.files[files.at(lo)], files.index) for lo, _ in intervals[:1])
        else:
            continue
        return
