"""Random jobs, stopped by a release. They use only its public interface.

To record a release, put its code first on the path:  python -P -m tests.released.random_runs [count] [file]
"""

import gzip
import hashlib
import json
import random
import signal
import sys
import tempfile
import warnings
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import torch.utils.data
from datasets import concatenate_datasets

import hf_reshard
from hf_reshard import blend

ONCE = "all_exhausted_without_replacement"
ENDLESS_ROWS = 150  # that each consumer reads of a job without end


def doubled(batch):
    return {"id": [number for number in batch["id"] for _ in range(number % 3)]}


def unbatched(batch):
    return {"id": [number for numbers in batch["id"] for number in numbers]}


def packed(dataset, length, **options):
    """A row's `id` stands for all its tokens."""
    tokens = dataset.map(lambda row: {"input_ids": [row["id"]] * (row["id"] % 4)}).pack(length, **options)
    return tokens.map(lambda row: {"id": sum(row["input_ids"])}).select_columns(["id"])


def shuffled(dataset, r):
    options = r.choice([{}, {"buffer_size": 3}, {"buffer_size": 40}, {"buffer_size": 100}])
    return dataset.shuffle(seed=r.randrange(9), **options)


# The rows of these are the same in any order.
ON_ROWS = {
    "filter": lambda d, r: d.filter(lambda row: row["id"] % 5),
    "map": lambda d, r: d.map(lambda row: {"id": row["id"] + 1}),
    "batched map": lambda d, r: d.map(doubled, batched=True, batch_size=r.choice([6, 1000])),
    "batch": lambda d, r: d.batch(7).map(unbatched, batched=True, batch_size=3),
    "pack": lambda d, r: packed(d, 1),
    "shuffle": shuffled,
    "reshard": lambda d, r: d.reshard(r.choice([1, 5, 4000])),
}
SELECTING = {
    "take": lambda d, r: d.take(r.randrange(600)),
    "skip": lambda d, r: d.skip(r.randrange(100)),
    "indices": lambda d, r: d.map(lambda row, i: {"id": row["id"] * 7 + i}, with_indices=True),
    "batched indices": lambda d, r: d.map(lambda _, i: {"id": i}, with_indices=True, batched=True, batch_size=9),
    "filter by index": lambda d, r: d.filter(lambda _, i: i % 3, with_indices=True),
    "repeat": lambda d, r: d.repeat(r.choice([2, 3])),
}
WHOLE = {
    "endless take": lambda d, r: d.repeat(None).take(r.randrange(1500)),
    "split": lambda d, r: d.make_splits("3,1", by=r.choice(["rows", "blocks"]))["train"],
    "concatenate": lambda d, r: concatenate_datasets([d, d.take(r.randrange(300))]),
    "zip": lambda d, r: concatenate_datasets([d, d.skip(3).rename_column("id", "b")], axis=1).select_columns(["id"]),
    "blend": lambda d, r: blend([d, d.skip(5)], [1, 2], stopping_strategy=ONCE, seed=r.choice([None, 3])),
    "sized blend": lambda d, r: blend([d, d], [1, 2], sizes=r.randrange(1, 2000), seed=r.choice([None, 3])),
    "shard": lambda d, r: d.shard(3, r.randrange(3), contiguous=r.random() < 0.5),
    "packed take": lambda d, r: packed(d, 5, shift_labels=r.random() < 0.5).take(r.randrange(200)),
}
STEPS = ON_ROWS | SELECTING | WHOLE


def write(path, numbers, r):
    rows = [{"id": number, "text": "t" * r.choice([1, 20, 20, 300])} for number in numbers]
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=r.choice([7, 60, 1000]), compression="none")
    else:
        text = "".join(json.dumps(row) + "\n" for row in rows).encode()
        path.write_bytes(gzip.compress(text, 0, mtime=0) if path.suffix == ".gz" else text)
    return str(path)


class Job:
    """All that a seed decides. `is_first` is for 0.1.0, which had no schedules and couldn't change a blend."""

    def __init__(self, seed, folder, is_first):
        r = self.random = random.Random(seed)
        self.seed, self.is_first, self.files = seed, is_first, []
        for number in range(4):
            numbers = range(1000 * number, 1000 * number + r.choice([30, 150, 400]))
            self.files.append(write(folder / f"{number}.{r.choice(['jsonl', 'parquet', 'jsonl.gz'])}", numbers, r))
        self.kind = r.choice(["files", "files", "files", "blend", "sized blend", "in order", "endless"])
        self.split = r.choice([{}, {}, {}, {"even": "drop"}, {"even": "pad"}, {"lanes": 12, "batch_size": 2}])
        self.epoch, self.changes = r.randrange(2), "blend" in self.kind and not is_first and r.random() < 0.5
        is_local = self.changes or self.kind in ("in order", "endless") or r.random() < 0.2
        names = [*(ON_ROWS if is_local else STEPS), "shuffle", "shuffle"]
        self.steps = [name for name in r.choices(names, k=r.randrange(5)) if name != "shuffle" or self.is_mixed]
        self.after_split = r.choice([[]] * 4 + [["shuffle"], ["filter"], ["batched map"]]) * self.is_mixed
        layouts = [(r.choice([1, 2, 3]), r.choice([1, 2])) for _ in range(r.choice([1, 1, 2, 3]))]
        self.layouts = layouts[:1] if self.kind == "endless" and is_first else layouts
        adds = len(self.layouts) > 1 and "lanes" not in self.split and r.random() < 0.3
        adds &= not (is_first and self.epoch)  # 0.1.0 then selected rows from the wrong epoch
        self.added = r.choices([*ON_ROWS, "take", "skip", "indices"], k=2) if adds and self.is_mixed else []
        self.after_split *= not self.added

    @property
    def is_mixed(self):
        """If not, even its order must stay."""
        return self.kind not in ("in order", "endless")

    def __repr__(self):
        names = ("seed", "kind", "steps", "split", "after_split", "layouts", "added", "changes", "epoch")
        return repr({name: getattr(self, name) for name in names})

    def load(self, files):
        return hf_reshard.load_dataset("reshard", data_files=files, split="train", streaming=True, columns=["id"])

    def _start(self, r, mix):
        if self.kind == "files":
            files = self.load(self.files[: r.randint(1, 4)])
            return files.sample(r.randrange(1, 300), seed=1) if r.random() < 0.1 else files
        sources = {name: self.load(self.files[part]) for name, part in zip("abc", (0, 1, slice(2, 4)), strict=True)}
        sources["b"] = STEPS[r.choice(["map", "filter", "batched map", "pack"])](sources["b"], r)
        weights = [[1, 2, 5], [4, 1, 1], [1, 1, 3], [2, 7, 1]][mix]
        options = {"schedule": {150: [3, 0, 1], 400: [1, 1, 1]}} if r.random() < 0.3 and not self.is_first else {}
        if self.kind == "blend":
            return blend(sources, weights, stopping_strategy=ONCE, seed=r.choice([None, 1]), **options)
        if self.kind == "sized blend":
            return blend(sources, weights, sizes=r.choice([300, 3000]), seed=r.choice([None, 1]), **options)
        strategy = r.choice(["first_exhausted", ONCE, None, *["all_exhausted"] * (not self.is_first)])
        start = blend(sources, weights, stopping_strategy=strategy, **options) if strategy else self.load(self.files)
        start = packed(start, 5, shift_labels=True) if r.random() < 0.3 and len(self.layouts) == 1 else start
        return start.repeat(None) if self.kind == "endless" else start

    def dataset(self, mix=0):
        r = random.Random(self.seed)
        dataset = self.then(self._start(r, mix), self.steps)
        dataset.set_epoch(self.epoch)
        return dataset

    def then(self, dataset, names):
        r = random.Random(self.seed)
        for name in names:
            dataset = STEPS[name](dataset, r)
        return dataset

    def mix(self, stage):
        return stage * self.changes

    def resumed(self, stage, states):
        """What the job reads on one of its layouts, after the states of the one before."""
        dataset = self.dataset(self.mix(stage))
        if stage:
            dataset = dataset.resume_from(states, **({"allow_changes": True} if self.changes else {}))
        return self.then(dataset, self.added) if stage and stage == len(self.layouts) - 1 else dataset

    def consumers(self, dataset, layout, split):
        """Each as one DataLoader worker of one rank has it."""
        ranks, workers = layout
        for rank in range(ranks):
            for worker in range(workers):
                own = self.then(dataset.split_by_node(rank, ranks, **split), self.after_split)
                with as_worker(worker, workers):
                    yield own

    def rest(self, rows):
        return [row["id"] for row in islice(rows, ENDLESS_ROWS if self.kind == "endless" else None)]


@contextmanager
def as_worker(index, count):
    info = mock.Mock(id=index, num_workers=count) if count > 1 else None
    with mock.patch.object(torch.utils.data, "get_worker_info", lambda: info):
        yield


def digest(numbers):
    """Their count, a hash of them in any order, and one in their order. The first two can be added up."""

    def hashed(value):
        return int(hashlib.sha256(repr(value).encode()).hexdigest()[:8], 16)

    return [len(numbers), sum(map(hashed, numbers)), hashed(numbers)]


def played(job):
    """The states of its last two layouts, and what each consumer of the last went on to give."""
    earlier, states, rests = [], [], []
    for stage, layout in enumerate(job.layouts):
        dataset, earlier, states, rests = job.resumed(stage, states), states, [], []
        for own in job.consumers(dataset, layout, job.split):
            rows = iter(own)
            if count := job.random.choice([0, 1, 9, 25, 25, 60, 60, 150]):
                list(islice(rows, count))
            states.append(json.loads(json.dumps(own.state_dict())))
            rests.append(digest(job.rest(rows)) if stage == len(job.layouts) - 1 else None)
    return {"earlier": earlier if job.added and job.is_first else [], "states": states, "rests": rests}


def record(count, path):
    def give_up(*_):
        raise TimeoutError("it never ends")

    found = {}
    signal.signal(signal.SIGALRM, give_up)
    for seed in range(count):
        signal.alarm(60)
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            try:
                found[seed] = played(Job(seed, Path(folder), hf_reshard.__version__ == "0.1.0"))
            except Exception as error:  # that release refused it, or had a fault
                print(seed, "is left out:", str(error)[:100], flush=True)
    path.write_bytes(gzip.compress(json.dumps(found).encode(), mtime=0))


if __name__ == "__main__":
    kept = Path(__file__).parent / hf_reshard.__version__ / "random.json.gz"
    record(int(sys.argv[1]) if sys.argv[1:] else 80, Path(sys.argv[2]) if sys.argv[2:] else kept)
