"""How many rows one pass over a blend's source has, without reading all of a large one."""

from typing import NamedTuple

from hf_reshard.ops.base import Op
from hf_reshard.ops.context import ReadContext
from hf_reshard.plan.shares import Rank, share
from hf_reshard.planner import packing, planned, rewrites
from hf_reshard.resume.chains import rebuilt, repeats_for_ever
from hf_reshard.resume.identity import unsplit
from hf_reshard.sizes import MIB

_PROBES = 8
_PROBE_BYTES = MIB


class PassLength(NamedTuple):
    rows: int
    is_estimate: bool = False


def pass_length(source: Op, context: ReadContext, may_scan: bool = False) -> PassLength | None:
    """None if it has no end. With `may_scan`, all rows are counted, unless that would mean packing them."""
    op = rebuilt([step for step in unsplit(source) if not repeats_for_ever(step)], None)
    if op.endless:
        return None
    context, plan = context.quietly().but(node=Rank(), where=f"{context.where}/pass"), planned(op)
    unshuffled, parts = planned(_in_file_order(op)), op.size // _PROBE_BYTES
    is_cheap = parts <= 2 * _PROBES or packing.indexed(op) or unshuffled.open(context, ()).seekable
    if is_cheap or may_scan and not op.counting_packs_all:
        return PassLength(plan.count(context))
    shares = (share(((2 * number + 1) * parts // (2 * _PROBES), parts)) for number in range(_PROBES))
    streams = (unshuffled.open(context, one) for one in shares)
    return PassLength(sum(stream.advance(*stream.span, None)[1] for stream in streams) * parts // _PROBES, True)


def _in_file_order(op: Op) -> Op:
    op = rewrites.drop_shuffles(op)
    return op.with_inputs([_in_file_order(op.inputs[0])]) if op.joins_rows else op
