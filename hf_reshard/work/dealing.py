"""Giving each consumer its share of some work: at an epoch's start, and again of what is left at a resume.

Every consumer calls `deal` with the same work and its own share, and so they need not talk. Shares are equal in
stored bytes, unless the work or the caller asks for exact numbers of rows.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction

from hf_reshard.seeds import small_seed
from hf_reshard.sizes import MIB
from hf_reshard.source.space import CutPolicy
from hf_reshard.storage.files import SHIFT
from hf_reshard.work import by_size
from hf_reshard.work.finder import Finder
from hf_reshard.work.items import (
    Buffered,
    Counted,
    Even,
    Inside,
    Item,
    Lanes,
    Mix,
    Passes,
    Quota,
    Spare,
    Work,
    in_lap,
    is_endless,
    is_shuffled,
    rows_and_spare,
    with_sources,
)
from hf_reshard.work.shares import RoundRobin, Share, Turn, lanes_of, share_in_pass
from hf_reshard.work.shuffling import Mixing, in_any_order, is_fixed, reseeded, shuffled

_FEWEST_ROWS_A_SHARE = 4  # with fewer than this for each consumer, each reads all of an endless dataset's rows
_FEWEST_PACKED_ROWS = 200  # in a block, which then loses 0.25% of its tokens: that leaves room for a poor estimate
_LARGEST_PACKED_BLOCK = 1024 * MIB  # so that an estimate of no tokens can't make every consumer read a whole corpus
_MOST_ROWS_IN_ORDER = 100_000  # of a shuffled `take`; consumers that share more would all open the same units


def deal(finder: Finder, work: Work, share: Share) -> Work:
    """One consumer's part. A rank's rows don't depend on its number of workers, since it is cut level by level."""
    if share and work and isinstance(work[0], Counted) and all(isinstance(item, Spare) for item in work[1:]):
        return _of_counted(finder, work[0], work[1:], share)
    for index, count in share:
        blocks = _packed_blocks(finder, work, count)
        if blocks == count:
            work = _of_runs(finder, work, index, count)
        else:
            work = _of_block(finder, work, index, count, blocks)
    return work


def _of_runs(finder: Finder, work: Work, index: int, count: int) -> Work:
    return tuple(item for run in _runs(work) for item in _of_run(finder, run, index, count))


def _runs(work: Work) -> Iterator[Work]:
    """Every consumer gets a part of each run. A run is the items of one pass, or one that has a rule of its own."""
    run: list[Item] = []
    for item in work:
        if run and (item.lap != run[-1].lap or _has_own_rule(item) or _has_own_rule(run[-1])):
            yield tuple(run)
            run = []
        run.append(item)
    if run:
        yield tuple(run)


def _has_own_rule(item: Item) -> bool:
    if isinstance(item, Inside):
        return any(map(_has_own_rule, item.work))
    return isinstance(item, Mix | Lanes | Passes | Buffered | Even | Quota | Spare)


def _of_run(finder: Finder, run: Work, index: int, count: int) -> Work:
    item, share = run[0], ((index, count),)
    own = finder.at(item.level)
    match item:
        case Mix():
            return (_of_mix(item, share, lambda number, work: deal(own.source(number), work, share)),)
        case Lanes():
            return (replace(item, sources=tuple(item.sources[n] for n in lanes_of(len(item.sources), share))),)
        case Passes(rows=None):  # a pass is dealt later, at this level, which must know of groups to keep them whole
            return (replace(item, share=item.share + share, level=max(item.level, finder.grouped_level)),)
        case Buffered():  # its rows can't be scattered, but an epoch can at least hand them to another rank
            inner = deal(own, item.work, (((index + item.seed) % count, count),))
            return (replace(item, work=inner, seed=small_seed(item.seed, index)),)
        case Passes() | Even() | Quota():
            return deal_by_rows(own, run, share)
        case Spare():
            return () if index else run
        case Inside() if _has_own_rule(item):
            return (replace(item, work=deal(own.source(item.source), item.work, share)),)
    policy = CutPolicy(-(-by_size.size_of(finder, run) // count))

    def shares(first: int, stop: int) -> Work:
        return by_size.cut(finder, run, Fraction(first, count), Fraction(stop, count), policy)

    if all(one.level < finder.grouped_level for one in run) and not is_shuffled(run):
        return _with_whole_groups(finder.at(finder.grouped_level), shares, index, count)
    return shares(index, index + 1)


def _of_mix(item: Mix, share: Share, part: Callable[[int, Work], Work]) -> Mix:
    """`part(number, work)` gives a source's share. Each consumer begins the blend's order at a step of its own."""
    row = item.row + item.given * item.turn.consumers
    dealt = with_sources(item, part, row=row, turn=item.turn.within(share), given=0, stage=None)
    return replace(dealt, sources=tuple(source._replace(taken=0, is_dry=False) for source in dealt.sources))


def _of_counted(top: Finder, item: Counted, spare: Work, share: Share) -> Work:
    """A lone consumer counts such rows as it reads. For several, they must be counted first."""
    finder = top.at(item.level)
    rows = finder.count((item,))
    is_mixed = finder.is_blend or is_shuffled(item.work)
    if (
        item.is_take
        and not is_fixed(finder, item)
        and (finder.has_schedule or (is_mixed and rows > _MOST_ROWS_IN_ORDER))
    ):
        return deal(top, in_any_order(finder, item) + spare, share)
    mine = range(rows)
    for index, count in share:
        mine = mine[len(mine) * index // count : len(mine) * (index + 1) // count]
    nothing = replace(item, work=(), rows=0, is_exact=True)
    work = finder.between((item,), mine.start, mine.stop, limit=rows) or (nothing,)
    if Turn.of(share).number:
        return work
    return work + spare + (spare_beyond(finder, item.work, rows) if item.is_take and not item.is_exact else ())


def spare_beyond(finder: Finder, work: Work, rows: int, in_order: bool = True) -> Work:
    """Of a blend that is cut off after `rows` rows: what a change of its mix could go on with."""
    return (Spare(finder.between(work, rows, None, in_order, rows)),) if finder.is_blend else ()


# Beneath steps that join rows.


def _packed_blocks(finder: Finder, work: Work, count: int) -> int:
    """In how many of the `count` parts work can be cut by size, since `pack` drops tokens at the end of each."""
    rows, _ = rows_and_spare(work)
    documents = tuple(item for item in rows if item.level < finder.wrapped_level)
    if not documents or is_endless(work):
        return count
    most = (by_size.size_of(finder, documents) >> SHIFT) // _LARGEST_PACKED_BLOCK
    if most < count:
        most = max(most, finder.at(finder.wrapped_level).packed_rows(documents) // _FEWEST_PACKED_ROWS, 1)
    return max(blocks for blocks in range(1, min(most, count) + 1) if count % blocks == 0)


def _of_block(finder: Finder, work: Work, index: int, count: int, blocks: int) -> Work:
    """Several consumers share a block. Each counts its packed rows, and takes some of them."""
    number, place = divmod(index, count // blocks)
    block = _of_runs(finder, work, number, blocks) if blocks > 1 else work
    rows, spare = rows_and_spare(block)
    level = max([finder.wrapped_level, *(item.level for item in rows)])
    packed = Counted(rows, None, level=level, lap=work[0].lap)
    return _of_counted(finder, packed, spare, ((place, count // blocks),))


def _with_whole_groups(finder: Finder, shares: Callable[[int, int], Work], index: int, count: int) -> Work:
    """The first group after each cut goes to the share before it. `shares(a, b)` is the work of shares a to b."""
    rows = finder.at(finder.level - 1)
    own = shares(index, index + 1)
    later = shares(index + 1, count)
    if index:
        given_away = finder.first_group_rows(shares(index, count)) if rows.count(own, 1) else 1
        if rows.count(own, given_away) < given_away:  # that group reaches beyond this share
            return ()
        own = rows.between(own, given_away, None)
    return own + rows.between(later, 0, finder.first_group_rows(later))


# Exact numbers of rows.


def deal_by_rows(finder: Finder, work: Work, share: Share) -> Work:
    """As `deal`, where consumers' numbers of rows differ by one at most. It counts the rows."""
    return _by_rows(finder, work, RoundRobin(share)) if share else work


def first_by_rows(finder: Finder, work: Work, rows: int, share: Share) -> Work:
    """As `deal_by_rows`, of only so many of the work's rows."""
    if len(list(_runs(work))) > 1 or any(map(_has_own_rule, work)):
        total = finder.count(work)
        kept = finder.between(work, 0, rows, False, total)
        return deal_by_rows(finder, kept + spare_beyond(finder, work, rows, in_order=False), share)
    mine = RoundRobin(share).take(rows)  # the count that gave `rows` serves for this too
    return finder.between(work, mine.start, mine.stop, in_order=False, limit=rows)


def _by_rows(finder: Finder, work: Work, turns: RoundRobin) -> Work:
    return tuple(item for run in _runs(work) for item in _run_by_rows(finder, run, turns))


def _run_by_rows(finder: Finder, run: Work, turns: RoundRobin) -> Work:
    item = run[0]
    own = finder.at(item.level)
    if isinstance(item, Spare):
        return () if Turn.of(turns.share).number else run
    match item:
        case _ if item.level < finder.counted_level:
            pass  # a later step changes the number of rows
        case Mix(until="all"):
            return (_of_mix(item, turns.share, lambda number, work: _by_rows(own.source(number), work, turns)),)
        case Even() | Buffered():
            before = turns.own_rows
            dealt = replace(item, work=_by_rows(own, item.work, turns))
            return (replace(dealt, rows=turns.own_rows - before) if isinstance(dealt, Even) else dealt,)
        case Quota(rows=int(rows)):
            return (replace(item, work=deal(own, item.work, turns.share), rows=len(turns.take(rows))),)
        case Passes(stop=int(stop)) if item.rows is not None or has_equal_passes(own, item):
            rows = own.count(item.work) if item.rows is None else item.rows
            first, last = (RoundRobin.rows_of(item.share, number * rows) for number in (item.first, stop))
            share = item.share + turns.share_from(first)
            turns.take(last - first)
            return (replace(item, share=share, rows=rows),)
    rows = finder.count(run)
    mine = turns.take(rows)
    return finder.between(run, mine.start, mine.stop, in_order=False, limit=rows)


def has_equal_passes(finder: Finder, item: Passes) -> bool:
    """Whether each of its passes has the same number of rows."""
    is_regrouped = any(inner.level < finder.joined_level for inner in item.work) and is_shuffled(item.work)
    return not item.share and not is_regrouped


# Later passes.


def one_pass(finder: Finder, item: Passes, number: int) -> Work:
    """What `item` holds of a pass."""
    work = _share_of_pass(finder, item, number)
    return shuffled(finder, work, Mixing(*item.then_shuffled)) if item.then_shuffled and work else work


def _share_of_pass(finder: Finder, item: Passes, number: int) -> Work:
    """Consumers' shares move on from pass to pass, so that an empty one does no harm."""
    if item.rows is not None:
        turns = RoundRobin(item.share)
        turns.take(number * item.rows)
        if not RoundRobin.rows_of(item.share, (number + 1) * item.rows) - turns.own_rows:
            return ()
        return in_lap(_by_rows(finder, reseeded(finder, item.work, number), turns), number)
    work, turn = reseeded(finder, item.work, number), Turn.of(item.share)
    if item.stop is None and number and item.share and _has_few_rows(finder, work, turn.consumers):
        rows = finder.count(work)
        middle = rows * turn.number // turn.consumers
        return in_lap(finder.between(work, middle, rows) + finder.between(work, 0, middle), number)
    return in_lap(deal(finder, work, share_in_pass(item.share, number)), number)


def readers_of_a_pass(finder: Finder, item: Passes) -> int:
    """How many consumers share each of the passes."""
    consumers = Turn.of(item.share).consumers
    each_reads_all = (
        item.stop is None and item.rows is None and item.share and _has_few_rows(finder, item.work, consumers)
    )
    return 1 if each_reads_all else consumers


def _has_few_rows(finder: Finder, work: Work, consumers: int) -> bool:
    return by_size.size_of(finder, work) < _FEWEST_ROWS_A_SHARE * consumers * finder.size_estimate().row
