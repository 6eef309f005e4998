"""Drawing from large Parquet row groups that have a page index: short windows of rows, each read from its pages."""

from fractions import Fraction
from math import isqrt

from hf_reshard.ops.sample.pool import Drawn, Pool
from hf_reshard.ops.sample.task import POOL_SURPLUS, Task
from hf_reshard.pinned import Pinned
from hf_reshard.source.scan import Scan

MEASURED_PAGES: Pinned[int] = 8
PAGE_SURPLUS: Pinned[int] = 4  # rows in the windows for each one wanted
FILTERED_PAGE_SURPLUS: Pinned[int] = 32
PLANNING_ROUNDS: Pinned[int] = 4
PLANNING_MARGIN: Pinned[float] = 0.97


def by_pages(task: Task) -> Drawn | None:
    """None unless the files' own indexes say where their pages are. What our index holds must not decide a sample."""
    scan, span, n = task.stream.origin(), task.stream.span, task.n
    if not isinstance(scan, Scan):
        return None
    row = Fraction(task.size_estimate.row, task.size)
    probes = task.windows(span, MEASURED_PAGES, Fraction(0), min(MEASURED_PAGES * row, Fraction(1)), "probes")
    if not all(scan.has_page_index(start) for start, _ in probes):
        return None
    budget, is_filtered = PLANNING_MARGIN * task.budget, not task.stream.countable
    each = scan.cost_by_pages(probes) / MEASURED_PAGES
    count = max(min(int(budget / each), n), 1)
    reach = (FILTERED_PAGE_SURPLUS if is_filtered else PAGE_SURPLUS) * n * row  # the part of the data to be read
    if is_filtered:  # the rest of a page that is fetched anyway costs only time
        reach = max(reach, Fraction(int(budget) // 4, task.size))
    # Places in one row group share its dictionaries and its narrow columns' pages, so the cost is no simple product.
    plan, tried = None, list[int]()
    while (count := _prime_up_to(count)) and count not in tried and (plan is None or len(tried) < PLANNING_ROUNDS):
        tried.append(count)
        spans = task.windows(span, count, Fraction(0), min(reach, Fraction(1)), "pages", evenly=True)
        if (cost := scan.cost_by_pages(spans)) <= budget:
            plan = max(plan or (count, spans), (count, spans))
        count = min(int(PLANNING_MARGIN * count * budget / cost), n)
    if plan is None:
        return None
    count, spans = plan
    pool = Pool(task.seed, POOL_SURPLUS * n).add(task.stream.gather(spans))
    if pool.offered < n:
        raise task.too_few(pool.offered)
    picks = pool.spread(n)
    return Drawn(picks, f"rows from {count} random places, read by pages", min(task.places(picks, spans), count))


def _prime_up_to(count: int) -> int:
    """Places are few, so they are evenly spaced. A prime number of them falls at other depths in each equal file."""
    is_prime = (n for n in range(count, 1, -1) if all(n % factor for factor in range(2, isqrt(n) + 1)))
    return next(is_prime, count)
