"""States that earlier releases saved of random jobs resume with exactly the rows that those went on to give.

RECORDED_RUNS may name another folder of recordings, with more seeds.
"""

import gzip
import json
import os
from pathlib import Path

import pytest

from tests.released.random_runs import Job, digest

pytestmark = pytest.mark.filterwarnings("ignore::hf_reshard.ReshardWarning")

QUICK_SEEDS = 5
RECORDED = [
    pytest.param(
        path.parent.name,
        int(seed),
        kept,
        id=f"{path.parent.name}-{seed}",
        marks=[pytest.mark.release] * (int(seed) >= QUICK_SEEDS),
    )
    for path in sorted(Path(os.environ.get("RECORDED_RUNS", Path(__file__).parent)).glob("*/random.json.gz"))
    for seed, kept in json.loads(gzip.decompress(path.read_bytes())).items()
]


def total(digests):
    return [sum(one[0] for one in digests), sum(one[1] for one in digests)]


@pytest.mark.parametrize(("release", "seed", "kept"), RECORDED)
def test_the_rows_not_yet_given(tmp_path, release, seed, kept):
    job = Job(seed, tmp_path, release == "0.1.0")
    print(job)
    stage, states, rests = len(job.layouts) - 1, kept["states"], kept["rests"]
    if kept["earlier"]:
        dataset = job.resumed(stage, kept["earlier"])
    else:
        dataset = job.then(job.dataset(job.mix(stage)), job.added)
    found, converted = [], []
    for own, state in zip(job.consumers(dataset, job.layouts[-1], job.split), states, strict=True):
        own.load_state_dict(state)
        converted.append(json.loads(json.dumps(own.state_dict())))
        found.append(digest(job.rest(own)))
    if job.kind == "endless":
        assert [one[0] for one in found] == [one[0] for one in rests]
        return
    if job.kind == "sized blend" and job.changes and stage:  # which rows fill the rest of its size follows the layout
        if not {"filter", "batched map", "pack"} & {*job.steps, *job.added, *job.after_split}:
            assert [one[0] for one in found] == [one[0] for one in rests]
        return
    compared = 3 if job.kind == "in order" and not stage else 2
    assert [one[:compared] for one in found] == [one[:compared] for one in rests]
    if job.kind == "in order":  # where such a chain ends, or how it is packed, follows the layout
        return
    lanes = job.split if "lanes" in job.split else {}
    for saved in [converted] if kept["earlier"] else [states, converted]:
        rest = dataset if not kept["earlier"] else job.then(job.dataset(), job.added)
        consumers = job.consumers(rest.resume_from(saved), (4, 1), lanes)
        assert total([digest(job.rest(own)) for own in consumers]) == total(rests)
    if job.kind == "blend" and job.changes and not job.added:
        consumers = job.consumers(job.dataset(3).resume_from(states, allow_changes=True), (2, 2), lanes)
        assert total([digest(job.rest(own)) for own in consumers]) == total(rests)
