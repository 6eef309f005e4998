"""A sized blend that takes very many tokens from a source starts without packing them all."""

import random
from collections import Counter
from unittest import mock

import pytest

from hf_reshard import blend
from tests.helpers import consume, everything, load, metered, stopped, write
from tests.released.orders.data import megatron

SPAN = 1_000_000  # each source's tokens begin at a multiple of it


def documents(number, count):
    r = random.Random(number)
    return [{"input_ids": [number * SPAN + i] * r.randint(1, 60)} for i in range(count)]


@pytest.fixture
def indexed(tmp_path):
    for name, data in megatron(3000).items():
        (tmp_path / name).write_bytes(data)
    return load(tmp_path / "tokens.idx")


@pytest.fixture
def scaled_down():
    """The limits, for sources of a few hundred kilobytes."""
    with (
        mock.patch("hf_reshard.planner.packing.MOST_SCANNED_TOKENS", 1000),
        mock.patch("hf_reshard.ops.pack.parts.PART_BYTES", 20_000),
        mock.patch("hf_reshard.ops.pack.quotas.PART_BYTES", 20_000),
    ):
        yield


@pytest.mark.parametrize("seed", [None, 1])
def test_a_rank_tokenises_little_before_its_first_rows(tmp_path, seed):
    tokenised = Counter()

    def tokenise(row):
        tokenised[row["text"][0]] += len(row["text"])
        return {"input_ids": list(row["text"].encode()[::4])}

    def source(name):
        return load(write(tmp_path / f"{name}.jsonl", [{"text": name * 2000}] * 6000)).map(tokenise)

    mix = blend({name: source(name) for name in "ab"}, [3, 7], sizes=10**9, pack={"seq_len": 512}, seed=seed)
    assert len(consume(mix.split_by_node(37, 64), 1, 4, limit=10)[0]) == 10
    assert set(tokenised) == {"a", "b"} and max(tokenised.values()) < 2_000_000
    assert mix.count() == 10**9


@pytest.mark.parametrize("seed", [None, 1])
def test_megatron_sources_are_counted_from_their_index(indexed, tmp_path, seed):
    mix = blend([indexed], sizes=10**9, pack={"seq_len": 512, "eos": 0}, seed=seed)
    with metered() as meter:
        assert len(consume(mix.split_by_node(37, 64), limit=1)[0]) == 1
    assert meter.bytes < (tmp_path / "tokens.bin").stat().st_size / 4


def test_megatron_rows_found_by_number_are_those_that_pack_gives(indexed, scaled_down):
    packing = {"seq_len": 100, "eos": 0, "shift_labels": True}
    expected = list(indexed.pack(**packing))
    assert everything(blend([indexed], sizes=len(expected), pack=packing), 3, 2) == expected


@pytest.mark.parametrize("seed", [None, 1])
@pytest.mark.parametrize("size", [1000, 15_000], ids=["part of a pass", "several passes"])
def test_sizes_and_weights_are_exact_and_the_rows_the_same_in_any_layout(tmp_path, scaled_down, seed, size):
    names = ("0.jsonl", "1.parquet")
    sources = [load(write(tmp_path / name, documents(n, 3000), 200)) for n, name in enumerate(names)]
    mix = blend(sources, [3, 7], sizes=size, pack={"seq_len": 32}, seed=seed)

    def counted(rows):
        return Counter(tuple(row["input_ids"]) for row in rows)

    whole = counted(mix)
    assert Counter(row[0] // SPAN for row in whole.elements()) == {0: 0.3 * size, 1: 0.7 * size}
    assert counted(everything(mix, 3, 2)) == whole
    before, states = stopped(mix, 2, 2, 111)
    assert counted(before + everything(mix.resume_from(states), 5)) == whole
    uses = Counter(token for row in whole.elements() for token in row)
    lengths = {row["input_ids"][0]: len(row["input_ids"]) for n in range(2) for row in documents(n, 3000)}
    for number, weight in enumerate((0.3, 0.7)):
        own = [token for token in lengths if token // SPAN == number]
        passes = weight * size * 32 / sum(lengths[token] for token in own)
        assert all(passes - 1.5 < uses[token] / lengths[token] <= (1 if passes < 1 else passes + 1.5) for token in own)


def test_a_lone_source_is_not_counted_to_weigh_it(tmp_path):
    seen = []
    source = load(write(tmp_path / "a.jsonl", documents(0, 20_000))).map(lambda row: seen.append(1))
    alone = blend([source], sizes=10, pack={"seq_len": 16})
    rows = list(alone)
    assert len(seen) < 10_000 and rows == list(blend([source], [1], sizes=10, pack={"seq_len": 16}))
    assert "to weigh" not in str(alone.explain())
    assert "to weigh" in str(blend([source, source], sizes=10).explain())
