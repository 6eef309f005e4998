"""Finding the files' shapes: a bounded probe, or a full scan."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from itertools import chain
from typing import Any

from hf_reshard.formats.base import FormatOptions, Interval, Probe, Reader
from hf_reshard.formats.detect import open_reader
from hf_reshard.formats.table import revision_of
from hf_reshard.processes import run_all
from hf_reshard.progress import progress
from hf_reshard.schema.shape import Nested, Shape, merged
from hf_reshard.sizes import KIB, MIB
from hf_reshard.source.files import Files
from hf_reshard.source.survey import Survey
from hf_reshard.storage.files import SHIFT, File
from hf_reshard.storage.index import Index

PROBE_BYTES, PROBE_FILES = 64 * MIB, 256
_PIECE = 64 * MIB << SHIFT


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

    earlier = files.known(kind)
    holds = earlier is not None and all(_still_holds(dumped, nested) for dumped, _ in earlier)
    if holds and (limit == math.inf or files.overall.decoded <= limit):
        return earlier
    return files.once(f"{kind}-{nested.value}-{limit}", compute)[0]


def _still_holds(dumped: Any, nested: Nested) -> bool:
    """Whether a shape from the index of 0.1.0 can be used.

    Those don't say whether objects' keys differ. A repeated header made every column of a CSV text, and an array of
    bare values, or of glued objects, had no columns.
    """
    shape = Shape.load(dumped)
    all_text = all("cell:string" in column.marks for column in (shape.fields or {}).values())
    return not all_text and not any(shape.objects_that_keep_keys(nested))


def _file_shape(file: File, index: Index, kind: str, probe: Probe, open_file: Callable[[], Reader]) -> list[Any]:
    """[shape, bytes of text seen], through the index."""

    def compute() -> list[Any]:
        return [open_file().probe(probe).dump(), probe.decoded]

    earlier = index.get(file, kind) if probe.limit == math.inf else None
    if earlier is not None and _still_holds(earlier, probe.nested):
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
    return [(start << SHIFT, start + width << SHIFT) for start in starts]


def _nested_for(files: Files, number: int, nested: Nested) -> Nested:
    """Structs in columnar files are no JSON objects, so their shapes are the same under any option."""
    return Nested.UNION if files.kind(number) == "columnar" else nested


def _probe(files: Files, numbers: Sequence[int], nested: Nested, total: int) -> list[Any]:
    budget = total // len(numbers)

    def one(number: int) -> Any:
        file, limit = files.files[number], budget if files.kind(number) in ("compressed", None) else math.inf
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
    is_heavy, threads = many or size > 2 * PROBE_BYTES, 64 if files.remote else 0
    results = run_all(_scan_pieces, batches, executor, heavy=is_heavy, threads=threads)
    shapes: dict[File, list[Any]] = {}
    with progress("Scanning the schema", sum(files.files[number].size for number in numbers)) as bar:
        for (file, _, _, probe), (dumped, decoded) in zip(tasks, chain.from_iterable(results), strict=True):
            if (limit := limit - decoded) < 0:
                return None
            shapes.setdefault(file, []).append(dumped)
            bar.update(probe.windows[0][1] - probe.windows[0][0] >> SHIFT if probe.windows else file.size)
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
