"""explain(): who would read what."""

from dataclasses import asdict, dataclass
from typing import Any

from hf_reshard.chain.op import Op, shuffle_runs_beneath, trunk
from hf_reshard.chain.pack import Pack
from hf_reshard.chain.sample.operation import Sample
from hf_reshard.chain.shuffle import Shuffle
from hf_reshard.chain.sources import Source, file_sources
from hf_reshard.errors import printable
from hf_reshard.formats.columnar import ColumnarReader
from hf_reshard.reading.plan import ReadPlan
from hf_reshard.reports.blend import (
    PACKING_SCAN,
    BlendReport,
    SourceReport,
    StageReport,
    blend_report,
    source_table,
    stage_table,
)
from hf_reshard.reports.layout import clipped, html_bars, html_table, html_text, text_table
from hf_reshard.reports.random_rows import cost_of_a_row
from hf_reshard.sizes import format_size, plural
from hf_reshard.source.scan import Scan
from hf_reshard.stages.context import ReadContext
from hf_reshard.storage.files import SHIFT
from hf_reshard.storage.threads import RANGES_AT_ONCE, ahead
from hf_reshard.work.dealing import deal
from hf_reshard.work.items import Stretches
from hf_reshard.work.shares import share
from hf_reshard.work.units import most_places

_SHOWN, _SHOWN_COLUMNS = 64, 20
_SHOWN_OF_A_STEP, _SHOWN_IN_A_SCAN = 200, 60  # characters
_FILES_ASKED_OF_PAGES = 16


@dataclass(frozen=True)
class ShareReport:
    rank: int
    worker: int
    size: int  # bytes that it owns
    bytes_read: int  # bytes that it would fetch
    files: int


@dataclass(frozen=True)
class SampleReport:
    method: str
    rows: int
    bytes_read: int
    requests: int
    files: int | None
    places: int


@dataclass(frozen=True, repr=False)
class Explanation:
    """What `explain()` returns. It prints as text, and as HTML in a notebook."""

    steps: list[str]
    columns: list[str] | None
    files: int
    size: int
    num_shards: int
    shares: list[ShareReport]  # of the files, before steps that select rows
    scans: list[str]
    sources: list[SourceReport]
    sample: SampleReport | None
    planned: list[str]  # the steps that really run, in the order in which a row passes them
    stages: list[StageReport]  # of a blend that has a schedule, or no end
    pages: list[str]  # how large row groups are entered in their middle, in some of the files
    compressed: list[str]  # what a resume and a split cost, on files that must be read from their start
    random_row: str | None  # what one row costs under indexed(); before that, only if it is a compressed file's start

    @property
    def bytes_read(self) -> int:
        return sum(one.bytes_read for one in self.shares)

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "bytes_read": self.bytes_read}

    def _summary(self) -> list[str]:
        lines = [f"{plural(self.files, 'file')}, {format_size(self.size)}, {self.num_shards} shards"]
        if names := self.columns:
            more = f" and {len(names) - _SHOWN_COLUMNS:,} more" if len(names) > _SHOWN_COLUMNS else ""
            lines.append(f"columns: {', '.join(names[:_SHOWN_COLUMNS])}{more}")
        lines += [f"steps: {' -> '.join(self.steps)}"]
        lines += [f"planned: {' -> '.join(self.planned)}"] if self.planned != self.steps else []
        lines += [f"scan: {scan}" for scan in self.scans]
        lines += [f"pages: {note}" for note in self.pages]
        lines += [f"compressed: {note}" for note in self.compressed]
        lines += [f"indexed(): {self.random_row}"] if self.random_row else []
        if found := self.sample:
            files = "" if found.files is None else f" in {found.files} files"
            lines.append(f"sample: {found.rows} rows from {found.places} places{files}; method: {found.method}")
            return [
                *lines,
                f"sample cost: {format_size(found.bytes_read)} ({found.bytes_read} bytes), {found.requests} requests",
            ]
        ratio = self.bytes_read / max(self.size, 1)
        return [
            *lines,
            f"{len(self.shares)} consumer(s) would read {format_size(self.bytes_read)}, {ratio:.2f}x the data",
        ]

    def _bars(self) -> list[tuple[str, float, float, str]]:
        total = max(sum(one.size for one in self.shares), 1)
        start = 0
        bars = []
        if not self.sample:
            for one in self.shares[:_SHOWN]:
                caption = f"{format_size(one.size)}, reads {format_size(one.bytes_read)} of {one.files} file(s)"
                bars.append((f"rank {one.rank} worker {one.worker}", start / total, one.size / total, caption))
                start += one.size
        return bars

    def _tables(self) -> list[tuple[list[str], list[list[str]]]]:
        return [table for table in (source_table(self.sources), stage_table(self.stages)) if table[1]]

    def _rest(self) -> list[str]:
        return [f"... and {len(self.shares) - _SHOWN} more consumers"] if len(self.shares) > _SHOWN else []

    def __repr__(self) -> str:
        lines, bars = [printable(line) for line in self._summary()], self._bars()
        widest = max((width for _, _, width, _ in bars), default=0) or 1
        lines += [
            f"  {label:<20} {'#' * round(30 * width / widest):<30} {caption}" for label, _, width, caption in bars
        ]
        return "\n".join(lines + self._rest() + [f"\n{text_table(*table)}" for table in self._tables()])

    def _repr_html_(self) -> str:
        sources = "".join(html_table(*table) for table in self._tables())
        summary = "<br>".join(map(html_text, self._summary()))
        return f"<p>{summary}</p>{html_bars(self._bars())}{''.join(self._rest())}{sources}"


def explain(
    plan: ReadPlan, world_size: int, workers: int, measure: bool = True, is_indexed: bool = False
) -> Explanation:
    """Without `measure`, nothing is counted or drawn."""
    op, context = plan.op, ReadContext(node=plan.node, scan_cache=plan.scan_cache).quietly()
    world_size = plan.node.world_size if world_size == 1 else world_size
    steps, sources, consumers = trunk(op), file_sources(op), world_size * workers
    files = sum(len(source.files.files) for source in sources)
    sample = _sample_report(steps, context) if measure else None
    blend = blend_report(steps, context) if measure and not sample else BlendReport([], [])
    may_be_costly = any(file.seems_compressed for source in sources for file in source.files.files)
    cost = cost_of_a_row(op, finds_pages=is_indexed) if is_indexed or (measure and may_be_costly) else None
    alone = [ShareReport(0, 0, op.size, op.size, files)]
    return Explanation(
        steps=[_label(step) for step in steps],
        planned=_planned(steps),
        columns=None if op.features is None else list(op.features),
        files=files,
        size=op.size,
        num_shards=op.num_shards,
        shares=_shares(op, sources, context, world_size, workers) if measure else alone,
        scans=_scans(plan, consumers, measures_sources=bool(blend.sources)),
        sources=blend.sources,
        stages=blend.stages,
        sample=sample,
        compressed=_single_frame_notes(op, consumers, context) if cost and cost.is_a_single_frame else [],
        pages=_page_notes(sources) if measure else [],
        random_row=str(cost) if cost and (is_indexed or cost.advice) else None,
    )


def _scans(plan: ReadPlan, consumers: int, measures_sources: bool) -> list[str]:
    op = plan.op
    found = [f"{_label(step, _SHOWN_IN_A_SCAN)} {scan}" for step in op.walk() if (scan := step.scan(consumers))]
    if plan.node.even:
        found.append(f"even={plan.node.even!r} counts all rows")
    if consumers > 1 and op.counting_packs_all and not op.endless and any(map(_wraps, op.walk())):
        found.append("pack() packs a probe; consumers that would get under 200 rows each count them together")
    if measures_sources and any(source.counting_packs_all for source in trunk(op)[0].inputs):
        found.append(f"explain() {PACKING_SCAN}")
    return list(dict.fromkeys(found))


def _sample_report(steps: list[Op], context: ReadContext) -> SampleReport | None:
    """Of the chain's last sample, which is drawn for it."""
    sample = next((step for step in reversed(steps) if isinstance(step, Sample)), None)
    if sample is None:
        return None
    drawn = sample.result(context)
    return SampleReport(drawn.method, len(drawn.rows), drawn.bytes_read, drawn.requests, drawn.files, drawn.places)


def _wraps(op: Op) -> bool:
    return isinstance(op, Pack) and not op.best_fit


def _label(step: Op, length: int = _SHOWN_OF_A_STEP) -> str:
    """A blend's full text holds all its sources' chains, and its start alone would tell nothing."""
    text = step.describe()
    if len(text) <= length:
        return text
    return f"{step.name}(...)" if step.inputs[1:] else clipped(text, length)


def _planned(steps: list[Op]) -> list[str]:
    """A shuffle runs beneath every step that lets it through. Where it can't reach the files, its label says so."""
    placed: list[tuple[Op, str]] = []
    for step in steps:
        place, note = len(placed), ""
        while isinstance(step, Shuffle) and shuffle_runs_beneath(placed[place - 1][0]):
            place -= 1
        if isinstance(step, Shuffle) and any(one.joins_rows for one, _ in placed[:place]):
            note = " in a buffer"
        elif isinstance(step, Shuffle) and any(one.depends_on_order and one.changes_rows for one, _ in placed[:place]):
            note = " by row number, which is slow"
        placed.insert(place, (step, note))
    return [_label(step) + note for step, note in placed]


def _single_frame_notes(op: Op, consumers: int, context: ReadContext) -> list[str]:
    sources = [source for source in file_sources(op) if source.files.any_compressed and source.size]
    files = sum(len(source.files.files) for source in sources)
    size = sum(source.size for source in sources)
    is_shuffled = any(isinstance(step, Shuffle) for step in op.walk())
    places = most_places(sources[0].space(context), consumers) if is_shuffled else 1
    count = min(max(places, len(sources)), max(files // consumers, len(sources)))
    notes = [
        f"a resume reads each open file again from its start; a consumer has about {count} open, so that is about "
        f"{format_size(count * size // files // 2)}, and at most twice as much"
    ]
    if any(source.parts for source in sources):
        notes.append("a split by blocks reads each file up to its last block there, however small the split is")
    return notes


def _page_notes(sources: list[Source]) -> list[str]:
    names: dict[str, list[str]] = {}
    for files in (source.files for source in sources):
        numbers = [n for n, file in enumerate(files.files) if file.size and files.kind(n) == "columnar"]
        for reader in map(files.reader, numbers[:: -(-len(numbers) // _FILES_ASKED_OF_PAGES) or 1]):
            if isinstance(reader, ColumnarReader) and (note := reader.entry_note()):
                names.setdefault(note, []).append(reader.file.name)
    return [f"{own[0]}{', like others,' if len(own) > 1 else ''} is read {note}" for note, own in names.items()]


def _shares(op: Op, sources: list[Source], context: ReadContext, world_size: int, workers: int) -> list[ShareReport]:
    pipelines = [source.pipeline(context) for source in sources]
    wholes = [source.work(context) for source in sources]

    def one(consumer: int) -> ShareReport:
        rank, worker = divmod(consumer, workers)
        size = cost = files = 0
        for pipeline, whole in zip(pipelines, wholes, strict=True):
            scan = pipeline.space
            work = deal(pipeline, whole, share((rank, world_size), (worker, workers)))
            assert isinstance(scan, Scan)
            for lo, hi in (one for item in work if isinstance(item, Stretches) for one in item.intervals):
                size += scan.size(lo, hi)
                cost += scan.warm_cost((lo, hi))
                files += scan.files.at(hi - 1) - scan.files.at(lo) + 1
        if not sources:
            size = cost = (op.size << SHIFT) // (world_size * workers)
        return ShareReport(rank, worker, size >> SHIFT, cost >> SHIFT, files)

    is_remote = any(source.files.remote for source in sources)
    return list(ahead(one, range(world_size * workers), RANGES_AT_ONCE if is_remote else 0))
