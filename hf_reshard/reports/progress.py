"""progress(): what a run has had of each source of its blend."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

from hf_reshard.chain.blend.operation import Blend
from hf_reshard.chain.op import trunk
from hf_reshard.chain.pack import Pack
from hf_reshard.reading.plan import ReadPlan
from hf_reshard.reports.layout import html_table, html_text, text_table
from hf_reshard.reports.passes import PassLength, pass_length
from hf_reshard.stages.context import ReadContext
from hf_reshard.stages.schedule import Stage
from hf_reshard.state.state import Saved


@dataclass(frozen=True)
class SourceProgress:
    rows: int
    tokens: int | None  # if the source is packed
    passes: float | None  # None for a source that was dropped
    passes_estimated: bool  # a large source is measured from a few places
    share: float  # of all rows given
    weight: float  # at the row that was reached


@dataclass(frozen=True, repr=False)
class Progress:
    """What `progress()` returns. It prints as a table, also in a notebook."""

    epoch: int
    rows: int
    sources: dict[str, SourceProgress]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def _table(self) -> tuple[list[str], list[list[str]]]:
        has_tokens = any(one.tokens is not None for one in self.sources.values())

        def cells(name: str, one: SourceProgress) -> list[str]:
            tokens = ["" if one.tokens is None else f"{one.tokens:,}"] * has_tokens
            passes = "" if one.passes is None else f"{'~' * one.passes_estimated}{one.passes:.2f}"
            return [name, f"{one.rows:,}", *tokens, passes, f"{one.share:.1%}", f"{one.weight:.1%}"]

        header = ["source", "rows", *["tokens"] * has_tokens, "passes", "share", "weight"]
        return header, [cells(name, one) for name, one in self.sources.items()]

    def _summary(self) -> str:
        return f"{self.rows:,} rows given in epoch {self.epoch}"

    def __repr__(self) -> str:
        return f"{self._summary()}\n{text_table(*self._table())}"

    def _repr_html_(self) -> str:
        return f"<p>{html_text(self._summary())}</p>{html_table(*self._table())}"


def progress(plan: ReadPlan, states: list[Saved]) -> Progress:
    """`states` may be from the blend as it was before a change, and from steps that `plan` lacks."""
    plan = plan.with_splits_of(states, allow_changes=True)
    blend = plan.matcher.steps[0]
    if not isinstance(blend, Blend):
        raise ValueError("progress() reports on the sources of a blend, and this dataset isn't one")
    context = ReadContext(states[0].epoch, scan_cache=plan.scan_cache).quietly()
    given = Counter[str]()
    for source in plan.matcher.given(states):
        given[source.name] += source.given
    ops, total = dict(zip(blend.all_names, blend.all_sources, strict=True)), given.total()
    ops = {name: ops[name] for name in blend.listed or ops if name in ops}
    lengths = {name: pass_length(op, context.but(where=name)) for name, op in ops.items()}
    by_rows = [(lengths[name] or PassLength(0)).rows for name in blend.names]
    first = Stage(0, blend.weights or tuple(rows / max(sum(by_rows), 1) for rows in by_rows))
    stage = [stage for stage in (first, *blend.schedule) if stage.row <= total][-1]
    weights = dict(zip(blend.names, stage.weights, strict=True))

    def one(name: str) -> SourceProgress:
        rows, length = given[name], lengths.get(name)
        packs = [step for step in trunk(ops[name]) if isinstance(step, Pack)] if name in ops else []
        return SourceProgress(
            rows=rows,
            tokens=rows * packs[-1].seq_len if packs else None,
            passes=rows / max(length.rows, 1) if length else None,
            passes_estimated=bool(length and length.is_estimate),
            share=rows / max(total, 1),
            weight=weights.get(name, 0.0),
        )

    return Progress(states[0].epoch, total, {name: one(name) for name in {**ops, **given}})
