import pytest

import hf_reshard
from tests.helpers import consume, everything, ids, load, metered, numbered, shares, write


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "a.jsonl", numbered(40_000, width=200))


def test_take_deals_equal_numbers_and_reads_only_its_prefix(path):
    dataset, calls = load(path), []
    with metered() as meter:
        found = shares(dataset.filter(lambda row: calls.append(1) or row["id"] % 2).take(2000), 8)
    assert ids(sum(found, [])) == list(range(1, 4000, 2)) and {len(share) for share in found} == {250}
    assert len(calls) < 10 * 4000 * 1.3 and meter.bytes < 1.5 * path.stat().st_size


def test_one_process_just_streams(path):
    calls = []
    assert ids(load(path).map(lambda row: calls.append(1)).take(3)) == [0, 1, 2]
    assert len(calls) < 10


def test_held_out_rows_never_leak(path):
    shuffled = load(path).shuffle(seed=1)
    held, rest = ids(shuffled.take(2000)), shuffled.skip(2000)
    orders = []
    for epoch in range(2):
        rest.set_epoch(epoch)
        orders.append(ids(everything(rest, 8)))
        assert sorted(orders[-1] + held) == list(range(40_000))
    assert orders[0] != orders[1]


def test_what_is_built_on_top_does_not_change_a_selection(path):
    held = load(path).shuffle(seed=1).take(700)
    expected = sorted(ids(held))
    assert sorted(ids(held.reshard(3).shuffle(seed=2))) == expected
    assert sorted(ids(hf_reshard.blend([held, held], seed=3))) == sorted(expected * 2)


def test_after_the_split_they_count_over_the_rank(path):
    own = load(path).split_by_node(1, 4)
    expected = ids(own)[10:110]
    assert ids(row for worker in range(3) for row in consume(own.skip(10).take(100), worker, 3)[0]) == expected


def test_a_boundary_is_kept_in_the_state(path):
    calls = []

    def chain():
        return load(path).filter(lambda row: calls.append(1) or True).skip(30_000).split_by_node(1, 2)

    first, state = consume(chain(), limit=4990)
    calls.clear()
    assert ids(first + consume(chain(), state=state)[0]) == ids(load(path).skip(30_000).split_by_node(1, 2))
    assert len(calls) < 100


@pytest.mark.parametrize("split", ["train[:1%]", "train[100:200]", "train[-10%:]", "train[-5:]+test[:3]", "all"])
def test_slices_agree_with_the_stock_dataset(tmp_path, split):
    files = {
        "train": str(write(tmp_path / "a.jsonl", numbered(1050))),
        "test": str(write(tmp_path / "b.csv", numbered(9, 2000))),
    }
    expected = ids(hf_reshard.load_dataset("reshard", data_files=files, split=split))
    assert (
        ids(everything(hf_reshard.load_dataset("reshard", data_files=files, split=split, streaming=True), 3))
        == expected
    )


def test_count_parses_nothing_and_is_kept(path):
    assert load(path).map(lambda row: 1 / 0).shuffle().count() == 40_000
    with metered() as meter:
        assert load(path).count() == 40_000
    assert meter.bytes < 2000
    assert load(path).filter(lambda row: row["id"] % 4 == 0).count(num_proc=2) == 10_000
