"""A sample of a blend that is drawn source by source: how many rows each source owes, and from which of its rows."""

from collections.abc import Sequence

import numpy as np

from hf_reshard.chain.blend.operation import Blend
from hf_reshard.chain.op import without_shuffles
from hf_reshard.seeds import uniform
from hf_reshard.stages.context import ReadContext
from hf_reshard.work.by_size import size_of
from hf_reshard.work.items import Passes, Quota, Work


def rows_by_source(blend: Blend, context: ReadContext, n: int, seed: int) -> list[int]:
    """`n` rows, or all that the blend has, divided by each source's part of it. The seed decides the rounding."""
    totals = None if blend.rows_wanted is None and not blend.schedule else blend.source_totals(context)
    parts: Sequence[float] | None = totals or blend.weights
    if parts is None or totals is None and blend.strategy == "all_exhausted_without_replacement":
        # The blend holds every row once, so the sources count by their estimated numbers of rows.
        pipelines, works = map(blend.pipeline(context).source, range(len(blend.sources))), selections(blend, context)
        parts = [size_of(own, work) / own.size_estimate().row for own, work in zip(pipelines, works, strict=True)]
    wanted = min(n, sum(totals)) if totals else n
    edges = np.cumsum(np.array(parts, float) / sum(parts))[:-1]
    points = (np.arange(wanted) + uniform(seed, 1)) / max(wanted, 1)  # evenly spaced between 0 and 1
    return np.bincount(np.searchsorted(edges, points), minlength=len(parts)).tolist()


def selections(blend: Blend, context: ReadContext) -> list[Work]:
    """The rows that each source gives to the blend, each once."""
    whole = [without_shuffles(op).work(blend.of_source(context, number)) for number, op in enumerate(blend.sources)]
    if blend.rows_wanted is None:
        return whole
    portions = [portion.work for portion in blend.portions(context)]
    has_all = (any(item.lap or isinstance(item, Passes | Quota) for item in work) for work in portions)
    return [every if is_all else work for every, work, is_all in zip(whole, portions, has_all, strict=True)]
