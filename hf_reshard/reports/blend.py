"""The part of explain() that is about a blend: its sources, its stages, and how often each source repeats."""

from dataclasses import dataclass
from typing import NamedTuple

from hf_reshard.chain import counting
from hf_reshard.chain.blend.operation import STRATEGIES, Blend
from hf_reshard.chain.op import Op, Step, without_shuffles
from hf_reshard.chain.repeat import Repeat
from hf_reshard.chain.resumed import rebuilt, unsplit
from hf_reshard.chain.selections import Slice
from hf_reshard.sizes import MIB
from hf_reshard.stages import schedule
from hf_reshard.stages.context import ReadContext
from hf_reshard.work.shares import Rank, share

_PROBES = 8
_PROBE_BYTES = MIB


@dataclass(frozen=True)
class SourceReport:
    name: str
    weight: float  # in the first stage
    rows: int
    rows_used: int  # of a blend without end: up to its last stage, or in one pass if it has no stages
    repeats: float
    is_estimate: bool = False  # whether `rows` is


@dataclass(frozen=True)
class StageReport:
    row: int  # at which it begins
    weights: dict[str, float]
    repeats: dict[str, float] | None  # None if it has no end
    rows_a_pass: dict[str, int]  # for each source with a weight: how many of the blend's rows one pass over it lasts
    ramps: bool  # whether the weights move from these to the next stage's


class BlendReport(NamedTuple):
    sources: list[SourceReport]
    stages: list[StageReport]  # empty for a blend that ends and has no schedule


def blend_report(steps: list[Op], context: ReadContext) -> BlendReport:
    """`steps` are those of a chain."""
    blend, above = steps[0], steps[1:]
    if not isinstance(blend, Blend):
        return BlendReport([], [])
    found = (pass_length(op, blend.of_source(context, n)) for n, op in enumerate(blend.sources))
    lengths = [length or PassLength(0) for length in found]
    rows = [length.rows for length in lengths]
    stages = [schedule.ScheduleStage(0, blend.weights or tuple(n / max(sum(rows), 1) for n in rows)), *blend.schedule]
    is_endless = blend.endless or (blend.goes_on_across_passes and any(step.endless for step in above))
    taken = next((step.stop for step in above if isinstance(step, Slice) and isinstance(step.stop, int)), None)
    totals = _totals_by_stage(blend, stages, rows, is_endless, taken)
    totals += [[0] * len(rows)] * (len(stages) - len(totals))

    def stage_report(number: int) -> StageReport:
        row, weights = stages[number]
        has_end = not is_endless or taken is not None or number + 1 < len(stages)
        repeats = {name: used / max(n, 1) for name, used, n in zip(blend.names, totals[number], rows, strict=True)}
        passes = {name: round(n / weight) for name, n, weight in zip(blend.names, rows, weights, strict=True) if weight}
        by_name = dict(zip(blend.names, weights, strict=True))
        ramps = blend.ramp and number + 1 < len(stages)
        return StageReport(row, by_name, repeats if has_end else None, passes, ramps)

    columns = zip(blend.names, stages[0].weights, lengths, map(sum, zip(*totals, strict=True)), strict=True)
    sources = [
        SourceReport(name, weight, length.rows, used, used / max(length.rows, 1), length.is_estimate)
        for name, weight, length, used in columns
    ]
    return BlendReport(sources, list(map(stage_report, range(len(stages)))) if is_endless or blend.schedule else [])


def _totals_by_stage(
    blend: Blend, stages: list[schedule.ScheduleStage], rows: list[int], is_endless: bool, taken: int | None
) -> list[list[int]]:
    """How many rows each source gives. A blend without end counts up to a `take`, or else to its last stage."""
    until = STRATEGIES[blend.strategy]
    if blend.rows_wanted is not None:
        return blend.sized_totals(stages)
    if is_endless and (taken is not None or blend.schedule):
        return schedule.sized_totals(stages, stages[-1].row if taken is None else taken, 0, blend.ramp)
    if until == "drained" and not blend.schedule:
        return [rows]
    return schedule.unsized_totals(stages, rows, until, blend.looks_ahead, blend.ramp)


def source_table(sources: list[SourceReport]) -> tuple[list[str], list[list[str]]]:
    def cells(one: SourceReport) -> list[str]:
        about = "~" if one.is_estimate else ""
        return [
            one.name,
            f"{one.weight:.4g}",
            f"{about}{one.rows:,}",
            f"{one.rows_used:,}",
            f"{about}{one.repeats:.2f}x",
        ]

    return ["source", "weight", "rows", "rows used", "repeats"], list(map(cells, sources))


def stage_table(stages: list[StageReport]) -> tuple[list[str], list[list[str]]]:
    def cells(stage: StageReport, name: str) -> list[str]:
        if not stage.weights[name] and not (stage.ramps and stage.repeats and stage.repeats[name]):
            repeats = "paused"
        elif stage.repeats is None:
            repeats = f"once in {stage.rows_a_pass[name]:,} rows"
        else:
            repeats = f"{stage.repeats[name]:.2f}x"
        return [f"{stage.row:,}", name, f"{stage.weights[name]:.4g}", repeats]

    when = "at row" if stages and stages[0].ramps else "from row"
    return [when, "source", "weight", "repeats"], [cells(one, name) for one in stages for name in one.weights]


class PassLength(NamedTuple):
    rows: int
    is_estimate: bool = False


PACKING_SCAN = f"packs up to {2 * _PROBES * _PROBE_BYTES // MIB} MiB of each source, to tell its rows"


def pass_length(source: Op, context: ReadContext) -> PassLength | None:
    """The rows in one pass over a source; None if it has no end. They are estimated if counting means packing all."""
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
