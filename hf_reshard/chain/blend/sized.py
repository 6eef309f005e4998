"""The rows that a blend of a given size takes from each source, which may be a part of it or many passes."""

from dataclasses import replace
from typing import NamedTuple

from hf_reshard.chain.op import Op, unstacked, without_shuffles
from hf_reshard.chain.pack import Pack
from hf_reshard.chain.pipeline import Pipeline, no_rows
from hf_reshard.chain.shuffle import Shuffle
from hf_reshard.chain.token_index import is_indexed
from hf_reshard.seeds import small_seed
from hf_reshard.stages.context import ReadContext
from hf_reshard.work.items import Counted, Even, Mix, Passes, Quota, Shuffled, Spare, Supply, Work
from hf_reshard.work.shuffling import Mixing, shuffled

MOST_SCANNED_TOKENS = 2**24  # where more are wanted of a source, its packed rows aren't counted first
_ENOUGH_UNITS = 256  # whole units are quick to count, and this many are a fair part of a source


class Portion(NamedTuple):
    work: Work
    rows: int
    beyond: Work  # what the source would go on with


def sized_work(empty: Mix, portions: list[Portion]) -> Work:
    """`empty` is the blend's `Mix` without its sources."""
    wanted = replace(empty, sources=tuple(Supply(number, one.work) for number, one in enumerate(portions)))
    beyond = replace(empty, sources=tuple(Supply(number, one.beyond) for number, one in enumerate(portions)))
    return Even((wanted,), sum(portion.rows for portion in portions)), Spare((beyond,))


def portion_of(op: Op, context: ReadContext, rows: int) -> Portion:
    """The first `rows` rows of a source that begins again whenever it ends."""
    pipeline, pack = op.pipeline(context), large_pack(op, rows)
    documents = pack and without_shuffles(pack.parent)
    if pack and documents and not is_indexed(pack, documents):
        endless = op.work(context) if op.endless else op.endless_work(context, ())
        return Portion((Quota(endless, rows, level=op.level),), rows, ())
    if pack and documents:  # the .idx finds any packed row, so those are shuffled in place of the documents
        work: Work = (Counted(documents.work(context), None, level=pack.level),)
        seeds = [step.seed for step in op.walk() if isinstance(step, Shuffle)]
        work = shuffled(pipeline, work, Mixing(small_seed(seeds))) if seeds else work
    else:
        work = op.work(context)
        if pipeline.joined_level and not op.endless:  # all passes then have the same rows, and one count does for all
            work = (Counted(work, None, level=op.level),)
    return portion_from(pipeline, work if op.endless else (*work, Passes(work, 1, None, level=op.level)), rows)


def portion_from(pipeline: Pipeline, work: Work, rows: int) -> Portion:
    """The first `rows` rows of some endless work."""
    if rows and not pipeline.count(work, rows):
        raise no_rows(pipeline.context)
    # A few rows of a shuffled source are taken in its order, from all the units that a pool has open.
    first, in_order = work[0], False
    if isinstance(first, Shuffled):
        units = pipeline.at(first.level).units(first)
        unit_rows = units.unit_size / units.space.size_estimate().row
        in_order = rows < unit_rows * min(_ENOUGH_UNITS, first.grid.units / 2)
    return Portion(
        pipeline.between(work, 0, rows, in_order, rows), rows, pipeline.between(work, rows, None, in_order, rows)
    )


def large_pack(op: Op, rows: int) -> Pack | None:
    """The source's `pack`, if finding so many of its rows would mean packing too much before the first is given."""
    pack, _ = unstacked(op, _keeps_every_row)
    if isinstance(pack, Pack) and not pack.best_fit and rows * pack.seq_len > MOST_SCANNED_TOKENS:
        return pack
    return None


def _keeps_every_row(step: Op) -> bool:
    is_a_plain_map = step.maps_rows and not step.depends_on_order
    return is_a_plain_map or step.only_reorders or (step.name == "repeat" and step.endless)
