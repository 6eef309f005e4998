"""Over all consumers together a blend has its weights, in any layout and at every step."""

from collections import Counter

import pytest

from hf_reshard import DataError, ReshardWarning, blend
from tests.helpers import consume, ids, load, numbered, stopped, write

SPAN = 100_000  # each source's ids begin at a multiple of it
WEIGHTS = [40, 10, 15, 15, 10, 10]


@pytest.fixture
def source(tmp_path):
    def made(number, rows, suffix="jsonl"):
        return load(write(tmp_path / f"{number}.{suffix}", numbered(rows, number * SPAN), 50))

    return made


@pytest.fixture
def tokens(tmp_path):
    def made(number, documents):
        rows = [{"input_ids": [number * SPAN + i] * 20} for i in range(documents)]
        return load(write(tmp_path / f"tokens-{number}.jsonl", rows))

    return made


def percents(numbers):
    counts = Counter(numbers)
    return [100 * counts[number] / len(numbers) for number in sorted(counts)]


@pytest.mark.parametrize(
    ("ranks", "workers", "steps"), [(4, 2, 200), (32, 4, 30), pytest.param(128, 8, 3, marks=pytest.mark.release)]
)
def test_a_six_row_source_keeps_its_weight(source, ranks, workers, steps):
    mix = blend([source(0, 5000), source(1, 6), source(2, 300, "parquet")], [60, 25, 15]).repeat(None)
    found = ids(stopped(mix, ranks, workers, steps)[0])
    assert len(found) == ranks * workers * steps
    assert percents([i // SPAN for i in found]) == pytest.approx([60, 25, 15], abs=0.5)
    uses = Counter(i for i in found if i // SPAN == 1)
    assert len(uses) == 6 and max(uses.values()) < 1.1 * min(uses.values())


@pytest.mark.parametrize(
    ("ranks", "workers", "steps"), [(4, 2, 100), (32, 4, 20), pytest.param(128, 8, 3, marks=pytest.mark.release)]
)
def test_a_packed_source_shorter_than_a_sequence_a_consumer_keeps_its_weight(tokens, ranks, workers, steps):
    mix = blend([tokens(0, 4000), tokens(1, 20)], [80, 20], pack={"seq_len": 64}).repeat(None)
    found = [row["input_ids"] for row in stopped(mix, ranks, workers, steps)[0]]
    assert len(found) == ranks * workers * steps
    assert percents([row[0] // SPAN for row in found]) == pytest.approx([80, 20], abs=0.5)
    uses = Counter(token for row in found for token in row if token >= SPAN)
    assert len(uses) == 20 and max(uses.values()) < 1.3 * min(uses.values())


@pytest.mark.parametrize("options", [{}, {"sizes": 10_000}, {"seed": 1}], ids=str)
@pytest.mark.parametrize("split", [{}, {"lanes": 100}], ids=str)
@pytest.mark.release
def test_the_rows_of_one_step_have_the_weights(source, options, split):
    mix = blend([source(number, 1000) for number in range(6)], WEIGHTS, **options).repeat(None)
    if split:
        rows = consume(mix.split_by_node(0, 1, **split), limit=1200)[0]
        steps = [rows[at : at + 100] for at in range(0, 1200, 100)]
    else:
        rows = stopped(mix, 25, 4, 12)[0]
        steps = [rows[step::12] for step in range(12)]
    for step in steps:
        counts = Counter(row["id"] // SPAN for row in step)
        assert [counts[number] for number in range(6)] == pytest.approx(WEIGHTS, abs=5)


ENDLESS = {
    "a filter": lambda few, other: few.repeat(None),
    "a shuffled filter": lambda few, other: few.shuffle(seed=1).repeat(None),
    "endless sources": lambda few, other: blend([few.repeat(None), other.repeat(None)], [1, 1]),
    "a repeated blend": lambda few, other: blend([few, other], [1, 1]).repeat(None),
}


@pytest.mark.parametrize("name", ENDLESS)
def test_an_endless_dataset_ends_on_no_consumer_though_its_share_is_empty(source, name):
    dataset = ENDLESS[name](source(0, 2000).filter(lambda row: row["id"] < 100), source(1, 500))
    found, states = stopped(dataset, 4, 2, 300)
    assert len(found) == 8 * 300 and {i for i in ids(found) if i < SPAN} == set(range(100))
    assert len(stopped(dataset.resume_from(states), 3, 1, 300)[0]) == 900


@pytest.mark.parametrize("name", ENDLESS)
@pytest.mark.parametrize("ranks", [1, 4])
def test_an_endless_dataset_without_rows_is_an_error(source, name, ranks):
    dataset = ENDLESS[name](source(0, 200).filter(lambda row: False), source(1, 500))
    with pytest.raises(DataError, match="no rows"):
        stopped(dataset, ranks, 1, 10)


def test_a_finite_blend_says_when_it_cannot_keep_its_weights(source):
    mix = blend({"large": source(0, 5000), "tiny": source(1, 6)}, [8, 2])
    with pytest.warns(ReshardWarning, match="'tiny' is too small for 32 consumers.*repeat"):
        list(mix.split_by_node(2, 32))


def test_a_shuffle_after_packing_names_seed(tokens, recwarn):
    sources = [tokens(0, 100), tokens(1, 100)]
    blend(sources, [1, 1], pack={"seq_len": 8}, seed=0).shuffle()
    assert not recwarn
    with pytest.warns(ReshardWarning, match="seed="):
        blend(sources, [1, 1], pack={"seq_len": 8}).shuffle()
