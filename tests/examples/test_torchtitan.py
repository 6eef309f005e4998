from pathlib import Path

import pytest
from transformers import AutoTokenizer

from tests.examples.running import with_packages
from tests.training.ranks import launch, reports

pytestmark = pytest.mark.release
JOB = str(Path(__file__).with_name("torchtitan_job.py"))


def rows(batches):
    return [tuple(row) for batch in batches for row in batch["input"]]


def test_its_checkpoints_resume_on_the_same_ranks_and_on_others(folder):
    AutoTokenizer.from_pretrained("openai-community/gpt2").save_pretrained(folder / "tokenizer")
    for name, ranks, dp_size in (("first", 4, 2), ("same", 2, 2), ("other", 1, 1)):
        launch([JOB, name, str(dp_size)], ranks, cwd=folder, variables=with_packages("torchtitan", "oldest"))
    a, a_peer, b, b_peer = reports(folder, "first")
    assert a == a_peer and b == b_peer and len(set(rows(a + b))) == 20
    assert [batches[:2] for batches in reports(folder, "same")] == [a[3:], b[3:]]
    [other] = reports(folder, "other")
    assert len(set(rows(a[:3] + b[:3] + other))) == 22

    tokens, positions, labels = (a[0][key][0] for key in ("input", "positions", "labels"))
    assert len(tokens) == 32 and positions.count(0) > 1
    assert labels[:-1] == [
        token if position else -100 for token, position in zip(tokens[1:], positions[1:], strict=True)
    ]
