"""The loader on real ranks: with torch.distributed.checkpoint, `Trainer` and Lightning.

Starting ranks takes long, so one job runs many scenarios, and one test checks them all.
"""

import json

import pytest

from tests.helpers import load, numbered, write
from tests.training.ranks import pytest_on_ranks, reports, torchrun

ROWS = 960
HELD_OUT = [*range(45), 959]


@pytest.fixture
def source(tmp_path):
    return load(write(tmp_path / "data.jsonl", numbered(ROWS)))


def answer(number):
    arguments = {"amount": number, "to": "bob"} if number % 2 else {"city": "Oslo", "amount": number + 0.5}
    return {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": arguments}}]}


def check_resumed(folder, name, may_lose=0):
    """Every row once over both jobs, and then a whole epoch in another order."""
    before = sum(reports(folder, f"{name}_first"), [])
    rest, following = (sum(epoch, []) for epoch in zip(*reports(folder, f"{name}_again"), strict=True))
    assert len(before) == 300, name
    for epoch in (before + rest, following):
        assert ROWS - may_lose <= len(set(epoch)) == len(epoch), name
    assert set(following[:100]) - set(before), name


@pytest.mark.release
def test_a_job_is_killed_on_two_ranks_and_resumed_on_three(source, tmp_path):
    write(tmp_path / "chats.jsonl", [{"messages": [{"role": "user", "content": "hi"}, answer(n)]} for n in range(200)])
    first = ["trainer_first", "stock_trainer", "fine_tuning", "lightning_first", "checkpoint_first"]
    errors = torchrun("job_script.py", tmp_path, first, succeeds=False)
    assert reports(tmp_path, "state"), errors[-6000:]
    torchrun("job_script.py", tmp_path, ["checkpoint_again", "trainer_again", "lightning_again"], ranks=3)
    for name in ("checkpoint", "trainer", "lightning_drop", "lightning_rebalance"):
        check_resumed(tmp_path, name)
    check_resumed(tmp_path, "lightning_lockstep", may_lose=60)
    one, other = reports(tmp_path, "state")
    assert one == other and source.shuffle(seed=1, buffer_size=64).resume_from(one).count() == ROWS - 300
    for evaluated, loss in reports(tmp_path, "evaluation"):
        assert len(evaluated) > 2 and all(rows == HELD_OUT for rows in evaluated)
        assert loss == pytest.approx(sum(HELD_OUT) / len(HELD_OUT))
    losses, answers = zip(*reports(tmp_path, "fine_tuning"), strict=True)
    trained = list(map(json.dumps, sum(answers, [])))
    assert all(0 < loss < 6 for loss in losses) and len(set(trained)) == len(trained) > 12
    assert set(trained) <= {json.dumps(answer(n)) for n in range(200)}
    for evaluated in reports(tmp_path, "stock_trainer"):
        assert [sorted(set(rows)) for rows in evaluated] == [HELD_OUT] * 2 and len(evaluated[0]) == len(HELD_OUT)


@pytest.mark.release
def test_four_ranks_share_their_scans_and_form_two_data_parallel_groups(source, tmp_path):
    torchrun("job_script.py", tmp_path, ["scans", "uneven", "groups"], ranks=4)
    for name, needed in (("even", ROWS), ("take", 400)):
        rows, calls = zip(*(one[name] for one in reports(tmp_path, "scans")), strict=True)
        assert sorted(sum(rows, [])) == list(range(0, needed, 4)) and sum(calls) <= 2.5 * needed + 4 * 32
    seen, states = zip(*reports(tmp_path, "uneven"), strict=True)
    rest = source.filter(lambda row: row["id"] < 20 or row["id"] >= 720).resume_from(states)
    assert sorted(sum(seen, [row["id"] for row in rest])) == [*range(20), *range(720, ROWS)]
    a, a_peer, b, b_peer = reports(tmp_path, "groups")
    assert a == a_peer and b == b_peer and a["state"] == b["state"]
    assert a["rest"][:50] == a["plain"][10:60] and b["rest"][:20] == b["plain"][10:30]
    given = a["plain"][:10] + b["plain"][:10] + a["rest"] + b["rest"]
    assert set(given) == {*range(300), *range(300, ROWS, 10)} and len(given) - len(set(given)) < 2
    assert -(-len(a["rest"]) // 10) == -(-len(b["rest"]) // 10)


def test_the_loader_on_two_ranks():
    pytest_on_ranks(2, "test_loader_on_ranks.py")


@pytest.mark.release
def test_whole_epochs_on_three_ranks():
    pytest_on_ranks(3, "test_rebalancing.py", "-k", "language and 2 or take_over")


@pytest.mark.release
def test_replay_and_skip_on_three_ranks():
    pytest_on_ranks(3, "test_replay.py")


@pytest.mark.release
def test_whole_epochs_on_four_ranks():
    pytest_on_ranks(4, "test_rebalancing.py")


@pytest.mark.release
def test_batches_by_length_on_three_ranks():
    pytest_on_ranks(3, "test_by_length.py")


@pytest.mark.release
def test_the_mixin_on_two_ranks():
    pytest_on_ranks(2, "mixin")


@pytest.mark.release
def test_the_last_steps_on_three_ranks():
    pytest_on_ranks(3, "mixin/test_evaluation.py", "mixin/test_trainer.py", "-k", "(counts_once and 0) or not_counted")
