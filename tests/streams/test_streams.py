"""Every stream keeps the promises of `Stream`, over any others, with no operation in sight."""

import json
import random
from collections import Counter
from fractions import Fraction
from functools import partial

import pytest

from hf_reshard.ops.shuffle.interleaving import InterleavedShards
from hf_reshard.ops.shuffle.shards import permuted_shards
from hf_reshard.ops.shuffle.window import WindowShuffle
from hf_reshard.plan import orders
from hf_reshard.rows import DictRows
from hf_reshard.runtime.scan_cache import ScanCache
from hf_reshard.streams.base import CutPolicy, SubStream
from hf_reshard.streams.chain import Chain
from hf_reshard.streams.chunk import Feed
from hf_reshard.streams.cycle import Cycle
from hf_reshard.streams.listed import Listed
from hf_reshard.streams.locator import RowLocator
from hf_reshard.streams.merge import Merge
from hf_reshard.streams.numbered import Numbered
from hf_reshard.streams.rowwise import PacedStage, Rowwise, Stage

SEEDS = range(120)


def listed(count, first=0, row_bytes=20_000):
    return Listed(count, lambda a, b: DictRows([{"n": first + n} for n in range(a, b)]), row_bytes)


def values(stream, *span):
    return [row["n"] for chunk in stream.read(*(span or stream.span)) for row in chunk.dicts()]


def without_thirds(chunk):
    return chunk.keep([i for i, row in enumerate(chunk.dicts()) if row["n"] % 3])


def numbered(stream, start):
    return Numbered(stream, RowLocator(lambda: stream, None, ScanCache(), str), start)


def some_passes(stream, rows):
    cycle = Cycle(lambda number: stream)
    part = SubStream(cycle, (cycle.span[0], cycle.advance(*cycle.span, rows)[0]))
    part.endless = False
    return part


def interleaved(stream, r):
    shards = permuted_shards(stream, r.randint(1, 9), r.randrange(99))
    return InterleavedShards(shards, shards.span, *((3, 4) if stream.cursors_comparable else (1, 1)))


def grown(r, depth):
    if not depth:
        return listed(r.choice([0, 1, 30, 200]), r.randrange(10**6))
    stream = grown(r, depth - 1)
    return r.choice(
        [
            lambda: Chain.of([stream, grown(r, depth - 1)]),
            lambda: Merge([stream, grown(r, depth - 1)], orders.deficit([0.3, 0.7])),
            lambda: WindowShuffle(stream, 1, r.choice([3, 50]), 2**30, beneath_shuffle=r.random() < 0.5),
            lambda: Rowwise(stream, partial(PacedStage, without_thirds, decode=True), drops=True),
            lambda: numbered(stream, r.randint(0, 5)),
            lambda: some_passes(stream, r.randint(1, 300)),
            lambda: interleaved(stream, r),
        ]
    )()


def stored(cursor):
    return json.loads(json.dumps(cursor))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_reading_goes_on_from_the_cursor_after_any_row(seed):
    stream = grown(r := random.Random(seed), 1 + seed % 3)
    rows, cursors = values(stream), [chunk.after(i) for chunk in stream.read(*stream.span) for i in range(len(chunk))]
    for number in r.sample(range(len(rows)), min(len(rows), 5)):
        assert values(stream, stored(cursors[number]), stream.span[1]) == rows[number + 1 :]


@pytest.mark.parametrize("seed", SEEDS)
def test_cuts_share_no_row_and_miss_none(seed):
    stream = grown(r := random.Random(seed), 1 + seed % 3)
    edges = [Fraction(0), *sorted(Fraction(r.randint(1, 98), 99) for _ in range(3)), Fraction(1)]
    spans = [stored(stream.cut(*stream.span, lo, hi, CutPolicy())) for lo, hi in zip(edges, edges[1:], strict=False)]
    assert Counter(value for span in spans for value in values(stream, *span)) == Counter(values(stream))


@pytest.mark.parametrize("seed", SEEDS)
def test_advancing_passes_over_the_rows_that_reading_gives(seed):
    stream = grown(r := random.Random(seed), 1 + seed % 3)
    rows = values(stream)
    assert stream.advance(*stream.span, None)[1] == stream.advance(*stream.span, len(rows) + 1)[1] == len(rows)
    cursor, count = stream.advance(*stream.span, r.randint(0, len(rows)))
    assert values(stream, stored(cursor), stream.span[1]) == rows[count:]


def test_parts_of_an_endless_cycle_each_take_a_part_of_every_pass():
    cycle = Cycle(lambda number: listed(10, 100 * number))
    halves = [cycle.cut(*cycle.span, Fraction(n, 2), Fraction(n + 1, 2), CutPolicy()) for n in range(2)]
    found = [[row["n"] for row in Feed(cycle.read(*half)).exactly(7).dicts()] for half in halves]
    assert found == [[0, 1, 2, 3, 4, 100, 101], [5, 6, 7, 8, 9, 105, 106]]


@pytest.mark.parametrize(("until", "expected"), [("first", [0, 10, 1, 11]), ("drained", [0, 10, 1, 11, 12, 13])])
def test_where_a_merge_stops(until, expected):
    assert values(Merge([listed(2), listed(4, 10)], orders.deficit([0.5, 0.5]), until)) == expected


def test_counting_runs_no_stage_above_the_last_that_drops_rows():
    dropping = Rowwise(listed(30), partial(Stage, without_thirds), drops=True)
    failing = Rowwise(dropping, partial(Stage, lambda chunk: 1 / 0))
    assert failing.advance(*failing.span, None)[1] == 20
    with pytest.raises(ZeroDivisionError):
        values(failing)
