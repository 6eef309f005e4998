"""What reading one row by its number costs, judged by the largest file of each source."""

from typing import NamedTuple

from hf_reshard.chain.op import Op
from hf_reshard.chain.sources import Source, file_sources
from hf_reshard.formats.arrow import ArrowReader
from hf_reshard.formats.columnar import ColumnarReader
from hf_reshard.sizes import KIB, MIB, format_size
from hf_reshard.stages.context import ReadContext
from hf_reshard.storage.files import SHIFT

_SMALL_FILE_BYTES, _FEW_PAGES_BYTES = 16 * KIB, 4 * MIB
_MEASURED_SOURCES = 16
_BY_FRAMES = "decompress the files, compress them in many frames (as pzstd and bgzip do), or export() them"
_BY_GROUPS = "write smaller row groups or a page index, as export() does"


class RowCost(NamedTuple):
    bytes: int
    file: str
    advice: str | None  # if a row costs a whole file or row group

    @property
    def is_a_single_frame(self) -> bool:
        return self.advice == _BY_FRAMES

    def __str__(self) -> str:
        text = f"a random row of {self.file} reads up to about {format_size(self.bytes)}"
        return (
            f"{text}, since all before it in its file or row group is read too; {self.advice}" if self.advice else text
        )


def cost_of_a_row(op: Op, finds_pages: bool) -> RowCost | None:
    """The worst, or None if there are no files. With `finds_pages`, Parquet's page headers may be read for it."""
    costs = [_of_source(source, finds_pages) for source in file_sources(op)[:_MEASURED_SOURCES] if source.size]
    return max(costs, key=lambda cost: (bool(cost.advice), cost.bytes), default=None)


def _of_source(source: Source, finds_pages: bool) -> RowCost:
    files = source.files
    request = source.space(ReadContext(sampling=finds_pages).quietly()).request
    reader = files.reader(max(range(len(files.files)), key=lambda number: files.files[number].size))
    file = reader.file
    row = max(int(source.size / max(files.overall.rows, 1)), 1)
    end = file.size << SHIFT
    if not reader.unit(end - 1) or (isinstance(reader, ArrowReader) and reader.maps_single_rows):
        return RowCost(row, file.name, None)
    if isinstance(reader, ColumnarReader):
        last = reader.position(reader.firsts[-1] - 1) if reader.firsts[-1] else 0
        cost = reader.cost_by_pages([(last, last + 1)], request)
    else:
        cost = reader.cost(end - (row << SHIFT), end, request)
    if isinstance(reader, ColumnarReader) and not file.seems_compressed:
        return RowCost(cost, file.name, _BY_GROUPS if cost > max(_FEW_PAGES_BYTES, 4 * row) else None)
    return RowCost(cost, file.name, _BY_FRAMES if cost > max(file.size // 2, _SMALL_FILE_BYTES, 4 * row) else None)
