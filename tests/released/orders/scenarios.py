"""The chains whose states and selections are kept. Each is a function of `load`, which opens generated files by name.

They use only the public interface, so that any release can record them. A recorded one is never changed.
"""

from typing import Any, NamedTuple

from datasets import Dataset, Features, Value, concatenate_datasets, interleave_datasets

import hf_reshard
from hf_reshard import blend

FEATURES = Features(id=Value("int64"), text=Value("string"))
FORMATS = {
    "jsonl": "medium.jsonl",
    "csv": "quoted.csv",
    "utf-16": "utf16.csv",
    "json": "array.json",
    "text": "lines.txt",
    "gzip": "one.jsonl.gz",
    "gzip members": "frames.jsonl.gz",
    "gzip files": "many/*",
    "zstd frames": "frames.jsonl.zst",
    "zstd padded": "padded.jsonl.zst",
    "bz2 and xz": "one.*[2z]",
    "parquet": "groups.parquet",
    "few row groups": "few.parquet",
    "arrow": "stream.arrow",
    "feather": "file.feather",
    "mds": "shard.*",
    "megatron": "tokens.idx",
    "uneven files": "parts/*",
}


class Run(NamedTuple):
    """A job that is checkpointed on each of `layouts` (ranks, workers) in turn, and moved to the next."""

    build: Any
    rows: int = 700  # that a consumer reads before its checkpoint, and again after it
    layouts: tuple = ((2, 2), (3, 1), (2, 1))
    split: dict = {}  # options of split_by_node
    epoch: int = 0
    ranks: tuple | None = None  # the ranks that are read, where there are too many for all


def kept(row):
    return row["id"] % 5 > 0


def as_tokens(dataset):
    return dataset.map(lambda row: {"input_ids": [row["id"]] * (1 + row["id"] % 9)}, remove_columns=["id", "text"])


def doubled(batch):
    return {name: [value for value in values for _ in range(2)] for name, values in batch.items()}


def computed(load, rows, width):
    return load(f"computed://{rows}x{width}.jsonl", features=FEATURES)


def parts(load, count):
    return [load(f"parts/{number % 20:02}.jsonl") for number in range(count)]


def two(load):
    return [load("medium.jsonl"), load("groups.parquet")]


def sized(load, **options):
    return blend([load("small.jsonl"), *two(load)], [2, 3, 5], **options)


def shuffled(name, **options):
    return lambda load: load(name).shuffle(seed=1, **options)


ONE = ((1, 1),)
HUGE = {"layouts": ((4096, 2),), "ranks": (0, 4095)}
LANES = {"split": {"lanes": 12, "batch_size": 4}, "rows": 400}
RUNS = {
    **{kind: Run(lambda load, name=name: load(name), 300) for kind, name in FORMATS.items()},
    **{
        f"{kind}, shuffled": Run(shuffled(name, buffer_size=500), 300)
        for kind, name in FORMATS.items()
        if kind != "zstd padded"  # 0.1.0 can't finish this one
    },
    "300,000 rows to the end": Run(shuffled("large.jsonl", buffer_size=10_000), 12_000),
    "a middling window": Run(shuffled("medium.jsonl", buffer_size=3000), epoch=3),
    "a tiny window": Run(shuffled("small.jsonl", buffer_size=20), 100),
    "stated streams": Run(shuffled("medium.jsonl", max_buffer_input_shards=3)),
    "eight ranks": Run(shuffled("medium.jsonl"), 200, ((8, 1),)),
    "row groups on many ranks": Run(lambda load: load("few.parquet"), 5, ((13, 1),)),
    "uneven row groups on many ranks": Run(lambda load: load("groups.parquet"), 5, ((97, 1),)),
    "resharded": Run(lambda load: load("medium.jsonl").reshard(shard_size="20kB").shuffle(seed=2)),
    "filtered": Run(lambda load: load("medium.jsonl").filter(kept).shuffle(seed=3)),
    "row options": Run(lambda load: load("groups.parquet", filters=[("id", ">", 9000)], id_column="uid").shuffle(4)),
    "shuffled twice": Run(lambda load: load("medium.jsonl").shuffle(seed=1).shuffle(seed=2, buffer_size=300)),
    "skip": Run(lambda load: load("medium.jsonl").filter(kept).shuffle(seed=5).skip(2500), epoch=1),
    "take": Run(lambda load: load("groups.parquet").shuffle(seed=6).take(20_000)),
    "with indices": Run(lambda load: load("small.jsonl").map(lambda row, i: {"i": i}, with_indices=True), 200),
    "batched map": Run(lambda load: load("medium.jsonl").map(doubled, batched=True, batch_size=170).shuffle(seed=7)),
    "batch": Run(lambda load: load("medium.jsonl").shuffle(seed=8).batch(7), 100),
    "shard": Run(lambda load: load("medium.jsonl").shard(3, 1, contiguous=False)),
    "block split": Run(lambda load: load("parts/*").make_splits("8,2", seed=1)["train"].shuffle(seed=9)),
    "even=drop": Run(shuffled("medium.jsonl"), split={"even": "drop"}, epoch=1),
    "even=pad": Run(lambda load: load("groups.parquet").filter(kept), split={"even": "pad"}),
    "lanes": Run(shuffled("medium.jsonl", buffer_size=200), **LANES),
    "repeat": Run(lambda load: load("small.jsonl").shuffle(seed=10).repeat(4), 800),
    "endless": Run(lambda load: load("small.jsonl").shuffle(seed=11).repeat(None), 1000),
    "concatenated": Run(lambda load: concatenate_datasets(parts(load, 20)).shuffle(seed=12)),
    "side by side": Run(lambda load: concatenate_datasets([load("small.jsonl"), load("tokens.idx")], axis=1), 200),
    "blend": Run(lambda load: blend(two(load), [3, 7])),
    "seeded blend": Run(lambda load: sized(load, seed=13, stopping_strategy="all_exhausted"), 1500),
    "shuffled blend": Run(lambda load: sized(load).shuffle(seed=14), 300),
    "sized blend": Run(lambda load: sized(load, sizes=40_000, seed=15), epoch=1),
    "sized blend of a split": Run(lambda load: sized(load, sizes=[3000, 500])["train"], 200),
    "blend of 20": Run(lambda load: blend(parts(load, 20), range(1, 21)).shuffle(seed=16).skip(1), 200),
    "interleaved": Run(lambda load: interleave_datasets(two(load))),
    "pack": Run(lambda load: load("tokens.idx").shuffle(seed=17).pack(256, eos=0, shift_labels=True), 200),
    "pack in lanes": Run(lambda load: as_tokens(load("medium.jsonl")).pack(16), **LANES),
    "packed blend": Run(
        lambda load: blend([load("tokens.idx"), as_tokens(load("medium.jsonl"))], [7, 3], pack={"seq_len": 64}, seed=18)
    ),
    "mock": Run(lambda load: hf_reshard.mock_dataset(10**12, seq_len=8, vocab_size=99).shuffle(seed=19), 300),
    "a sample": Run(lambda load: load("medium.jsonl").sample(2000, seed=1, max_bytes="2MB"), 100),
    "100 MB": Run(lambda load: computed(load, 10**6, 100).shuffle(seed=20), layouts=ONE),
    "10 GB": Run(lambda load: computed(load, 10**8, 100).shuffle(seed=21), layouts=ONE),
    "long rows": Run(lambda load: computed(load, 10**5, 10**5).shuffle(seed=22, buffer_size=10_000), 600, ONE),
    "40 TB": Run(lambda load: computed(load, 4 * 10**10, 1000), 100, **HUGE),
    "40 TB, shuffled": Run(lambda load: computed(load, 4 * 10**10, 1000).shuffle(seed=23), 100, **HUGE),
    "900 TB, shuffled": Run(lambda load: computed(load, 9 * 10**11, 1000).shuffle(seed=24), 100, ONE),
    "heavy row groups": Run(
        lambda load: load("heavy.parquet", copies=300, id_column="uid").shuffle(seed=25, buffer_size=2000), 300, ONE
    ),
}


def samples(name, n, lowest, highest, then=lambda dataset: dataset, **options):
    """A ladder of budgets, close enough that moving the line between two ways of drawing changes a sample."""

    def build(load):
        dataset, budget, found = then(load(name, **options)), lowest, []
        while budget < highest:
            found.append(dataset.sample(n, seed=len(found), max_bytes=int(budget)))
            budget *= 1.3
        return found

    return build


def rare(dataset, step=20):
    return dataset.filter(lambda row: row["id"] % step == 0)


def crowded(dataset):
    """A blend so wide that each source has the smallest window, though nearly all rows are from `dataset`."""
    others = [hf_reshard.mock_dataset(9, seq_len=1, vocab_size=9) for _ in range(99)]
    return blend([dataset, *others], [10**6] + [1] * 99)


def rare_sources(size):
    """The rows that a sized blend takes from sources with tiny weights."""
    sources = [hf_reshard.mock_dataset(10**6, seq_len=1, vocab_size=99, seed=seed) for seed in range(9)]
    mixed = blend(sources, [10**6, 7, 11, 13, 17, 23, 29, 37, 43], sizes=size, source_column="source")
    return mixed.filter(lambda row: row["source"] != "0")


def splits(found, rows=3000):
    return [split.take(rows) for split in found.values()]


# Each gives datasets, which one process reads whole.
SELECTIONS = {
    **{
        f"take, {kind}": lambda load, name=name: [load(name).shuffle(seed=0).take(1000), load(name).skip(2345).take(9)]
        for kind, name in FORMATS.items()
    },
    # Two shards are cut in so many slices that a small change in an estimate moves their edges.
    **{
        f"two shards, {kind}": lambda load, name=name: [load(name).reshard(2).shuffle(seed=0).take(1000)]
        for kind, name in FORMATS.items()
    },
    "two shards of 20 sources": lambda load: [concatenate_datasets(parts(load, 20)).reshard(2).shuffle(0).take(1000)],
    "very large frames": lambda load: [load("stored.jsonl.gz", repeats=20, features=FEATURES).shuffle(0).take(300)],
    "tokens in a crowded blend": lambda load: [crowded(load("tokens.idx").shuffle(0, buffer_size=5000)).take(400)],
    "rare sources": lambda load: [rare_sources(size) for size in range(30_000, 90_000, 7000)],
    "take of 300,000 rows": lambda load: [load("large.jsonl").shuffle(seed=0, buffer_size=10_000).take(1000)],
    "take of a table": lambda load: [
        hf_reshard.ShardedDataset.from_dict({"id": range(50_000)}).shuffle(seed=0).take(1000),
        blend([Dataset.from_dict({"id": range(50_000)})], seed=0, sizes=1000),
    ],
    "slices": lambda load: [load("medium.jsonl", split="train[37%:38%]+train[-50:]")],
    "shards": lambda load: [load(name).shard(7, 2, contiguous=False) for name in ("tiny.jsonl", "small.jsonl")],
    "block splits": lambda load: splits(load("parts/*").make_splits("90,7,3", seed=2)),
    "row splits": lambda load: splits(load("groups.parquet").make_splits("90,7,3", by="rows")),
    "hash splits": lambda load: splits(load("small.jsonl").make_splits("3,1", by="hash", key="text")),
    "blocks of a take": lambda load: splits(load("large.jsonl").take(150_000).make_splits("99,1"), 500),
    "train_test_split": lambda load: splits(load("large.jsonl").train_test_split(500, seed=3), 500),
    "sized splits": lambda load: splits(sized(load, sizes=[200_000, 600, 300], seed=4)),
    "sized with a margin": lambda load: splits(sized(load, splits="98,2", sizes=[2000, 200], margin=1.005)),
    "a small part of large sources": lambda load: [
        blend([load("large.jsonl")], sizes=n, seed=5) for n in (900, 30_000)
    ],
    "sized and packed": lambda load: [blend([load("tokens.idx")], sizes=400, pack={"seq_len": 128}, seed=6)],
    "blend of 100": lambda load: [blend(parts(load, 100), [99] + [1] * 99, seed=7).take(600)],
    "blend of 100 with long rows": lambda load: [
        blend([computed(load, 10**5, 10**4), *parts(load, 99)], [10**6] + [1] * 99, seed=8).take(300)
    ],
    "samples of lines": samples("medium.jsonl", 200, 3e4, 5e6),
    "samples of many rows": samples("large.jsonl", 3000, 9e6, 1.3e7),
    "samples of a terabyte": lambda load: [computed(load, 10**10, 100).sample(2300, seed=1)],
    "samples of csv": samples("quoted.csv", 100, 1e5, 3e6),
    "samples of json": samples("array.json", 50, 2e5, 2e6),
    "samples under a filter": samples("medium.jsonl", 100, 2e5, 5e6, rare),
    "samples of gzip files": samples("many/*", 300, 2e4, 4e6),
    "samples of gzip files under a filter": samples("many/*", 200, 2e5, 4e6, rare),
    "samples of zstd frames": samples("frames.jsonl.zst", 100, 3e5, 8e6),
    "samples of parquet": samples("groups.parquet", 40, 1e5, 1e7),
    "samples of parquet under a filter": samples("groups.parquet", 300, 3e5, 1e7, rare),
    "samples of small row groups": samples("small-groups.parquet", 60, 1e5, 4e6),
    "samples of a column": samples("groups.parquet", 500, 1e5, 2e6, columns=["id"]),
    "samples of large row groups": samples("medium-groups.parquet", 30, 2e6, 2e8, copies=40, id_column="uid"),
    "samples of heads under a filter": samples("medium-groups.parquet", 30, 1e7, 6e7, rare, copies=40, id_column="uid"),
    "samples of many rows in large row groups": lambda load: [
        load("medium-groups.parquet", copies=60, id_column="uid").sample(n, seed=1, max_bytes=size)
        for n, size in ((300, "260MB"),)
    ],
    "samples of tiny row groups": samples("tiny-groups.parquet", 300, 2e5, 1.5e6),
    "samples of long rows": samples("long-rows.parquet", 60, 4e5, 2e6),
    "samples under a rare filter": lambda load: [
        rare(load(name), step).sample(n, seed=n, max_bytes=size)
        for name, size in (("large.jsonl", "12MB"), ("groups.parquet", "4.5MB"), ("many/*", "3MB"))
        for n, step in ((2, 5000), (3, 1500), (8, 600))
    ],
    "samples of megatron and mds": lambda load: [
        load(name).sample(100, seed=1, max_bytes=size) for name in ("tokens.idx", "shard.*") for size in ("300kB", None)
    ],
    "samples of a blend": lambda load: [blend(two(load), [1, 2]).sample(300, seed=2, max_bytes="2MB")],
    "samples of each file": lambda load: [
        load(name).sample(per_file=3, seed=3) for name in ("parts/*", "[fg]*.parquet")
    ],
}


def archive(load, name, **options):
    return load(name, **options).select_columns(["__key__", "txt"])


def scheduled(load):
    return blend(two(load), [3, 7], schedule={900: [1, 0], 2000: [1, 1]}, seed=26).repeat(None)


def large_and_packed(source):
    return blend([source], [1], sizes=10**6, pack={"seq_len": 64}, seed=27)


# New runs of these stagger their consumers since 0.2.0, or move the shares on in each pass.
NEW_ORDER = (
    *("endless", "blend", "seeded blend", "shuffled blend", "sized blend", "sized blend of a split", "interleaved"),
    "packed blend",
)
TWO = ((2, 2), (3, 1))
# Added with 0.2.0: its new orders, and the other kinds of cursor in a state of format 2.
RUNS |= {
    **{f"{name}, version 2": RUNS[name]._replace(layouts=TWO) for name in NEW_ORDER},
    **{f"{name}, format 2": RUNS[name]._replace(layouts=TWO) for name in ("skip", "even=drop", "pack in lanes")},
    "tar, shuffled": Run(lambda load: archive(load, "samples.tar").shuffle(seed=1), 100, TWO),
    "many tars": Run(lambda load: archive(load, "short.tar", copies=64).shuffle(seed=1), 100, ((3, 1),)),
    "zip, shuffled": Run(shuffled("members.zip"), 300, TWO),
    "schedule": Run(scheduled, 400, TWO),
    "best fit": Run(lambda load: load("tokens.idx").pack(512, strategy="best_fit", boundaries=True), 150, TWO),
    "packed by quota": Run(lambda load: large_and_packed(as_tokens(computed(load, 10**8, 100))), 100, TWO),
    "packed by the .idx": Run(lambda load: large_and_packed(load("tokens.idx")), 100, TWO),
}
SELECTIONS |= {
    "samples of pages": samples("with-pages.parquet", 60, 4e6, 9e6, copies=40, id_column="uid"),
    "samples of pages under a filter": samples("with-pages.parquet", 5, 8e6, 9e6, rare, copies=40, id_column="uid"),
    "samples of a tar": lambda load: [archive(load, "samples.tar").sample(30, seed=1, max_bytes="1MB")],
}

# Too long to read to their end.
WITHOUT_END = {
    *("endless", "endless, version 2", "schedule", "mock", "100 MB", "10 GB", "long rows", "40 TB", "40 TB, shuffled"),
    *("900 TB, shuffled", "heavy row groups", "packed by quota", "packed by the .idx"),
}
