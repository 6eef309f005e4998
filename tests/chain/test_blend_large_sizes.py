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
    with mock.patch("hf_reshard.chain.blend.sized.MOST_SCANNED_TOKENS", 1000):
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
def test_sizes_and_weights_are_exact_in_any_layout_and_through_a_resume(tmp_path, scaled_down, seed, size):
    names = ("0.jsonl", "1.parquet")
    sources = [load(write(tmp_path / name, documents(n, 3000), 200)) for n, name in enumerate(names)]
    mix = blend(sources, [3, 7], sizes=size, pack={"seq_len": 32}, seed=seed)
    before, states = stopped(mix, 2, 2, 111)
    for rows in (list(mix), everything(mix, 3, 2), before + everything(mix.resume_from(states), 5)):
        assert Counter(row["input_ids"][0] // SPAN for row in rows) == {0: 0.3 * size, 1: 0.7 * size}
    assert len(everything(mix, 1, lanes=6)) == size
    assert sorted(map(str, everything(mix, 1, lanes=6))) == sorted(map(str, everything(mix, 3, 2, lanes=6)))


@pytest.mark.parametrize("name", ["jsonl", "jsonl.zst", "parquet"])
@pytest.mark.parametrize("layout", [(1, 1), (4, 2)])
@pytest.mark.release
def test_one_pass_leaves_few_documents_unseen_however_tokens_are_spread(tmp_path, scaled_down, name, layout):
    def document(number):
        """The later files hold a tenth of the tokens for each byte."""
        tokens = 40 if number < 20_000 else 4
        return {"input_ids": [number] * tokens, "notes": random.Random(number).randbytes(110 - tokens * 2).hex()}

    rows = list(map(document, range(40_000)))
    source = load([write(tmp_path / f"{n:03}.{name}", rows[n * 100 : n * 100 + 100]) for n in range(400)])
    mix = blend([source], sizes=44 * 20_000 // 64, pack={"seq_len": 64}, seed=0)
    assert len({token for row in everything(mix, *layout) for token in row["input_ids"]}) >= 0.98 * 40_000


def test_a_lone_source_is_not_counted_to_weigh_it(tmp_path):
    seen = []
    source = load(write(tmp_path / "a.jsonl", documents(0, 20_000))).map(lambda row: seen.append(1))
    alone = blend([source], sizes=10, pack={"seq_len": 16})
    rows = list(alone)
    assert len(seen) < 10_000 and rows == list(blend([source], [1], sizes=10, pack={"seq_len": 16}))
    assert "to weigh" not in str(alone.explain())
    assert "to weigh" in str(blend([source, source], sizes=10).explain())
