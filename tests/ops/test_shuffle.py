from unittest import mock

import pytest

import hf_reshard
from hf_reshard.ops.shuffle import window
from tests.helpers import consume, everything, ids, load, metered, numbered, write


@pytest.mark.parametrize("rows", [100, 2000])
def test_the_first_rows_come_from_many_files(tmp_path, rows):
    paths = [write(tmp_path / f"{n:03}.jsonl", numbered(rows, rows * n)) for n in range(200)]
    assert len({i // rows for i in ids(load(paths).shuffle(seed=0, buffer_size=10_000).take(1000))}) >= 40


@pytest.mark.parametrize(
    ("name", "files", "group"), [("jsonl", 1, None), ("csv", 2, None), ("parquet", 4, 250), ("jsonl.gz", 40, None)]
)
@pytest.mark.parametrize("ranks", [1, 8])
def test_a_shuffled_epoch_reads_the_bytes_about_once(tmp_path, name, files, group, ranks):
    rows = 40_000 // files
    paths = [write(tmp_path / f"{n}.{name}", numbered(rows, rows * n, 300), group) for n in range(files)]
    dataset = load(paths).shuffle(seed=1)
    everything(dataset, ranks)
    with metered() as meter:
        assert sorted(ids(everything(dataset, ranks))) == list(range(40_000))
    assert meter.bytes <= 1.25 * sum(path.stat().st_size for path in paths)


def test_epochs_and_passes_reshuffle_and_leave_plain_data_alone(tmp_path):
    plain = load(write(tmp_path / "a.jsonl", numbered(5000)))
    own = plain.shuffle().split_by_node(0, 4)
    first = ids(own)
    assert first == ids(plain.shuffle().split_by_node(0, 4)) != sorted(first)
    own.set_epoch(1)
    assert len(set(ids(own)) & set(first)) < len(first) / 2
    plain.set_epoch(1)
    assert ids(plain) == list(range(5000))
    twice = ids(plain.shuffle().repeat(2))
    assert twice[:5000] != twice[5000:] and sorted(twice[:5000]) == sorted(twice[5000:])


def test_the_window_is_bounded_in_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr("hf_reshard.ops.shuffle.operation.WINDOW_BYTES", 2**20)
    path = write(tmp_path / "a.jsonl", [{"id": i, "text": "x" * 10_000} for i in range(2000)])
    dataset = load(path).shuffle(buffer_size=10**6)
    with metered() as meter:
        consume(dataset, limit=1)
    assert meter.bytes < path.stat().st_size / 4
    assert sorted(ids(dataset)) == list(range(2000))


@pytest.fixture
def small_crowd(monkeypatch):
    """Makes two windows of any size a crowd."""
    monkeypatch.setattr(window, "_CROWD", 2)
    monkeypatch.setattr(window, "_CROWD_BYTES", 0)


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_windows_that_are_put_away_give_the_same_rows_and_states(tmp_path, name, request):
    source = load(write(tmp_path / name, numbered(3000), group=500)).rename_column("text", "words")
    mixed = hf_reshard.blend([source, source.skip(9)], [1, 2], seed=0)
    expected = consume(mixed, limit=2345)
    request.getfixturevalue("small_crowd")
    with mock.patch.object(window, "_in_parts", wraps=window._in_parts) as in_parts:
        assert consume(mixed, limit=2345) == expected
    assert in_parts.call_count == 2


def test_a_bad_row_that_was_put_away_still_names_its_byte(tmp_path, small_crowd):
    head = write(tmp_path / "a.jsonl", numbered(500)).read_bytes()
    (tmp_path / "a.jsonl").write_bytes(head + b'{"id": oops}\n' + head)
    source = load(tmp_path / "a.jsonl")
    with pytest.raises(hf_reshard.DataError, match=f"a.jsonl, byte {len(head)}: not valid JSON"):
        list(hf_reshard.blend([source, source], seed=0))
