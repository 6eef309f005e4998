"""Runs that 0.2.0 read in ways of their own: large packed blends, and passes without end.

To record them, put that release first on the path:  python -P -m tests.released.test_long_runs
"""

import json
import random
import tempfile
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import hf_reshard
from tests.released.random_runs import digest

pytestmark = [pytest.mark.release, pytest.mark.filterwarnings("ignore::hf_reshard.ReshardWarning")]

KEPT = Path(__file__).parent / "0.2.0" / "long_runs.json"
DOCUMENTS, PACKED_ROWS, STOPS = 4000, 4200, (700, 1500)


def documents(folder):
    r, path = random.Random(0), folder / "documents.jsonl"
    rows = ({"id": number, "input_ids": [number] * r.randrange(600)} for number in range(DOCUMENTS))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return load(path)


def load(files):
    return hf_reshard.load_dataset("reshard", data_files=str(files), split="train", streaming=True)


def packed(folder, name):
    source = documents(folder).select_columns("input_ids")
    if "megatron" in name:
        source.export(folder / "tokens", format="megatron")
        source = load(folder / "tokens" / "*")
    options = {"seed": 1} if "shuffled" in name else {}
    return hf_reshard.blend([source], [1], sizes=PACKED_ROWS, pack={"seq_len": 4096, "shift_labels": True}, **options)


def sums(dataset):
    return [int(np.sum(row["input_ids"])) for row in dataset.with_format("numpy")]


def endless(folder):
    return documents(folder).select_columns("id").shuffle(seed=1).repeat(None)


PACKED = ["text", "shuffled text", "megatron", "shuffled megatron"]


@pytest.mark.parametrize("name", PACKED)
def test_a_large_packed_blend_gives_the_rows_that_it_had_left(tmp_path, name):
    kept, dataset = json.loads(KEPT.read_text())[name], packed(tmp_path, name)
    assert digest(sums(dataset.resume_from(kept["states"])))[:2] == kept["rest"][:2]


def test_an_endless_run_finishes_the_passes_that_it_had_begun(tmp_path):
    kept = json.loads(KEPT.read_text())["endless"]
    rest = endless(tmp_path).resume_from(kept["states"])
    later = [row["id"] for row in islice(rest, 4 * DOCUMENTS - len(kept["given"]))]
    assert Counter(kept["given"] + later) == dict.fromkeys(range(DOCUMENTS), 4)


def stopped(dataset, stops):
    ranks = [dataset.split_by_node(rank, len(stops)) for rank in range(len(stops))]
    given = [row.get("id") for own, rows in zip(ranks, stops, strict=True) for row in islice(own, rows)]
    return given, [own.state_dict() for own in ranks]


if __name__ == "__main__":
    found = {}
    for name in PACKED:
        with tempfile.TemporaryDirectory() as folder:
            dataset = packed(Path(folder), name)
            states = stopped(dataset, STOPS)[1]
            found[name] = {"states": states, "rest": digest(sums(dataset.resume_from(states)))}
    with tempfile.TemporaryDirectory() as folder:
        found["endless"] = dict(zip(("given", "states"), stopped(endless(Path(folder)), (300, 2500)), strict=True))
    KEPT.write_text(json.dumps(found) + "\n")
