"""Finding the files' shapes: a bounded probe, or a full scan."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import chain
from typing import Any

from hf_reshard.formats.base import FormatOptions, Interval
from hf_reshard.formats.detect import open_reader
from hf_reshard.ops.files import Files
from hf_reshard.ops.parallel import run_all
from hf_reshard.progress import progress
from hf_reshard.schema.shape import Shape, merged
from hf_reshard.sizes import KIB, MIB
from hf_reshard.storage.files import SHIFT, File
from hf_reshard.storage.index import Index
from hf_reshard.storage.reading import ahead

PROBE_BYTES, PROBE_FILES = 64 * MIB, 256
_PIECE = 64 * MIB << SHIFT


@dataclass(frozen=True, eq=False)
class Survey:
    """The distinct shapes that were found, each with the names of its files."""

    shapes: list[tuple[Shape, list[str]]]
    complete: bool  # whether every row of every file was seen
    files: int

    @property
    def shape(self) -> Shape:
        shape = merged(shape for shape, _ in self.shapes)
        shape.width()
        return shape


def survey(files: Files, full: bool, share: float = 1.0, executor: Executor | None = None) -> Survey:
    """`share` is the part of the probe's budget that these files get."""
    numbers = [number for number, file in enumerate(files.files) if file.size]
    budget = int(PROBE_BYTES * share)
    complete = full or files.starts[-1] >> SHIFT <= budget
    if not complete:
        # Chosen by name, so that the order in which files were given can't change the result.
        by_name = sorted(numbers, key=lambda number: files.files[number].name)
        count = min(max(int(PROBE_FILES * share), 2), len(by_name))
        numbers = sorted(by_name[i * (len(by_name) - 1) // max(count - 1, 1)] for i in range(count))

    def compute() -> list[Any]:
        found = scan(files, numbers, executor) if complete else _probe(files, numbers, budget // len(numbers))
        distinct: dict[str, tuple[Any, list[int]]] = {}
        for number, dumped in zip(numbers, found, strict=True):
            distinct.setdefault(repr(dumped), (dumped, []))[1].append(number)
        return list(distinct.values())

    found = files.once("shapes" if complete else f"shapes-{budget}", compute)
    shapes = [(Shape.load(dumped), [files.files[number].name for number in where]) for dumped, where in found]
    return Survey(shapes, complete, len(files.files))


def _windows(size: int, budget: int) -> list[Interval] | None:
    """The head, the tail, and evenly spaced stretches between."""
    if size <= budget:
        return None
    count = min(max(budget // (128 * KIB), 2), 16)
    # Rows run a little past their window's end.
    width = budget * 9 // 10 // count
    starts = (i * (size - width) // (count - 1) for i in range(count))
    return [(start << SHIFT, start + width << SHIFT) for start in starts]


def _probe(files: Files, numbers: Sequence[int], budget: int) -> list[Any]:
    def one(number: int) -> Any:
        file = files.files[number]
        windows = _windows(file.size, budget)
        return files.index.once(
            file, f"probe-{budget}-{files.options}", lambda: files.reader(number).probe(windows).dump()
        )

    with progress("Probing the schema", len(numbers), " files") as bar:
        return [(bar.update(), dumped)[1] for dumped in ahead(one, numbers, 32 * files.remote)]


def scan(files: Files, numbers: Sequence[int], executor: Executor | None = None) -> list[Any]:
    """Each file's whole shape. What is finished stays in the index, so a stopped scan goes on where it was."""
    tasks = []
    for number in numbers:
        file, end = files.files[number], files.files[number].size << SHIFT
        cut = end > _PIECE and getattr(files.reader(number), "splittable", False)
        windows = [[(lo, min(lo + _PIECE, end))] for lo in range(0, end, _PIECE)] if cut else [None]
        tasks += [(file, files.options, files.index, window) for window in windows]
    size = sum(files.files[number].size for number in numbers if files.kind(number) != "columnar")
    many = len(tasks) > 2000 and not files.remote
    step = 256 if many else 1
    batches = [(tasks[start : start + step],) for start in range(0, len(tasks), step)]
    results = run_all(_scan_pieces, batches, executor, heavy=many or size > 2 * PROBE_BYTES, threads=64 * files.remote)
    shapes: dict[File, list[Any]] = {}
    with progress("Scanning the schema", sum(files.files[number].size for number in numbers)) as bar:
        for (file, _, _, window), dumped in zip(tasks, chain.from_iterable(results), strict=True):
            shapes.setdefault(file, []).append(dumped)
            bar.update(window[0][1] - window[0][0] >> SHIFT if window else file.size)
    pieces = (shapes[files.files[number]] for number in numbers)
    return [found[0] if len(found) == 1 else merged(map(Shape.load, found)).dump() for found in pieces]


def _scan_pieces(tasks: list[Any]) -> list[Any]:
    return [_scan_piece(*task) for task in tasks]


def _scan_piece(file: File, options: FormatOptions, index: Index, windows: list[Interval] | None) -> Any:
    def compute() -> Any:
        return open_reader(file, options, index).probe(windows).dump()

    # Reading a small file again costs less than an entry of its own.
    return compute() if file.size < 64 * KIB else index.once(file, f"shape-{windows}-{options}", compute)
