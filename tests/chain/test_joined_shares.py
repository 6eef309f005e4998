"""Shares beneath steps that join rows: `pack` loses next to nothing, and `batch(by_column=…)` cuts no group."""

import random
from collections import Counter

import pytest

from hf_reshard import blend
from tests.helpers import consume, everything, load, metered, shares, stopped, write

TOKENS = 200_000


@pytest.fixture(scope="module", params=["jsonl", "parquet", "jsonl.gz"])
def documents(request, tmp_path_factory):
    """No token comes twice."""
    r, rows, start = random.Random(0), [], 0
    while start < TOKENS:
        stop = min(start + int(r.lognormvariate(4, 1)) + 1, TOKENS)
        rows.append({"id": len(rows), "input_ids": list(range(start, stop))})
        start = stop
    folder, each = tmp_path_factory.mktemp("documents"), len(rows) // 3 + 1
    paths = [folder / f"{n}.{request.param}" for n in range(3)]
    return load(
        [
            write(path, rows[n * each :][:each], 200 * (request.param == "parquet") or None)
            for n, path in enumerate(paths)
        ]
    )


def tokens(rows):
    return [token for row in rows for token in row["input_ids"]]


def assert_next_to_nothing_is_lost(found, total, length):
    assert len(set(found)) == len(found) and total - len(found) < max(total / 100, length)


@pytest.mark.parametrize(
    ("length", "ranks", "workers"), [(4096, 16, 1), (4096, 8, 8), (256, 7, 1), (256, 4, 3), (16, 3, 2)]
)
@pytest.mark.release
def test_a_packed_dataset_keeps_its_tokens_in_any_layout(documents, length, ranks, workers):
    found = shares(documents.pack(length), ranks, workers)
    assert_next_to_nothing_is_lost(tokens(sum(found, [])), TOKENS, length)
    assert sum(map(bool, found)) == min(ranks * workers, TOKENS // length)


CHAINS = {
    "shuffled before": lambda d: d.shuffle(seed=1).pack(2048),
    "shuffled after": lambda d: d.pack(2048).shuffle(seed=1),
    "blended": lambda d: blend([d.take(700), d.skip(700)], pack={"seq_len": 1024}, seed=0),
    "a blend": lambda d: blend([d.take(700), d.skip(700)]).pack(2048),
}


@pytest.mark.parametrize("name", CHAINS)
@pytest.mark.release
def test_also_among_other_steps(documents, name):
    assert_next_to_nothing_is_lost(tokens(everything(CHAINS[name](documents), 6, 2)), TOKENS, 2048)


@pytest.mark.release
def test_also_under_a_filter_after_the_split_and_across_a_resume(documents):
    rare = documents.filter(lambda row: row["id"] % 20 == 0)
    assert_next_to_nothing_is_lost(tokens(everything(rare.pack(256), 8)), len(tokens(rare)), 256)
    head, states = stopped(documents, 12, 1, 3, then=lambda own: own.pack(2048))
    rest = [consume(documents.resume_from(states).split_by_node(rank, 16).pack(2048))[0] for rank in range(16)]
    assert_next_to_nothing_is_lost(tokens(sum(rest, head)), TOKENS, 2048)


def test_large_shares_are_still_cut_by_size(tmp_path):
    path = write(tmp_path / "a.jsonl", [{"input_ids": [n] * 1000} for n in range(4000)])
    own = load(path).pack(512).split_by_node(3, 4)
    with metered() as meter:
        assert len(list(own)) > 1500
    assert meter.bytes < 0.4 * path.stat().st_size and "packs a probe" in own.explain().scans[0]


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.csv.bz2"])
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.release
def test_no_group_is_cut(tmp_path, name, seed):
    r = random.Random(seed)
    lengths = [r.choice([1, 2, 50, 50, 50, 400]) for _ in range(20)]
    episodes = [number for number, length in enumerate(lengths) for _ in range(length)]
    rows = [{"id": n, "episode": episode} for n, episode in enumerate(episodes)]
    source = load([write(tmp_path / part / name, own, 70) for part, own in (("x", rows[:510]), ("y", rows[510:]))])
    for dataset in source, source.filter(lambda row: row["episode"] % 5 and row["id"] % 7), source.skip(30):
        groups = dataset.batch(by_column="episode")
        expected = list(groups)
        assert everything(groups, r.randint(2, 9), r.randint(1, 3)) == expected
        assert stopped(dataset, 5, 2, None, then=lambda own: own.batch(by_column="episode"))[0] == expected
        head, states = stopped(groups, 3, 1, 2)
        assert bag(head + everything(groups.resume_from(states), 7)) == bag(expected)
        for twice in groups.repeat(2), dataset.repeat(2).batch(by_column="episode"):
            assert bag(everything(twice, 4)) == bag(expected * 2)
        assert bag(everything(groups.shuffle(), 4)) == bag(expected)


def bag(groups):
    return Counter(tuple(group["id"]) for group in groups)
