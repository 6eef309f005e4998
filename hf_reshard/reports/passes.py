"""How many rows one pass over a blend's source has, without reading all of a large one."""

from typing import NamedTuple

from hf_reshard.chain import counting
from hf_reshard.chain.op import Op, Step, without_shuffles
from hf_reshard.chain.repeat import Repeat
from hf_reshard.chain.resumed import rebuilt, unsplit
from hf_reshard.sizes import MIB
from hf_reshard.stages.context import ReadContext
from hf_reshard.work.shares import Rank, share

_PROBES = 8
_PROBE_BYTES = MIB


class PassLength(NamedTuple):
    rows: int
    is_estimate: bool = False


PACKING_SCAN = f"packs up to {2 * _PROBES * _PROBE_BYTES // MIB} MiB of each source, to tell its rows"


def pass_length(source: Op, context: ReadContext) -> PassLength | None:
    """None if it has no end. All rows are counted, unless that would mean packing them."""
    op = rebuilt([step for step in unsplit(source) if not (isinstance(step, Repeat) and step.times is None)], None)
    if op.endless:
        return None
    context = context.quietly().but(node=Rank(), where=f"{context.where}/pass")
    unshuffled, parts = _in_file_order(op), op.size // _PROBE_BYTES
    pipeline = unshuffled.pipeline(context)
    is_cheap = parts <= 2 * _PROBES or counting.is_direct(pipeline, unshuffled.work(context))
    if is_cheap or not op.counting_packs_all:
        return PassLength(op.count(context))
    shares = (share(((2 * number + 1) * parts // (2 * _PROBES), parts)) for number in range(_PROBES))
    return PassLength(sum(pipeline.count(unshuffled.work(context, one)) for one in shares) * parts // _PROBES, True)


def _in_file_order(op: Op) -> Op:
    op = without_shuffles(op)
    return op.on(_in_file_order(op.parent)) if isinstance(op, Step) and op.joins_rows else op
