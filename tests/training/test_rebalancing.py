"""A loader's default gives every row, in equal steps. test_jobs.py runs these on several ranks."""

import io
import json
import os
import re
from collections import Counter

import pytest
from datasets import Features, Image, Value
from PIL import Image as Pillow

from hf_reshard import ReshardWarning, blend
from tests.chain.test_list_model import random_chain
from tests.helpers import everything, ids, load, numbered, write
from tests.training.ranks import gathered, rank, rank_count
from tests.training.test_errors import going_on

pytestmark = [
    pytest.mark.ranks,
    pytest.mark.skipif("TORCHELASTIC_RUN_ID" not in os.environ, reason="it needs several ranks"),
]


def short_and_long_rows(folder):
    long = [{"id": n, "text": "x" * 1000} for n in range(1800, 2003)]
    return load([write(folder / "a.jsonl", numbered(1800)), write(folder / "b.jsonl", long)])


def gzip_files(folder):
    return load([write(folder / f"{n}.jsonl.gz", numbered(101, 101 * n)) for n in range(5)])


def one_language(folder):
    files = [write(folder / f"{n}.jsonl", numbered(900, 900 * n)) for n in range(8)]
    return load(files).filter(lambda row: row["id"] // 900 == 5 or row["id"] % 1000 == 0)


DATASETS = {
    "short and long rows": short_and_long_rows,
    "gzip files": gzip_files,
    "one language": one_language,
    "shuffled": lambda folder: one_language(folder).shuffle(seed=1, buffer_size=50),
    "one row": lambda folder: gzip_files(folder).take(1),
    "no row": lambda folder: gzip_files(folder).filter(lambda row: False),
    "batched map": lambda folder: one_language(folder).map(lambda batch: batch, batched=True, batch_size=30),
    "blend": lambda folder: blend([one_language(folder), gzip_files(folder).map(lambda row: {"id": -1 - row["id"]})]),
    "split already": lambda folder: one_language(folder).split_by_node(even=False).map(dict),
}


def whole_epoch(loader, expected):
    """This rank's batches, once it is shown that the job had the `expected` rows, and repeated few at its end."""
    own = list(loader)
    steps = list(zip(*gathered(own), strict=True))
    sizes = [{len(batch) for batch in step} for step in steps]
    assert all(size == {loader.batch_size} for size in sizes[:-1]) and all(len(size) == 1 for size in sizes[-1:])
    given, before_last = (Counter(i for step in some for batch in step for i in batch) for some in (steps, steps[:-1]))
    assert not Counter(expected) - given and not before_last - Counter(expected) and set(given) == set(expected)
    assert len(steps) == -(-len(expected) // (loader.batch_size * rank_count()))
    return own


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("name", DATASETS)
def test_every_row_comes_in_every_epoch(tmp_path, name, workers):
    dataset = DATASETS[name](tmp_path)
    expected = ids(one_language(tmp_path / "copy") if name == "split already" else dataset)
    loader = dataset.loader(7, num_workers=workers, persistent_workers=bool(workers), collate_fn=ids)
    first, second = whole_epoch(loader, expected), whole_epoch(loader, expected)
    assert first == second or name == "shuffled"


@pytest.mark.parametrize(("workers", "every"), [(0, 1), (2, 9)])
@pytest.mark.parametrize("name", ["short and long rows", "one language", "batched map"])
def test_a_state_at_any_step_gives_the_same_batches_and_on_another_layout_the_rows_left(tmp_path, name, workers, every):
    dataset = DATASETS[name](tmp_path)
    loader, resumed = (dataset.loader(16, num_workers=workers, collate_fn=ids) for _ in range(2))
    batches, states = zip(*((batch, json.dumps(loader.state_dict())) for batch in loader), strict=True)
    of_all, expected = gathered(batches), set(ids(dataset))
    for step in sorted({*range(0, len(batches), every), *range(len(batches))[-4:]}):
        resumed.load_state_dict(state := json.loads(states[step]))
        assert tuple(resumed) == batches[step + 1 :], step
        given = {i for own in of_all for batch in own[: step + 1] for i in batch}
        assert sorted(ids(everything(dataset.resume_from(state), 3, even=False))) == sorted(expected - given), step


def test_ranks_that_have_run_out_take_over_work_and_do_not_only_borrow(tmp_path):
    reader = rank()
    loader = one_language(tmp_path).map(lambda row: {"id": reader}).loader(2, num_workers=2, collate_fn=ids)
    by_reader = Counter(reader for own in gathered(list(loader)) for batch in own for reader in batch)
    assert rank_count() == 2 or max(by_reader.values()) < 0.5 * by_reader.total()  # one of two ranks only lends


@pytest.mark.parametrize("seed", range(int(os.environ.get("MODEL_SEEDS", 12))))
def test_random_chains_give_the_lists_rows(tmp_path, seed):
    r, dataset, rows, _ = random_chain(tmp_path, seed + 50_000)
    options = {"batch_size": r.choice([1, 3, 20]), "num_workers": r.choice([0, 0, 2]), "collate_fn": ids}
    loader, resumed = dataset.loader(**options), dataset.loader(**options)
    batches = whole_epoch(loader, ids(rows))
    loader.set_epoch(0)
    head = [batch for _, batch in zip(range(r.randint(0, len(batches))), loader, strict=False)]
    resumed.load_state_dict(loader.state_dict())
    assert head + list(resumed) == batches


def test_lanes_and_a_blend_that_ends_with_a_source_give_all_that_their_shares_hold(tmp_path):
    rare = one_language(tmp_path)
    whole_epoch(rare.loader(7, lanes=2 * rank_count(), collate_fn=ids), ids(rare))
    mix = blend([rare, short_and_long_rows(tmp_path).map(lambda row: {"id": -1 - row["id"]})], [1, 1])
    whole_epoch(mix.loader(7, collate_fn=ids), ids(everything(mix, rank_count(), even=False)))


@pytest.mark.parametrize("workers", [0, 2])
def test_packed_rows_and_groups_come_whole(tmp_path, workers):
    tokens = one_language(tmp_path).map(lambda row: {"input_ids": [10 * row["id"] + n for n in range(10)]})
    batches = list(tokens.pack(64).loader(2, num_workers=workers))
    assert len({int(token) for own in gathered(batches) for one in own for token in one["input_ids"].flatten()}) > 9000
    episodes = short_and_long_rows(tmp_path).map(lambda row: {"episode": row["id"] // 25}).batch(by_column="episode")
    loader = episodes.loader(1, num_workers=workers, collate_fn=lambda rows: [tuple(row["id"]) for row in rows])
    whole_epoch(loader, [tuple(range(start, min(start + 25, 2003))) for start in range(0, 2003, 25)])


@pytest.mark.parametrize("drop_last", [False, True])
def test_a_sized_blend_has_a_length(tmp_path, drop_last):
    loader = blend([gzip_files(tmp_path)], sizes=331).loader(7, num_workers=2, drop_last=drop_last)
    assert len(loader) == len(list(loader)) == 331 // (7 * rank_count()) + (not drop_last)


def test_without_batches_and_with_drop_last(tmp_path):
    dataset = one_language(tmp_path)
    rows = gathered(ids(dataset.loader(None)))
    assert len(set(map(len, rows))) == 1 and set(sum(rows, [])) == set(ids(dataset))
    given = sum(gathered(sum(dataset.loader(7, num_workers=2, drop_last=True, collate_fn=ids), [])), [])
    assert len(set(given)) == len(given) == dataset.count() // (7 * rank_count()) * 7 * rank_count()


def test_last_rows_that_hold_images_and_tensors(tmp_path):
    Pillow.new("L", (3, 2)).save(picture := io.BytesIO(), "png")
    rows = [{"id": n, "image": {"bytes": picture.getvalue(), "path": None}} for n in range(45)]
    dataset = load(write(tmp_path / "a.parquet", rows, 5), features=Features(id=Value("int64"), image=Image()))
    batches = sum(gathered(list(dataset.with_format("torch").loader(4, num_workers=2))), [])
    assert {batch["image"].shape[1:] for batch in batches} == {(1, 2, 3)}
    assert {i for batch in batches for i in batch["id"].tolist()} == set(range(45))


@pytest.mark.parametrize("workers", [0, 2])
def test_an_error_that_a_lender_catches_costs_that_row(tmp_path, workers):
    bad = {4501, 4509, 5390}
    dataset = one_language(tmp_path).map(lambda row: {}["bad"] if row["id"] in bad else row)
    seen, errors = going_on(iter(dataset.loader(7, num_workers=workers, collate_fn=ids)))
    assert set(sum(gathered(seen), [])) == set(ids(one_language(tmp_path / "copy"))) - bad
    assert len(set(gathered(len(seen)))) == 1 and sum(gathered(len(errors))) >= len(bad)


def test_lockstep_says_how_much_it_left(tmp_path):
    with pytest.warns(ReshardWarning, match="lockstep stopped") as caught:
        rows = sum(gathered(len(list(short_and_long_rows(tmp_path).loader(1, even="lockstep")))))
    [figure] = re.findall(r"with ([\d.]+)% of the batches unread", str([one.message for one in caught]))
    assert float(figure) == pytest.approx(100 * (1 - rows / 2003), abs=0.1) and rows < 1000
