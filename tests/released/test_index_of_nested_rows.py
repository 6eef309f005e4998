"""The index of 0.1.0 has shapes in which objects inside lists take the union of their keys."""

import json
import shutil

from hf_reshard.schema.unify import describe
from tests.helpers import metered
from tests.released import release


def test_the_old_schema_does_not_come_back(tmp_path):
    index = shutil.copytree(release.HERE / "0.1.0" / "index-of-calls", tmp_path / "index")
    with metered() as meter:
        union = release.load("released://data/calls.jsonl", index_dir=index, nested="union")
    assert meter.bytes == 0 and describe(union.features["calls"]) == "list<struct>"
    dataset = release.load("released://data/calls.jsonl", index_dir=index)
    assert describe(dataset.features["calls"]) == "list<Json>"
    assert [json.dumps(row) for row in dataset] == (release.HERE / "data" / "calls.jsonl").read_text().splitlines()
