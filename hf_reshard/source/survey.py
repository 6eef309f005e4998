"""Finding the files' shapes by a bounded probe or a full scan, and what there is to say about them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from hf_reshard.errors import warn
from hf_reshard.formats.base import FormatOptions, Interval, Probe, Reader
from hf_reshard.formats.detect import open_reader
from hf_reshard.formats.json.lines import LOOSE
from hf_reshard.formats.json.shapes import ONE_OBJECT
from hf_reshard.formats.table import revision_of
from hf_reshard.migrations import earlier_index
from hf_reshard.processes import run_all
from hf_reshard.progress import progress
from hf_reshard.schema.shape import Nested, Shape, merged
from hf_reshard.sizes import KIB, MIB
from hf_reshard.source.files import Files
from hf_reshard.storage.files import SHIFT, File
from hf_reshard.storage.index import Index
from hf_reshard.storage.threads import REQUESTS_AT_ONCE

_MOST_WARNINGS = 5
_MANY_FILES = 16  # with one object in each of more than these, a file is probably meant to be a row

PROBE_BYTES, PROBE_FILES = 64 * MIB, 256
_PIECE = (64 * MIB) << SHIFT


@dataclass(frozen=True, eq=False)
class Survey:
    """The distinct shapes that were found, each with the names of its files."""

    shapes: list[tuple[Shape, list[str]]]
    complete: bool  # whether every row of every file was seen
    files: int
    notes: list[tuple[str, list[str]]]  # what readers found odd, each with the names of its files
    loose: frozenset[str]  # the JSON Lines files whose objects aren't one to a line

    @staticmethod
    def of(shapes: list[tuple[Shape, list[str]]], complete: bool, files: int) -> Survey:
        """From shapes as readers give them, which may hold notes."""
        notes = [(note, names) for shape, names in shapes for note in shape.take_notes()]
        loose = frozenset(name for note, names in notes if note == LOOSE for name in names)
        return Survey(shapes, complete, files, [pair for pair in notes if pair[0] != LOOSE], loose)

    @property
    def shape(self) -> Shape:
        shape = merged(shape for shape, _ in self.shapes)
        shape.width()
        return shape

    def warn(self, rename: Mapping[str, str]) -> None:
        single = sum(len(names) for note, names in self.notes if note.startswith(ONE_OBJECT))
        notes = [pair for pair in self.notes if single <= _MANY_FILES or not pair[0].startswith(ONE_OBJECT)]
        for note, names in islice([*notes, *self._strangers(rename)], _MOST_WARNINGS):
            others = f" and {len(names) - 1} more" if len(names) > 1 else ""
            warn(f"{names[0]}{others}: {note}")

    def _strangers(self, rename: Mapping[str, str]) -> Iterator[tuple[str, list[str]]]:
        """Files that share no column with the rest, which are the most files, or else those with the most columns."""
        groups: dict[frozenset[str], list[str]] = {}
        for shape, names in self.shapes:
            if shape.fields:
                groups.setdefault(frozenset(rename.get(name, name) for name in shape.fields), []).extend(names)
        uses = Counter(name for columns in groups for name in columns)
        usual = max(groups, key=lambda columns: (len(groups[columns]), len(columns)), default=None)
        for columns, names in groups.items():
            if columns != usual and all(uses[name] == 1 for name in columns):
                advice = "if it isn't data, leave it out of data_files; if it is, see rename="
                yield f"it shares no column with the other files (it has {sorted(columns)[:5]}); {advice}", names


def survey(files: Files, nested: Nested, full: bool, share: float = 1.0, executor: Executor | None = None) -> Survey:
    """Scan every row if `full`, or if the files are small, and else probe. They get `share` of the probe's budget.

    The budget counts text as it is once decompressed, so whether compressed files are small shows only by scanning.
    """
    numbers = [number for number, file in enumerate(files.files) if file.size]
    budget, found = int(PROBE_BYTES * share), None
    if full or files.starts[-1] >> SHIFT <= budget:
        limit = math.inf if full or not files.any_compressed else budget
        found = _kept(files, "shapes", nested, limit, numbers, lambda: _scan(files, numbers, nested, limit, executor))
    complete = found is not None
    if not complete:
        # Chosen by name, so that the order in which files were given can't change the result.
        by_name = sorted(numbers, key=lambda number: files.files[number].name)
        count = min(max(int(PROBE_FILES * share), 2), len(by_name))
        chosen = sorted(by_name[i * (len(by_name) - 1) // max(count - 1, 1)] for i in range(count))
        limit = budget if files.any_compressed else math.inf
        found = _kept(files, f"shapes-{budget}", nested, limit, chosen, lambda: _probe(files, chosen, nested, budget))
    shapes = [(Shape.load(dumped), [files.files[number].name for number in where]) for dumped, where in found or ()]
    return Survey.of(shapes, complete, len(files.files))


def _kept(
    files: Files, kind: str, nested: Nested, limit: float, numbers: list[int], find: Callable[[], list[Any] | None]
) -> list[Any] | None:
    """The distinct shapes that `find` gives, each with its files' numbers; None if it gave up. The index keeps them."""

    def compute() -> list[Any]:
        if (found := find()) is None:
            return [None]
        distinct: dict[str, tuple[Any, list[int]]] = {}
        for number, dumped in zip(numbers, found, strict=True):
            distinct.setdefault(repr(dumped), (dumped, []))[1].append(number)
        return [list(distinct.values())]

    if (earlier := earlier_index.shapes_of_files(files, kind, nested, limit)) is not None:
        return earlier
    return files.once(f"{kind}-{nested.value}-{limit}", compute)[0]


def _file_shape(file: File, index: Index, kind: str, probe: Probe, open_file: Callable[[], Reader]) -> list[Any]:
    """[shape, bytes of text seen], through the index."""

    def compute() -> list[Any]:
        return [open_file().probe(probe).dump(), probe.decoded]

    if (earlier := earlier_index.shape_of_file(file, index, kind, probe)) is not None:
        return [earlier, 0]
    return index.once(file, f"{kind}-{probe.nested.value}-{probe.limit}", compute)


def _windows(size: int, budget: int) -> list[Interval] | None:
    """The head, the tail, and evenly spaced stretches between."""
    if size <= budget:
        return None
    count = min(max(budget // (128 * KIB), 2), 16)
    # Rows run a little past their window's end.
    width = budget * 9 // 10 // count
    starts = (i * (size - width) // (count - 1) for i in range(count))
    return [(start << SHIFT, (start + width) << SHIFT) for start in starts]


def _nested_for(files: Files, number: int, nested: Nested) -> Nested:
    """Structs in columnar files are no JSON objects, so their shapes are the same under any option."""
    return Nested.UNION if files.kind(number) == "columnar" else nested


def _probe(files: Files, numbers: Sequence[int], nested: Nested, total: int) -> list[Any]:
    budget = total // len(numbers)

    def one(number: int) -> Any:
        file = files.files[number]
        limit = budget if files.kind(number) in ("compressed", None) else math.inf
        probe = Probe(_windows(file.size, budget), _nested_for(files, number, nested), limit)
        kind = f"probe-{budget}-{files.options}{revision_of(file, files.options)}"
        return _file_shape(file, files.index, kind, probe, lambda: files.reader(number))[0]

    shapes = []
    with progress("Probing the schema", len(numbers), " files") as bar:
        for shape in files.map(one, numbers):
            shapes.append(shape)
            bar.update()
    return shapes


def _scan(
    files: Files, numbers: Sequence[int], nested: Nested, limit: float, executor: Executor | None
) -> list[Any] | None:
    """Each file's whole shape, or None once they have held more than `limit` bytes of text.

    What is finished stays in the index, so a stopped scan goes on where it was.
    """
    tasks = []
    for number in numbers:
        file, end = files.files[number], files.files[number].size << SHIFT
        cut = end > _PIECE and getattr(files.reader(number), "splittable", False)
        windows = [[(lo, min(lo + _PIECE, end))] for lo in range(0, end, _PIECE)] if cut else [None]
        own = _nested_for(files, number, nested)
        tasks += [(file, files.options, files.index, Probe(window, own, limit)) for window in windows]
    size = sum(files.files[number].size for number in numbers if files.kind(number) != "columnar")
    many = len(tasks) > 2000 and not files.remote
    step = 256 if many else 1
    batches = [(tasks[start : start + step],) for start in range(0, len(tasks), step)]
    is_heavy = many or size > 2 * PROBE_BYTES
    threads = 2 * REQUESTS_AT_ONCE if files.remote else 0  # a scan by default is of small files
    results = run_all(_scan_pieces, batches, executor, heavy=is_heavy, threads=threads)
    shapes: dict[File, list[Any]] = {}
    with progress("Scanning the schema", sum(files.files[number].size for number in numbers)) as bar:
        for (file, _, _, probe), (dumped, decoded) in zip(tasks, chain.from_iterable(results), strict=True):
            if (limit := limit - decoded) < 0:
                return None
            shapes.setdefault(file, []).append(dumped)
            bar.update((probe.windows[0][1] - probe.windows[0][0]) >> SHIFT if probe.windows else file.size)
    pieces = (shapes[files.files[number]] for number in numbers)
    return [found[0] if len(found) == 1 else merged(map(Shape.load, found)).dump() for found in pieces]


def _scan_pieces(tasks: list[Any]) -> list[Any]:
    found, decoded = [], 0
    for task in tasks:
        found.append(_scan_piece(*task))
        if (decoded := decoded + found[-1][1]) > task[-1].limit:
            break  # the whole scan is given up, at this file or before it
    return found


def _scan_piece(file: File, options: FormatOptions, index: Index, probe: Probe) -> list[Any]:
    if file.size < 64 * KIB:  # reading a small file again costs less than an entry of its own
        return [open_reader(file, options, index).probe(probe).dump(), probe.decoded]
    kind = f"shape-{probe.windows}-{options}{revision_of(file, options)}"
    return _file_shape(file, index, kind, probe, lambda: open_reader(file, options, index))
