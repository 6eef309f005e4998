"""Small readings that tell where work can be cut beneath a step that joins rows. `work/dealing.py` asks for them."""

from __future__ import annotations

from fractions import Fraction
from typing import TYPE_CHECKING

from hf_reshard.sizes import KIB
from hf_reshard.source.space import CutPolicy
from hf_reshard.stages.stage import Stage
from hf_reshard.storage.files import SHIFT
from hf_reshard.work import by_size
from hf_reshard.work.items import Work
from hf_reshard.work.text import name_of

if TYPE_CHECKING:
    from hf_reshard.chain.pipeline import Pipeline

_PLACES = 16
_BYTES_A_PLACE, _FEWEST_ROWS_A_PLACE = 32 * KIB, 4


def packed_rows(pipeline: Pipeline, work: Work) -> int:
    """About how many rows `pack`, the last step, makes of some work. Every process finds the same number."""
    pack, documents = pipeline.steps[-1], pipeline.at(pipeline.level - 1)
    size, estimate = by_size.size_of(documents, work), pipeline.size_estimate()
    width = max(int((_BYTES_A_PLACE << SHIFT) / estimate.expansion), _FEWEST_ROWS_A_PLACE * estimate.row)

    def tokens_in(some: Work) -> int:
        return sum(len(pack.documents(chunk.data).ids) for chunk in _opened(documents, some).chunks())

    def tokens_around(place: int) -> float:
        """Of one of the equal parts. Its start is read, since a compressed file can't be entered elsewhere."""
        edges = Fraction(place, _PLACES), Fraction(place + 1, _PLACES)
        part = by_size.cut(documents, work, *edges, CutPolicy(size, firm=True))
        seen = min(Fraction(width, max(by_size.size_of(documents, part), 1)), Fraction(1))
        return float(tokens_in(by_size.cut(documents, part, Fraction(0), seen, CutPolicy())) / seen)

    def tokens() -> float:
        return tokens_in(work) if size <= _PLACES * width else sum(map(tokens_around, range(_PLACES)))

    name = f"probe {pipeline.path} {pipeline.level} {name_of(work)}"
    return int(pipeline.context.scan_cache.get(name, tokens) / pack.seq_len)


def first_group_rows(pipeline: Pipeline, work: Work) -> int:
    """How many rows `batch(by_column=…)`, the last step, joins at the start of some work."""
    first = next(_opened(pipeline, work).chunks(), None)
    return len(first.dicts()[0][pipeline.steps[-1].by[0]]) if first else 0


def _opened(pipeline: Pipeline, work: Work) -> Stage:
    return pipeline.open(work, pipeline.context.for_a_scan().but(tracer=None))
