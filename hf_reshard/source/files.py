"""A dataset's files laid end to end, with their readers."""

from __future__ import annotations

from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from statistics import fmean, median_high
from typing import Any, TypeVar

from hf_reshard.formats.base import Estimate, FormatOptions, Reader
from hf_reshard.formats.columnar import ColumnarReader
from hf_reshard.formats.detect import first_bytes, open_reader
from hf_reshard.formats.framed_text import FramedText
from hf_reshard.formats.table import FORMATS, Format, format_name, revision_of
from hf_reshard.seeds import derive
from hf_reshard.sizes import KIB, MIB
from hf_reshard.source.space import Holding
from hf_reshard.storage import compression
from hf_reshard.storage.codecs import codec_of, stated_size
from hf_reshard.storage.files import SHIFT, File
from hf_reshard.storage.frames import LARGEST_FRAME, may_have_frames
from hf_reshard.storage.hub_address import Address
from hf_reshard.storage.index import Index
from hf_reshard.storage.members import INFLATED_BYTES
from hf_reshard.storage.threads import REQUESTS_AT_ONCE, ahead

T = TypeVar("T")
R = TypeVar("R")

TYPICAL_FILES = 8  # how many files are looked at to estimate all
FEWEST_WHOLE_FILES = 64
_QUICK_LOOK_BYTES = 384 * KIB
_COMMON_HEAD_BYTES = 64  # `first_bytes` gives more of a remote file than of a local one


class _Readers:
    """The readers used last. They hold footers and headers, never an open file."""

    def __init__(self) -> None:
        self._readers: OrderedDict[int, Reader] = OrderedDict()
        self._held = 0

    def get(self, number: int, open_one: Callable[[], Reader]) -> Reader:
        # No lock, which a fork could copy while held: each dict operation is atomic, and `_held` need not be exact.
        if (reader := self._readers.pop(number, None)) is None:
            reader = open_one()
            self._held += reader.overhead + 2 * KIB
        self._readers[number] = reader
        while self._held > 8 * MIB and len(self._readers) > 16:  # parsed, a footer takes several times its bytes
            self._held -= self._readers.popitem(last=False)[1].overhead + 2 * KIB
        return reader


@dataclass(frozen=True, eq=False)
class Files:
    """Everything about them is found on first use, and none of it is pickled."""

    files: tuple[File, ...]
    options: FormatOptions
    index: Index
    loose: frozenset[str] = frozenset()  # the names of files for which the probe has set that option

    def __reduce__(self) -> tuple[Any, ...]:
        return Files, (self.files, self.options, self.index, self.loose)

    @cached_property
    def starts(self) -> list[int]:
        """Each file's first position, and then the end."""
        return [0, *accumulate(file.size << SHIFT for file in self.files)]

    @cached_property
    def remote(self) -> bool:
        return any(file.remote for file in self.files)

    @cached_property
    def fingerprint(self) -> str:
        """Of names and sizes, not of dates or mount points."""
        return f"{derive([(file.name, file.size) for file in self.files]):016x}"

    @cached_property
    def hub_tokens(self) -> dict[str, Any]:
        """By repository, for media that lie beside files on the Hub."""
        return {Address.of(file.url).repo: file.access.token for file in self.files if file.url.startswith("hf://")}

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """For a function that reads a little of these files. If they are remote, many calls wait side by side."""
        return ahead(function, items, REQUESTS_AT_ONCE if self.remote else 0)

    def at(self, position: int) -> int:
        return bisect_right(self.starts, position) - 1

    def pieces(self, lo: int, hi: int) -> Iterator[tuple[int, int, int]]:
        """(file number, lo, hi) for the part of an interval in each file, in that file's own positions."""
        starts = self.starts
        if lo >= hi:
            return
        for number in range(self.at(lo), min(self.at(hi - 1) + 1, len(self.files))):
            if self.files[number].size:
                yield number, max(lo - starts[number], 0), min(hi, starts[number + 1]) - starts[number]

    @cached_property
    def _readers(self) -> _Readers:
        return _Readers()

    def options_of(self, number: int) -> FormatOptions:
        return replace(self.options, loose=True) if self.files[number].name in self.loose else self.options

    def reader(self, number: int) -> Reader:
        return self._readers.get(number, lambda: open_reader(self.files[number], self.options_of(number), self.index))

    def reader_of_content(self, number: int, content: bytes) -> Reader:
        """For one reading of a file that was fetched whole. It isn't kept."""
        return open_reader(replace(self.files[number], content=content), self.options_of(number), self.index)

    @cached_property
    def format_names(self) -> list[str]:
        """The different formats of the files, in order. "" stands for files whose names say nothing."""
        return sorted({format_name(file, self.options) or "" for file in self.files})

    @cached_property
    def formats(self) -> list[Format | None]:
        return [FORMATS.get(name) for name in self.format_names]

    @cached_property
    def go_whole(self) -> bool:
        """Whether they are so many, and so costly to enter midway, that shares and shuffles take whole files."""
        return len(self.files) >= FEWEST_WHOLE_FILES and all(one and one.is_walked for one in self.formats)

    def kind(self, number: int) -> str | None:
        """ "text", "compressed" or "columnar", if the name says so: cutting text needs no look at the file."""
        if number not in self._kinds:
            self._kinds[number] = self._kind(self.files[number])
        return self._kinds[number]

    @cached_property
    def _kinds(self) -> dict[int, str | None]:
        return {}

    def _kind(self, file: File) -> str | None:
        name = format_name(file, self.options)
        if name and FORMATS[name].reader.columnar:
            return "columnar"
        return "compressed" if file.seems_compressed else name and "text"

    def estimate(self, number: int) -> Estimate:
        file, kind = self.files[number], f"estimate-{self.options_of(number)}"
        if self.kind(number) != "compressed" or self.may_have_frames:
            return Estimate(*self.index.once(file, kind, lambda: self.reader(number).estimate()))
        found = self.index.get(file, kind) or self.index.once(file, f"{kind}-head", lambda: self._of_head(number))
        return Estimate(*found)._replace(unit=file.size)

    def _of_head(self, number: int) -> Estimate:
        reader = self.reader(number)
        return reader.estimate_of_head() if isinstance(reader, FramedText) else reader.estimate()

    @cached_property
    def may_have_frames(self) -> bool:
        """By a look at the largest compressed file. Showing that a file has no frames takes 16 MiB of it.

        That is spent only on a few files, which many consumers must share. Others are planned as single frames.
        """
        numbers = [number for number in range(len(self.files)) if self.kind(number) == "compressed"]
        number = max(numbers, key=lambda number: (self.files[number].size, self.files[number].name))
        file = self.files[number]
        depth = LARGEST_FRAME if len(numbers) < TYPICAL_FILES else _QUICK_LOOK_BYTES

        def look() -> bool:
            reader = self.reader(number)
            if not isinstance(reader, FramedText) or not reader.content.codec:
                return True  # measuring such files looks for no frames
            return may_have_frames(file, reader.content.codec, reader.estimate_of_head().decoded, depth)

        return self.index.once(file, f"may-have-frames-{depth}", look)

    @cached_property
    def _typical(self) -> dict[int, Estimate]:
        """A few files that are spread over the bytes, by their numbers."""
        total = self.starts[-1]
        if not total:
            return {}
        numbers = sorted({self.at(total * (2 * i + 1) // (2 * TYPICAL_FILES)) for i in range(TYPICAL_FILES)})
        return dict(zip(numbers, self.map(self.estimate, numbers), strict=True))

    @cached_property
    def holding(self) -> Holding:
        """By the typical files that need the most.

        A shuffle's order rests on it, so it is the same wherever the files lie, and whichever columns are read.
        """
        found = [Holding(), *self.map(self._holding_of, self._typical)]
        return Holding(max(one.open_bytes for one in found), max(one.swelling for one in found))

    def _holding_of(self, number: int) -> Holding:
        file, estimate = self.files[number], self._typical[number]
        if not estimate.unit:
            return Holding()
        may_be_compressed = file.seems_compressed or self.kind(number) != "columnar"
        if may_be_compressed and codec_of(head := first_bytes(file, self.index)):
            return _holding_of_compressed(file, head[:_COMMON_HEAD_BYTES], estimate)

        def of_reader() -> int:
            reader = self.reader(number)
            return reader.open_bytes() if isinstance(reader, ColumnarReader) else 0

        is_inflated = file.member is not None and file.member.view == "inflated"
        return Holding(self.index.once(file, "open-bytes", of_reader) + (INFLATED_BYTES if is_inflated else 0))

    @cached_property
    def overall(self) -> Estimate:
        """Of all the files together, by the typical ones."""
        size, typical = self.starts[-1] >> SHIFT, self._typical
        if not typical:
            return Estimate(0.0, 0.0, 0)
        return Estimate(
            rows=size * fmean(found.rows / self.files[n].size for n, found in typical.items()),
            decoded=size * fmean(found.decoded / self.files[n].size for n, found in typical.items()),
            unit=median_high(found.unit for found in typical.values()),
            reach=median_high(found.reach for found in typical.values()),
        )

    def framed(self, number: int) -> bool:
        """Whether a compressed file can be entered midway. Finding out costs a read, so typical files go first."""
        likely = any(0 < estimate.unit < self.files[n].size for n, estimate in self._typical.items())
        return likely and self.estimate(number).unit < self.files[number].size

    @cached_property
    def _whole(self) -> File:
        revisions = "".join(sorted({revision_of(file, self.options) for file in self.files}))
        versions = derive(
            [(file.location, file.size, file.version) for file in self.files], repr(self.options) + revisions
        )
        whole = File("dataset", self.starts[-1] >> SHIFT, f"{versions:x}", "dataset")
        # Without versions a later run couldn't tell that a file has changed, so nothing is stored for it.
        return whole if all(file.version for file in self.files) else replace(whole, url=whole.version, version="")

    @cached_property
    def any_compressed(self) -> bool:
        """By their names; a file whose name says nothing may be."""
        return any(self.kind(number) in ("compressed", None) for number in range(len(self.files)))

    def known(self, kind: str) -> Any | None:
        return self.index.get(self._whole, kind)

    def once(self, kind: str, compute: Callable[[], Any]) -> Any:
        """A fact about all the files together, kept in the index."""
        return self.index.once(self._whole, kind, compute)


def _holding_of_compressed(file: File, head: bytes, estimate: Estimate) -> Holding:
    """A file whose later rows repeat earlier ones holds far more than its head suggests. zstd mostly says how much."""
    expected = max(2 * estimate.decoded, 1)  # an estimate from the head is often half the truth, and pools allow for it
    stated = stated_size(head) if codec_of(head) == "zstd" else None
    swelling = max((stated or 0) / expected, 1.0)
    mean_ratio = swelling * expected / file.size
    greatest_ratio = swelling * mean_ratio  # the surplus lies in a part of the file
    return Holding(compression.open_bytes(file, head, greatest_ratio), swelling)
