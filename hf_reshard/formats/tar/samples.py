"""Finding WebDataset samples in a tar file: runs of members whose names share all before the first dot.

Only the chain of headers from the file's start says which blocks are headers, since a member may itself hold a tar.
So every reading begins at a sample that is known, and leaves marks in the index for later ones.
"""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

from hf_reshard.errors import DataError, printable, warn
from hf_reshard.formats.content import Content
from hf_reshard.formats.tar.headers import BLOCK, BadTar, CutTar, members
from hf_reshard.formats.tar.members import last_ending
from hf_reshard.formats.tar.stream import ByteStream, Packed, Plain
from hf_reshard.sizes import KIB, MIB
from hf_reshard.storage.cells import CutStream
from hf_reshard.storage.files import SHIFT, File

REMOTE_GAP = 64 * KIB  # where bytes are to be spared, a member this large is passed over with a new request
_MOST_MARKS, _MARKS_BETWEEN_SAVES = 8192, 512
_LONG_WALK_BYTES, _COSTLY_WALK_BYTES = 4 * MIB, 64 * MIB
_REMEMBERED_SAMPLES = 4096
_SPECIAL = re.compile(r"(^|/)(__[^/]*__|__MACOSX)(/|$)")  # WebDataset keeps names such as __meta__ for metadata
_LINK_FAULT = "{name!r} is a link, and holds no data; write the tar with --dereference --hard-dereference"


class Sample(NamedTuple):
    position: int
    offset: int
    key: str
    fields: list[tuple[str, int, bytes | None]]  # each member's ending, size, and bytes if they were wanted
    fault: str | None = None  # why it is a bad row


class Wanted(NamedTuple):
    """What a reading takes of each sample."""

    member: Callable[[str, int], bool] = lambda field, size: False  # by its ending and size
    everything: bool = False
    read_size: int = MIB
    offsets: bool = False
    remote_gap: int = MIB  # the fewest bytes that are worth a new request to pass over; one costs about a megabyte
    sparing: bool = False  # whether the walk to the first sample spares bytes rather than requests
    at_row: bool = False  # whether the interval is known to begin at a sample


_NOTHING, _HOPPING = Wanted(), Wanted(remote_gap=REMOTE_GAP)


class Samples:
    """Of one file. A mark is a sample's position, and the number of samples before it."""

    def __init__(self, content: Content, dots_in_keys: bool) -> None:
        self._dots_in_keys, self._kind = dots_in_keys, f"tar-samples-{dots_in_keys}"
        self._content = content
        self._file = content.file
        self._end = content.file.size << SHIFT
        self._spacing = max(self._file.size // _MOST_MARKS, 32 * KIB) << SHIFT

    def _marks(self) -> list[list[int]]:
        return self._content.index.get(self._file, self._kind) or [[0, 0]]

    @property
    def counted(self) -> bool:
        return self._marks()[-1][0] == self._end

    def between(self, lo: int, hi: int, wanted: Wanted = _NOTHING) -> Iterator[Sample]:
        """Those whose first header lies in [lo, hi)."""
        if origin := lo if wanted.at_row else self._after_a_row(lo):
            return self._from(origin, lo, hi, wanted)
        mark = self._mark_before(lo, wanted.sparing)
        return (sample for _, sample in self._numbered(mark, lo, hi, wanted))

    def advance(self, lo: int, hi: int, limit: int | None) -> tuple[int, int]:
        """As `Reader.advance`."""
        first = next(self._numbered(self._mark_before(lo), lo, hi), None) if limit != 0 else None
        if first is None:
            return lo if limit == 0 else hi, 0
        before, first_sample = first
        marks, rows = self._marks(), before
        reach = bisect_left(marks, hi, key=itemgetter(0))
        if limit is not None:
            reach = min(reach, bisect_left(marks, before + limit, key=itemgetter(1)))
        mark = max(marks[max(reach - 1, 0)], [first_sample.position, before])
        for number, sample in self._numbered(mark, mark[0], hi):
            rows = number + 1
            if rows - before == limit:
                return sample.position + 1, limit
        return hi, rows - before

    def walk_bytes(self, lo: int) -> int:
        """How many bytes lie between the last known sample and `lo`."""
        return max(lo - self._marks()[-1][0], 0) >> SHIFT

    def _after_a_row(self, lo: int) -> int | None:
        """The sample that `lo` is the cursor after, as when a run resumes. No cut falls just there."""
        return lo - 1 if self._content.direct and lo % (BLOCK << SHIFT) == 1 else None

    def _mark_before(self, lo: int, sparing: bool = False) -> list[int]:
        if self.walk_bytes(lo) > (0 if sparing else _LONG_WALK_BYTES):
            with self._content.index.lock(self._file, self._kind):  # one process walks, for all that share the index
                if self._file.remote and self.walk_bytes(lo) > _COSTLY_WALK_BYTES:
                    warn(
                        "to start in the middle of a remote tar file, the headers before that place must be read, "
                        "once for each index; `hf-reshard index` with a shared index_dir does that ahead"
                    )
                last = self._marks()[-1]
                if last[0] < lo:
                    for _ in self._numbered(last, lo, lo, _HOPPING if sparing else _NOTHING):
                        pass
        marks = self._marks()
        return marks[bisect_right(marks, lo, key=itemgetter(0)) - 1]

    def _numbered(self, mark: list[int], lo: int, hi: int, wanted: Wanted = _NOTHING) -> Iterator[tuple[int, Sample]]:
        """From a mark on. It leaves new marks as it goes."""
        marks, (origin, number) = self._marks(), mark
        saved = len(marks)
        if origin < self._end:
            for sample in self._from(origin, lo, hi, wanted, passing=True):
                if sample.position >= marks[-1][0] + self._spacing:
                    marks.append([sample.position, number])
                    if len(marks) - saved >= _MARKS_BETWEEN_SAVES:
                        saved = self._save(marks)
                if sample.position >= hi:
                    break
                if sample.position >= lo:
                    yield number, sample
                number += 1
            else:  # the file ended, so its samples are now counted
                if marks[-1][0] < self._end:
                    marks.append([self._end, number])
        if len(marks) > saved:
            self._save(marks)

    def _save(self, marks: list[list[int]]) -> int:
        if self._marks()[-1][0] < marks[-1][0] and (self._file.remote or self._file.size > 64 * KIB):
            self._content.index.put(self._file, self._kind, marks)
        return len(marks)

    def _source(self, origin: int, hi: int, wanted: Wanted) -> ByteStream:
        if not self._content.direct:
            return Packed(self._content, origin, hi, wanted.read_size, wanted.offsets)
        worth_skipping = wanted.remote_gap if self._file.remote else 2 * KIB
        return Plain(self._file, origin >> SHIFT, hi >> SHIFT, wanted.read_size, worth_skipping)

    def _from(self, origin: int, lo: int, hi: int, wanted: Wanted, passing: bool = False) -> Iterator[Sample]:
        """`origin` is a sample's position. With `passing`, those before `lo` and one past `hi` come too, empty."""
        sample, earlier = None, _EarlierSamples(self._file, self._first if origin else None)
        try:
            source = self._source(origin, hi, wanted)
            for position, offset, name, size, is_link in members(source):
                if not (parts := _key_and_field(name, self._dots_in_keys)):
                    continue
                key, field = parts
                if sample is None or sample.key != key:
                    if sample:
                        earlier.add(sample)
                        if passing or sample.position >= lo:
                            yield sample
                    sample = Sample(position, offset, key, [])
                    if position >= hi:
                        break
                    if position >= lo and wanted.everything:
                        source.expect_all()
                if is_link:
                    sample = sample._replace(fault=_LINK_FAULT.format(name=name))
                data = source.read(size) if sample.position >= lo and wanted.member(field, size) else None
                sample.fields.append((field, size, data))
            else:
                if sample:
                    earlier.add(sample)
        except (CutTar, CutStream):  # the last sample may lack members, or a part of one
            sample = (sample or Sample(origin, 0, "", []))._replace(fault="the tar is truncated here, or is no tar")
        except BadTar as error:
            offset, cause = error.args
            message = f"{self._file.name}, byte {offset}: damaged, or not a tar archive: {cause}"
            raise DataError(printable(message)) from None
        if sample and (passing or lo <= sample.position < hi):
            yield sample

    @cached_property
    def _first(self) -> Sample | None:
        return next(self._from(0, 0, self._end, _HOPPING), None)


class _EarlierSamples:
    """Notices a sample whose members lie apart: its key comes again, with other endings.

    It knows the samples that this reading has passed lately, and the file's first. A key that comes again with the
    same endings is another sample, as when tars are joined.
    """

    def __init__(self, file: File, first: Sample | None) -> None:
        self._file, self._first = file, {first.key: _endings(first)} if first else {}
        self._recent: dict[str, tuple[str, ...]] = {}

    def add(self, sample: Sample) -> None:
        endings = _endings(sample)
        before = self._recent.get(sample.key) or self._first.get(sample.key)
        if before and set(before).isdisjoint(endings):
            raise DataError(
                printable(
                    f"{self._file.name}, byte {sample.offset}: the members of sample {sample.key!r} aren't adjacent, "
                    "so they would give several half-empty rows; write the tar sorted, as with `tar --sort=name`"
                )
            )
        if len(self._recent) == _REMEMBERED_SAMPLES:
            self._recent.clear()
        self._recent[sample.key] = endings
        self._first = self._first or {sample.key: endings}


def _endings(sample: Sample) -> tuple[str, ...]:
    return tuple([field for field, _, _ in sample.fields])


def _key_and_field(name: str, dots_in_keys: bool) -> tuple[str, str] | None:
    """None for a member that belongs to no sample."""
    folder, slash, last = name.rpartition("/")
    stem, dot, field = last.partition(".")
    if not stem or not dot or ("__" in name and _SPECIAL.search(f"{folder}/{stem}")):
        return None
    if dots_in_keys:
        field = last_ending(field)
        stem = last.removesuffix(f".{field}")
    return folder + slash + stem, field
