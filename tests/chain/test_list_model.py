"""Every chain means what it would mean on a list: over random files, layouts and resume points.

A new operation joins by adding a line to STEPS.
"""

import json
import pickle
import random
from collections import Counter
from contextlib import contextmanager

import pytest
from datasets import concatenate_datasets

import hf_reshard
from tests.helpers import consume, everything, ids, load, seeds, stopped, write

pytestmark = pytest.mark.filterwarnings("ignore::hf_reshard.ReshardWarning")

SEEDS = seeds(quick=5, at_release=40)
NAMES = ["jsonl", "jsonl", "parquet", "parquet", "csv", "json", "arrow", "feather", "jsonl.gz", "jsonl.zst", "csv.bz2"]
NAMES += ["tar", "tar.gz", "jsonl.zip", "parquet.zip"]
TEXT = ["a", "é", "漢", "😀", " ", '"', "\n", "\r\n", ",", "\\", "}", "]"]


def doubled(batch):
    pairs = [(i, t) for i, t in zip(batch["id"], batch["text"], strict=True) for _ in range(i % 3)]
    return {"id": [i for i, _ in pairs], "text": [t for _, t in pairs]}


def same_rows(dataset, rows):
    """For steps whose order is theirs to choose: the model adopts it, once it is shown to be a permutation."""
    found = list(dataset)
    assert bag(found) == bag(rows)
    return dataset, found


def subset(dataset, rows, size=None):
    found = list(dataset)
    assert not bag(found) - bag(rows)
    assert size is None or len(found) == size
    return dataset, found


def blended(dataset, rows, n, r):
    """A sized blend with itself gives n rows of the list."""
    if not rows:
        return dataset, rows
    result = hf_reshard.blend([dataset, dataset], [1, 2], sizes=n + 1, seed=r.choice([None, 3]))
    found = list(result)
    assert len(found) == n + 1 and set(bag(found)) <= set(bag(rows))
    return result, found


def endless(dataset, rows, n, r):
    if rows:
        return subset(dataset.repeat(None).take(n), rows * (n + 1), n)
    with pytest.raises(hf_reshard.DataError, match="no rows"):
        next(iter(dataset.repeat(None)))
    return dataset, rows


def unbatched(batch):
    return {name: [value for values in batch[name] for value in values] for name in ("id", "text")}


def packed(dataset, rows, n, r):
    """Each row becomes a few tokens that name it. Rows of one token leave no remainder in any share."""
    known = sorted(bag(rows))
    numbers = {key: number for number, key in enumerate(known)}
    tokens = dataset.map(lambda x: {"input_ids": [numbers[x["id"], x["text"]]] * (x["id"] % 3)}).pack(1)
    named = tokens.map(lambda x: dict(zip(("id", "text"), known[x["input_ids"][0]], strict=True)))
    return named.select_columns(["id", "text"]), [x for x in rows for _ in range(x["id"] % 3)]


def hash_split(dataset, rows, n, r):
    train, test = dataset.make_splits("2,1", by="hash", key="id", seed=n).values()
    held_out = set(ids(test))
    return train, [x for x in rows if x["id"] not in held_out]


def split(dataset, rows, n, r):
    with may_refuse_repeats(dataset):
        return subset(dataset.make_splits("3,1", by=r.choice(["rows", "blocks"]))["train"], rows)
    return dataset, rows


@contextmanager
def may_refuse_repeats(dataset):
    """Only a chain that repeats or combines rows may be refused."""
    try:
        yield
    except ValueError as error:
        assert "split first" in str(error) and {"repeat", "blend", "concatenate"} & {
            op.name for op in dataset._op.walk()
        }


def shards(dataset, rows, n, r):
    """Under a shuffle one shard's rows follow the epoch, but all shards together are still the list."""
    contiguous = r.random() < 0.5
    return same_rows(concatenate_datasets([dataset.shard(3, index, contiguous) for index in range(3)]), rows)


STEPS = {
    "filter": lambda d, rows, n, r: (d.filter(lambda x: x["id"] % 3), [x for x in rows if x["id"] % 3]),
    "batched filter": lambda d, rows, n, r: (
        d.filter(lambda b: [i % 5 > 0 for i in b["id"]], batched=True, batch_size=7),
        [x for x in rows if x["id"] % 5],
    ),
    "filter by index": lambda d, rows, n, r: (d.filter(lambda x, i: i % 2, with_indices=True), rows[1::2]),
    "map": lambda d, rows, n, r: (d.map(lambda x: {"id": x["id"] + 1}), [{**x, "id": x["id"] + 1} for x in rows]),
    "map by index": lambda d, rows, n, r: (
        d.map(lambda x, i: {"id": i}, with_indices=True),
        [{**x, "id": i} for i, x in enumerate(rows)],
    ),
    "batched map by index": lambda d, rows, n, r: (
        d.map(lambda _, i: {"id": i}, with_indices=True, batched=True, batch_size=9),
        [{**x, "id": i} for i, x in enumerate(rows)],
    ),
    "batched map": lambda d, rows, n, r: (
        d.map(doubled, batched=True, batch_size=r.choice([1, 6, 1000])),
        [x for x in rows for _ in range(x["id"] % 3)],
    ),
    "take": lambda d, rows, n, r: (d.take(n), rows[:n]),
    "skip": lambda d, rows, n, r: (d.skip(n // 3), rows[n // 3 :]),
    "reshard": lambda d, rows, n, r: (d.reshard(r.choice([1, 5, 4000])), rows),
    "select": lambda d, rows, n, r: (d.select_columns(["id", "text"]), rows),
    "shuffle": lambda d, rows, n, r: same_rows(d.shuffle(n, buffer_size=r.choice([3, 40, 1000])), rows),
    "repeat": lambda d, rows, n, r: same_rows(d.repeat(2), rows * 2),
    "endless": endless,
    "sample": lambda d, rows, n, r: subset(d.sample(n, seed=n), rows, min(n, len(rows))),
    "split": split,
    "concatenate": lambda d, rows, n, r: (concatenate_datasets([d, d.take(n)]), rows + rows[:n]),
    "blend": lambda d, rows, n, r: same_rows(hf_reshard.blend([d, d.skip(n)]), rows + rows[n:]),
    "sized blend": blended,
    "batch": lambda d, rows, n, r: (d.batch(r.choice([1, 7])).map(unbatched, batched=True, batch_size=3), rows),
    "pack": packed,
    "hash split": hash_split,
    "shards": shards,
}
COUNTABLE = [name for name in STEPS if name != "pack"]  # for tests with even=, which pack refuses
# After the first, consumers' shares end to end are no longer in the list's order. After the second they are again.
MIXING = {"shuffle", "repeat", "blend", "sized blend", "shards"}
NUMBERING = {"take", "endless", "sample", "filter by index", "map by index", "batched map by index"}


def bag(rows):
    return Counter((row["id"], row["text"]) for row in rows)


def random_files(folder, r):
    files, rows = [], []
    for number in range(r.randint(1, 4)):
        sizes = [r.choice([0, 3, 20, 20, 20, 900]) for _ in range(r.choice([1, 10, 150, 300]))]
        own = [
            {"id": len(rows) + i, "text": f"t{len(rows) + i}" + "".join(r.choices(TEXT, k=size))}
            for i, size in enumerate(sizes)
        ]
        path = folder / f"{number}.{r.choice(NAMES)}"
        files.append(write(path, own, group=r.choice([None, 7, 60]), newline=r.choice(["\n", "\r\n", "\n\n"])))
        rows += own
    return files, rows


def load_in_another_format(folder, rows, format):
    """Formats that hold one column, or that only an export writes."""
    if format == "text":
        (folder / "rows.txt").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return load(folder / "rows.txt").map(lambda x: json.loads(x["text"])).select_columns(["id", "text"])
    if format == "mds":
        hf_reshard.ShardedDataset.from_list(rows).export(folder / "mds", format="mds", shard_size="20kB")
        return load(folder / "mds" / "index.json")
    tokens = hf_reshard.ShardedDataset.from_list([{"input_ids": [x["id"], *map(ord, x["text"])]} for x in rows])
    tokens.export(folder / "tokens", format="megatron", shard_size="50kB")
    return load(folder / "tokens" / "*").map(
        lambda x: {"id": x["input_ids"][0], "text": "".join(map(chr, x["input_ids"][1:]))}, remove_columns="input_ids"
    )


def random_chain(folder, seed, steps=STEPS):
    r = random.Random(seed)
    files, rows = random_files(folder, r)
    other = r.choice([None] * 9 + ["text", "mds", "megatron"])
    columns = ["id", "text"] if any(".tar" in file.name for file in files) else None  # without a sample's key
    dataset = load_in_another_format(folder, rows, other) if other else load(files, columns=columns)
    names = r.choices([*steps, "shuffle"], k=r.randint(0, 5))
    print(seed, other or [file.name for file in files], names)
    for name in names:
        dataset, rows = STEPS[name](dataset, rows, r.randint(0, len(rows) + 5), r)
    return r, dataset, rows, names


@pytest.mark.parametrize("seed", SEEDS)
def test_any_layout_and_epoch_give_the_lists_rows(tmp_path, seed):
    r, dataset, rows, names = random_chain(tmp_path, seed)
    assert list(dataset) == rows
    assert dataset.count() == len(rows)
    assert [x for table in dataset.with_format("arrow").iter(13) for x in table.to_pylist()] == rows
    deciding = [name for name in names if name in MIXING | NUMBERING]
    for epoch in (0, 2):
        dataset.set_epoch(epoch)
        layout = r.randint(1, 7), r.randint(1, 3)
        found = everything(dataset, *layout)
        assert bag(found) == bag(rows)
        if not MIXING & set(names) or (not epoch and deciding[-1] in NUMBERING):
            assert found == rows
        else:
            assert everything(dataset, *layout) == found
    if deciding[-1:] == ["shuffle"] and len(bag(rows)) > 50:
        assert list(dataset) != rows  # in another epoch


@pytest.mark.parametrize("seed", SEEDS)
def test_indexed_has_the_lists_rows_at_their_numbers(tmp_path, seed):
    r, dataset, rows, _ = random_chain(tmp_path, seed + 70_000)
    indexed = pickle.loads(pickle.dumps(dataset.indexed()))
    numbers = [r.randrange(-len(rows), len(rows)) for _ in rows[:20]]
    assert len(indexed) == len(rows) and indexed.__getitems__(range(len(rows))) == rows
    assert indexed.__getitems__(numbers) == [rows[n] for n in numbers]
    assert [indexed[n] for n in numbers[:5]] == [rows[n] for n in numbers[:5]]
    dataset.set_epoch(1)
    own = dataset.split_by_node(r.randrange(3), 3)
    for later in own, dataset.resume_from(stopped(dataset, 2, 1, len(rows) // 5)[1]):
        assert (indexed := later.indexed()).__getitems__(range(len(indexed))) == list(later)


def test_a_shuffle_of_units_that_are_far_smaller_than_a_byte(tmp_path):
    test_any_layout_and_epoch_give_the_lists_rows(tmp_path, 90)


def test_a_sample_of_a_shuffled_selection_holds_only_its_rows(tmp_path):
    rows = [{"id": number, "text": "t" * 200} for number in range(2000)]
    selected = load(write(tmp_path / "a.json", rows)).shuffle(seed=1, buffer_size=40).skip(1500)
    assert bag(selected.sample(500)) == bag(selected)


@pytest.mark.parametrize("seed", SEEDS)
def test_resuming_gives_the_same_rows_in_the_same_order(tmp_path, seed):
    r, dataset, _, _ = random_chain(tmp_path, seed + 10_000, COUNTABLE)
    dataset.set_epoch(r.randint(0, 1))
    ranks, workers = r.randint(1, 3), r.randint(1, 2)
    own = dataset.split_by_node(r.randrange(ranks), ranks, even=r.choice([None, None, "drop", "pad"]))
    worker = r.randrange(workers)
    expected, found, state = consume(own, worker, workers)[0], [], None
    for _ in range(3):
        more, state = consume(own, worker, workers, r.randint(0, len(expected) // 2 + 1), state)
        found += more
    assert found + consume(own, worker, workers, state=state)[0] == expected


@pytest.mark.parametrize("seed", SEEDS)
def test_resuming_on_other_layouts_gives_the_rows_left(tmp_path, seed):
    r, dataset, rows, _ = random_chain(tmp_path, seed + 20_000, COUNTABLE)
    dataset.set_epoch(r.randint(0, 1))
    found, current = [], dataset
    for _ in range(3):
        ranks, workers, states = r.randint(1, 4), r.randint(1, 2), []
        for rank in range(ranks):
            own = current.split_by_node(rank, ranks)
            for worker in range(workers):
                more, state = consume(own, worker, workers, r.randint(0, len(rows) // (2 * ranks * workers) + 1))
                found += more
                states.append(state)
        current = dataset.resume_from(states)
    assert current.count() == len(rows) - len(found)
    assert bag(found + everything(current, r.randint(1, 5))) == bag(rows)
    left = list(current)
    for name in r.sample(["filter", "map", "batched map", "take", "skip", "shuffle", "select", "batch"], 2):
        further, expected = STEPS[name](current, left, r.randint(0, len(left) + 5), r)
        assert bag(everything(further, r.randint(1, 4))) == bag(expected), name
    padded = everything(current, 3, even="pad")
    assert len(padded) == -(-(len(rows) - len(found)) // 3) * 3 and not bag(rows) - bag(found + padded)
    current.set_epoch(5)
    assert bag(everything(current, 2)) == bag(rows)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_even_ranks_differ_from_the_list_by_fewer_rows_than_ranks(tmp_path, seed):
    r, dataset, rows, _ = random_chain(tmp_path, seed + 30_000, COUNTABLE)
    dataset.set_epoch(r.randint(0, 1))
    ranks, workers = r.randint(2, 5), r.randint(1, 2)
    for even, size in (("drop", len(rows) // ranks), ("pad", -(-len(rows) // ranks))):
        split = [dataset.split_by_node(rank, ranks, even=even) for rank in range(ranks)]
        found = [[consume(own, worker, workers)[0] for worker in range(workers)] for own in split]
        assert len({tuple(map(len, own)) for own in found}) == 1 and sum(map(len, found[0])) == size
        given = bag(row for own in found for share in own for row in share)
        assert not (given - bag(rows) if even == "drop" else bag(rows) - given)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_lanes_give_the_same_rows_on_any_layout_also_when_packed_and_resumed(tmp_path, seed):
    r, dataset, rows, _ = random_chain(tmp_path, seed + 40_000)
    dataset.set_epoch(r.randint(0, 1))
    assert bag(everything(dataset, r.choice([1, 3]), 2, lanes=6, batch_size=2)) == bag(rows)

    def sequences(source, ranks, limit=None):
        """Packed in each lane, so the same tokens are left over in any layout."""
        lanes = [source.split_by_node(rank, ranks, lanes=6) for rank in range(ranks)]
        packs = [own.map(lambda x: {"input_ids": [x["id"]] * 3}).pack(5) for own in lanes]
        found, states = zip(*(consume(own, limit=limit) for own in packs), strict=True)
        return Counter(tuple(row["input_ids"]) for own in found for row in own), states

    whole, (head, states) = sequences(dataset, 1)[0], sequences(dataset, 2, r.randint(0, len(rows) // 4))
    assert 0 <= 3 * len(rows) - 5 * whole.total() < 6 * 5
    assert head + sequences(dataset.resume_from(states), 3)[0] == whole


@pytest.mark.parametrize("seed", SEEDS)
def test_no_row_of_the_files_is_in_two_splits_and_no_later_step_moves_one(tmp_path, seed):
    """A row's text names its row of the files. Steps that make several rows of one are in test_held_out.py."""
    steps = [name for name in STEPS if name not in ("pack", "batched map")]
    r, dataset, rows, _ = random_chain(tmp_path, seed + 60_000, steps)

    def texts(splits):
        for own in splits.values():
            own.set_epoch(r.randint(0, 2))
        return [{row["text"] for row in everything(own, r.randint(1, 3))} for own in splits.values()]

    ways = {
        "blocks": (lambda d: d.make_splits("3,1"), ["select", "shuffle", "repeat", "reshard", "map"]),
        "rows": (lambda d: d.make_splits("3,1", by="rows"), ["select", "repeat", "map"]),
        "count": (lambda d: d.train_test_split(len(rows) // 4 + 1), ["select", "shuffle", "repeat", "map"]),
    }
    for way, (made, later) in ways.items():
        with may_refuse_repeats(dataset):
            train, held_out = texts(made(dataset))
            assert not train & held_out, way
            assert train | held_out == {row["text"] for row in rows}, way
            further = STEPS[name := r.choice(later)](dataset, rows, 7, r)[0]
            assert texts(made(further)) == [train, held_out], (way, name)
