"""Runs on splits that an earlier release made in another way. They use only its public interface.

To record a release, put its code first on the path:  python -P -m tests.released.split_runs
"""

import json
from itertools import islice

import hf_reshard
from hf_reshard import blend
from tests.released.release import HERE, URLS, load


def sources():
    return {"a": load(URLS[:2]), "b": load(URLS[2:])}


ONCE = {"stopping_strategy": "all_exhausted_without_replacement"}
# The blends take the options with which a later release makes the same splits.
RUNS = {
    "seed": lambda **options: blend(sources(), [1, 1], splits="8,2", seed=1, **ONCE, **options)["train"],
    "sizes": lambda **options: blend(sources(), [1, 1], sizes=[700, 300, 3], **options)["train"],
    "schedule": lambda: blend(sources(), [1, 1], splits="5,5", sizes=[200, 200], schedule={9: [1, 9]})["validation"],
    "map after take": lambda: load().take(500).map(dict).make_splits("3,1")["train"].map(dict),
    "map before take": lambda: load().map(dict).take(500).make_splits("3,1")["validation"],
    "repeat": lambda: load().repeat(2).make_splits("3,1", by="rows")["train"],
    "sized blend": lambda: blend(sources(), [1, 1], sizes=1500).make_splits("3,1")["train"],
}


def record(dataset):
    ranks = [dataset.split_by_node(rank, 2) for rank in range(2)]
    given = [row["id"] for own in ranks for row in islice(own, 20)]
    return {"states": [own.state_dict() for own in ranks], "given": given, "all": sorted(row["id"] for row in dataset)}


if __name__ == "__main__":
    runs = {name: record(run()) for name, run in RUNS.items()}
    (HERE / hf_reshard.__version__ / "split_runs.json").write_text(json.dumps(runs, separators=(",", ":")))
