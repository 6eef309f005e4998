"""Ranks that share their scans call a filter about twice a row. Here they are threads; test_jobs.py has more."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from hf_reshard import DataError, blend
from hf_reshard.reading.shared_scans import scan_for_ranks
from hf_reshard.work.scan_cache import Team, attempted
from tests.helpers import consume, load, numbered, shares, stopped, write

ROWS = 20_000


class Member(Team):
    def __init__(self, rank, barrier, results):
        self.rank, self.size, self.barrier, self.results = rank, barrier.parties, barrier, results

    def each(self, compute, count):
        for part in range(self.rank, count, self.size):
            self.results[part] = json.dumps(attempted(compute, part))
        self.barrier.wait()
        found = [json.loads(self.results[part]) for part in range(count)]
        self.barrier.wait()
        return found


def read_together(dataset, ranks, epochs=(0,), **options):
    """Each rank's rows in the last of the epochs."""
    barrier, results = threading.Barrier(ranks, timeout=60), {}
    split = [dataset.split_by_node(rank, ranks, **options) for rank in range(ranks)]
    for epoch in epochs:
        with ThreadPoolExecutor(ranks) as pool:
            members = [Member(rank, barrier, results) for rank in range(ranks)]
            list(pool.map(scan_for_ranks, [own._plan for own in split], [epoch] * ranks, members))
        for own in split:
            own.set_epoch(epoch)
        found = [consume(own)[0] for own in split]
    return found


@pytest.fixture(scope="module", params=["jsonl", "parquet"])
def dataset(request, tmp_path_factory):
    return load(write(tmp_path_factory.mktemp("scans") / f"a.{request.param}", numbered(ROWS), 500))


# Each with the options of its split, and the number of rows that it needs.
CHAINS = {
    "even": (lambda d, f: d.filter(f), {"even": "drop"}, ROWS),
    "shuffled, even": (lambda d, f: d.filter(f).shuffle(seed=1), {"even": "pad"}, ROWS),
    "take": (lambda d, f: d.filter(f).take(3000), {}, 9000),
    "take, even": (lambda d, f: d.filter(f).take(3000), {"even": "drop"}, 9000),
    "take, shuffled": (lambda d, f: d.filter(f).take(3000).shuffle(seed=1), {}, 9000),
    "take too many": (lambda d, f: d.filter(f).take(10**6), {}, ROWS),
    "skip": (lambda d, f: d.filter(f).skip(3000), {}, ROWS),
}


MANY_RANKS = [pytest.param(name, 40, marks=pytest.mark.release) for name in ("shuffled, even", "take")]


@pytest.mark.parametrize(("name", "ranks"), [*((name, 3) for name in CHAINS), *MANY_RANKS])
@pytest.mark.release
def test_the_rows_are_the_same_for_few_calls(dataset, name, ranks):
    (chain, options, needed), calls = CHAINS[name], []
    kept = chain(dataset, lambda row: calls.append(1) or row["id"] % 3 == 0)
    found = read_together(kept, ranks, (0, 1), **options)
    scans = 2 if name == "take, shuffled" else 1  # the rows that were taken are then counted by units
    at_edges = 2 * 3 * ranks * 500  # in each epoch a rank may read three row groups more, to find its ends
    assert len(calls) <= (scans + 2.25) * needed + at_edges
    kept.set_epoch(1)
    if ranks < 10:
        assert found == shares(kept, ranks, **options)


@pytest.mark.parametrize("even", [None, pytest.param("drop", marks=pytest.mark.release)])
@pytest.mark.release
def test_a_shuffled_prefix_and_what_a_run_has_left_are_scanned_once(dataset, even):
    kept = dataset.filter(lambda row: row["id"] % 3 == 0).shuffle(seed=1, buffer_size=50)
    chain = kept.resume_from(stopped(kept, 2, 2, 100, even=even)[1]) if even else kept.take(2000)
    assert read_together(chain, 3, even=even) == shares(chain, 3, even=even)


def test_a_sized_blend_has_the_same_rows(dataset):
    mix = blend([dataset.filter(lambda row: row["id"] % 3 == 0)], sizes=3000, seed=1)
    assert read_together(mix, 3) == shares(mix, 3)


def test_an_error_is_raised_on_every_rank_only_if_its_row_is_needed(tmp_path):
    path = write(tmp_path / "a.jsonl", numbered(3000))
    kept = load(path).filter(lambda row: row["id"] % 3 == 0 if row["id"] < 1510 else int("x"))
    assert sum(map(len, read_together(kept.take(400), 4))) == 400
    with pytest.raises((ValueError, DataError), match="invalid literal"):
        read_together(kept, 4, even="drop")
