"""Playing the scenarios, and recording what a release gives for them.

To record a release, put its code first on the path:  python -m tests.released.orders.record
It records the scenarios that no earlier release has, and for every state that has none yet, a digest of its rest.
"""

import gzip
import hashlib
import json
import tempfile
import warnings
from contextlib import contextmanager
from functools import cache
from itertools import islice
from pathlib import Path
from unittest import mock

import torch.utils.data

import hf_reshard
from tests.released.orders import data
from tests.released.orders.scenarios import RUNS, SELECTIONS, WITHOUT_END

RELEASED = Path(__file__).parents[1]
RESTS = Path(__file__).with_name("rests.json")


@cache
def releases():
    return {
        path.parent.name: json.loads(gzip.decompress(path.read_bytes())) for path in RELEASED.glob("*/orders.json.gz")
    }


def release_of(scenario):
    return next((kept for kept in releases().values() if scenario in kept["runs"] | kept["selections"]), None)


def loader(folder, index_dir):
    def load(name, copies=None, repeats=None, split="train", **options):
        files = name if "://" in name else str(folder / name)
        if copies:
            files = [f"computed://copy{files}/{number}.{name}" for number in range(copies)]
        if repeats:
            files = f"computed://repeat{files}/{repeats}.{name}"
        options["index_dir"] = str(index_dir)
        return hf_reshard.load_dataset("reshard", data_files=files, split=split, streaming=True, **options)

    return load


def digest(rows):
    """Their number, and a hash of their values in order. Long text counts by its head and its length."""
    total, count = hashlib.sha256(), 0
    for row in rows:
        values = [(value[:40], len(value)) if isinstance(value, str) else value for _, value in sorted(row.items())]
        total.update(repr(values).encode())
        count += 1
    return f"{count} rows, {total.hexdigest()[:16]}"


def sizes(folder):
    return {str(path.relative_to(folder)): path.stat().st_size for path in sorted(folder.rglob("*.*"))}


@contextmanager
def consumer(dataset, run, layout, rank, worker):
    """A copy of the dataset, as one DataLoader worker of one rank has it."""
    ranks, workers = layout
    info = mock.Mock(id=worker, num_workers=workers) if workers > 1 else None
    own = dataset.split_by_node(rank, ranks, **run.split)
    with mock.patch.object(torch.utils.data, "get_worker_info", lambda: info):
        yield own


def consumers(run, layout):
    return [(rank, worker) for rank in run.ranks or range(layout[0]) for worker in range(layout[1])]


def build(run, load):
    dataset = run.build(load)
    dataset.set_epoch(run.epoch)
    return dataset


def play(dataset, run, stage):
    """For each consumer of one layout: its state after some rows."""
    found, layout = [], run.layouts[stage]
    for rank, worker in consumers(run, layout):
        with consumer(dataset, run, layout, rank, worker) as own:
            list(islice(own, run.rows))
            found.append({"state": json.loads(json.dumps(own.state_dict()))})
    return found


def go_on(dataset, run, stage, states, rows=None):
    """The rows that each consumer gives after it has loaded its own state."""
    layout = run.layouts[stage]
    for (rank, worker), state in zip(consumers(run, layout), states, strict=True):
        with consumer(dataset, run, layout, rank, worker) as own:
            own.load_state_dict(state)
            yield list(islice(own, rows))


def in_any_order(rows):
    """Their number, and a hash. Both can be added up."""
    return [len(rows), sum(int(digest([row])[-8:], 16) for row in rows)]


def rest(name, stage, states, load):
    return list(map(in_any_order, go_on(build(RUNS[name], load), RUNS[name], stage, states)))


def select(name, load):
    found = []
    for dataset in SELECTIONS[name](load):
        try:
            found.append(digest(dataset))
        except hf_reshard.DataError:  # a budget that is too small for its sample
            found.append("refused")
    return found


def record_run(run, load):
    dataset = build(run, load)
    stages = [play(dataset, run, 0)]
    for stage in range(1, len(run.layouts)):
        stages.append(play(dataset.resume_from([one["state"] for one in stages[-1]]), run, stage))
    return stages


def record(release):
    path, known = RELEASED / release / "orders.json.gz", json.loads(RESTS.read_text()) if RESTS.exists() else {}
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        data.generate(folder := Path(scratch, "data"))
        load = loader(folder, Path(scratch, "index"))
        if not path.exists():
            found = {
                "sizes": sizes(folder),
                "runs": {name: record_run(run, load) for name, run in RUNS.items() if not release_of(name)},
                "selections": {name: select(name, load) for name in SELECTIONS if not release_of(name)},
            }
            path.write_bytes(gzip.compress(json.dumps(found, indent=1).encode(), mtime=0))
            releases.cache_clear()
        for name in RUNS:
            if name not in known and name not in WITHOUT_END:
                stages = enumerate(release_of(name)["runs"][name])
                known[name] = [rest(name, stage, [one["state"] for one in own], load) for stage, own in stages]
    RESTS.write_text(json.dumps(known) + "\n")


if __name__ == "__main__":
    record(hf_reshard.__version__)
