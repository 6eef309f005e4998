"""Finding WebDataset samples in a tar file: runs of members whose names share all before the first dot.

Only the chain of headers from the file's start says which blocks are headers, since a member may itself hold a tar.
So every reading begins at a sample that is known, and leaves marks in the index for later ones.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from operator import itemgetter
from typing import NamedTuple

from hf_reshard.errors import DataError, printable, warn
from hf_reshard.formats.content import Content
from hf_reshard.formats.tar.headers import BLOCK, BadTar, has_tar_magic, is_header, members
from hf_reshard.formats.tar.stream import Packed, Plain, Source
from hf_reshard.sizes import KIB, MIB
from hf_reshard.storage import reading
from hf_reshard.storage.files import SHIFT

_KIND = "tar-marks"
_MOST_MARKS, _MARKS_BETWEEN_SAVES = 8192, 512
_LONG_WALK_BYTES, _COSTLY_WALK_BYTES = 4 * MIB, 64 * MIB
_LONGEST_LOOK_BACK = 64 * MIB


class Sample(NamedTuple):
    position: int
    offset: int
    key: str
    fields: list[tuple[str, int, bytes | None]]  # each member's ending, size, and bytes if they were wanted


class Wanted(NamedTuple):
    """What a reading takes of each sample."""

    member: Callable[[str, int], bool] = lambda field, size: False  # by its ending and size
    everything: bool = False
    read_size: int = MIB
    offsets: bool = False
    remote_gap: int = MIB  # the fewest bytes that are worth a new request to pass over; one costs about a megabyte


_NOTHING = Wanted()


class Samples:
    """Of one file. A mark is a sample's position, and the number of samples before it."""

    def __init__(self, content: Content) -> None:
        self._content, self._file, self._end = content, content.file, content.file.size << SHIFT
        self._spacing = max(self._file.size // _MOST_MARKS, 32 * KIB) << SHIFT

    def _marks(self) -> list[list[int]]:
        return self._content.index.get(self._file, _KIND) or [[0, 0]]

    @property
    def counted(self) -> bool:
        return self._marks()[-1][0] == self._end

    def between(self, lo: int, hi: int, wanted: Wanted = _NOTHING, may_guess: bool = False) -> Iterator[Sample]:
        """Those whose first header lies in [lo, hi). With `may_guess`, no long walk is made to find the first."""
        if origin := self._after_a_row(lo) or (self._guess(lo) if may_guess else None):
            return self._from(origin, lo, hi, wanted)
        return (sample for _, sample in self._numbered(self._mark_before(lo), lo, hi, wanted))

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
            if (rows := number + 1) - before == limit:
                return sample.position + 1, limit
        return hi, rows - before

    def walk_bytes(self, lo: int) -> int:
        """How many bytes lie between the last known sample and `lo`."""
        return max(lo - self._marks()[-1][0], 0) >> SHIFT

    def _after_a_row(self, lo: int) -> int | None:
        """The sample that `lo` is the cursor after, as when a run resumes. No cut falls just there."""
        return lo - 1 if self._content.direct and lo % (BLOCK << SHIFT) == 1 else None

    def _mark_before(self, lo: int) -> list[int]:
        if self.walk_bytes(lo) > _LONG_WALK_BYTES:
            with self._content.index.lock(self._file, _KIND):  # one process walks, for all that share the index
                if self._file.remote and self.walk_bytes(lo) > _COSTLY_WALK_BYTES:
                    warn(
                        "to start in the middle of a remote tar file, the headers before that place must be read, "
                        "once for each index; `hf-reshard index` with a shared index_dir does that ahead"
                    )
                if (last := self._marks()[-1])[0] < lo:
                    for _ in self._numbered(last, lo, lo):
                        pass
        marks = self._marks()
        return marks[bisect_right(marks, lo, key=itemgetter(0)) - 1]

    def _numbered(self, mark: list[int], lo: int, hi: int, wanted: Wanted = _NOTHING) -> Iterator[tuple[int, Sample]]:
        """From a mark on. It leaves new marks as it goes."""
        marks, (origin, number) = self._marks(), mark
        saved = len(marks)
        for sample in self._from(origin, lo, hi, wanted, passing=True) if origin < self._end else ():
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
            self._content.index.put(self._file, _KIND, marks)
        return len(marks)

    def _source(self, origin: int, hi: int, wanted: Wanted) -> Source:
        if not self._content.direct:
            return Packed(self._content, origin, hi, wanted.read_size, wanted.offsets)
        worth_skipping = wanted.remote_gap if self._file.remote else 2 * KIB
        return Plain(self._file, origin >> SHIFT, hi >> SHIFT, wanted.read_size, worth_skipping)

    def _from(self, origin: int, lo: int, hi: int, wanted: Wanted, passing: bool = False) -> Iterator[Sample]:
        """`origin` is a sample's position. With `passing`, those before `lo` and one past `hi` come too, empty."""
        source, sample = self._source(origin, hi, wanted), None
        try:
            for position, offset, name, size, _ in members(source):
                if not (parts := _key_and_field(name)):
                    continue
                if sample is None or sample.key != parts[0]:
                    if sample and (passing or sample.position >= lo):
                        yield sample
                    sample = Sample(position, offset, parts[0], [])
                    if position >= hi:
                        break
                    if position >= lo and wanted.everything:
                        source.expect_all()
                data = source.read(size) if sample.position >= lo and wanted.member(parts[1], size) else None
                sample.fields.append((parts[1], size, data))
        except BadTar as error:
            offset, cause = error.args
            message = f"{self._file.name}, byte {offset}: truncated, damaged, or not a tar archive: {cause}"
            raise DataError(printable(message)) from None
        if sample and (passing or lo <= sample.position < hi):
            yield sample

    def _guess(self, lo: int) -> int | None:
        """The position of a member shortly before `lo`, from the bytes there alone. None if they leave doubt."""
        stop, length, data = -(-lo >> SHIFT) // BLOCK * BLOCK + BLOCK, 16 * KIB, b""
        while self._content.direct and length < min(stop, _LONGEST_LOOK_BACK):
            data = reading.read(self._file, stop - length, stop - len(data)) + data
            starts = (at for at in range(0, length, BLOCK) if has_tar_magic(data, at))
            if (at := next((at for at in starts if is_header(data[at : at + BLOCK])), None)) is not None:
                source, found = Plain(self._file, stop - length + at, stop, 4 * KIB, 0, data[at:]), list[int]()
                with suppress(BadTar):
                    for member in members(source):
                        if member.follows_an_end:
                            return None
                        if member.position >= lo:
                            break
                        if _key_and_field(member.name):
                            found.append(member.position)
                    if len(found) > 1:  # the first may lack the header that holds its long name
                        return found[-1]
            length += max(length // 2 // BLOCK * BLOCK, 16 * KIB)
        return None


def _key_and_field(name: str) -> tuple[str, str] | None:
    """None for a member that belongs to no sample."""
    folder, slash, last = name.rpartition("/")
    stem, dot, field = last.partition(".")
    return (folder + slash + stem, field) if stem and dot and not stem.startswith("__") else None
