import random
import warnings
from collections import Counter
from functools import partial
from itertools import islice
from statistics import fmean
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard
from pyarrow import feather

import hf_reshard
from hf_reshard.stages import pool
from tests.helpers import everything, ids, load, metered, numbered, write
from tests.servers.http import serve_files


@pytest.mark.parametrize("rows", [100, 2000])
def test_the_first_rows_come_from_many_files(tmp_path, rows):
    paths = [write(tmp_path / f"{n:03}.jsonl", numbered(rows, rows * n)) for n in range(200)]
    assert len({i // rows for i in ids(load(paths).shuffle(seed=0).take(1000))}) >= 40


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


def test_a_pool_is_bounded_in_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr("hf_reshard.work.units.POOL_BYTES", 2**20)
    path = write(tmp_path / "a.jsonl", [{"id": i, "text": "x" * 1000} for i in range(40_000)])
    dataset = load(path).shuffle(buffer_size=10**6)
    with mock.patch.object(pool, "_Pool", wraps=pool._Pool) as made:
        assert sorted(ids(dataset)) == list(range(40_000))
    assert max(sum(len(part.offsets) for own in call.args[1] for part in own) for call in made.call_args_list) < 2000


def test_a_dataset_that_fits_in_a_pool_is_truly_permuted(tmp_path):
    dataset = load([write(tmp_path / f"{n}.jsonl", numbered(2, 2 * n)) for n in range(2)])
    orders = Counter(tuple(ids(dataset.shuffle(seed))) for seed in range(720))
    assert len(orders) == 24 and sum((count - 30) ** 2 / 30 for count in orders.values()) < 55  # p = 0.0002


@pytest.mark.parametrize(("name", "group"), [("jsonl", None), ("jsonl.zst", None), ("parquet", 1000)])
@pytest.mark.parametrize("buffer_size", [None, 2000])
@pytest.mark.parametrize("blends", [False, True])
def test_batches_of_sorted_files_vary_as_a_permutations_do(tmp_path, monkeypatch, name, group, buffer_size, blends):
    monkeypatch.setattr("hf_reshard.work.units.POOL_BYTES", 2**20)
    paths = [write(tmp_path / f"{n:02}.{name}", numbered(1000, 1000 * n, 200), group) for n in range(40)]
    dataset = hf_reshard.blend([load(paths[:20]), load(paths[20:])], [1, 1]) if blends else load(paths)
    files = [i // 1000 for i in ids(dataset.shuffle(seed=0, buffer_size=buffer_size))]
    variety = fmean(len(set(files[start : start + 32])) for start in range(0, 32_000, 32))
    assert variety > 0.9 * 40 * (1 - (39 / 40) ** 32)


def test_a_bad_row_in_a_pool_still_names_its_byte(tmp_path):
    head = write(tmp_path / "a.jsonl", numbered(500)).read_bytes()
    (tmp_path / "a.jsonl").write_bytes(head + b'{"id": oops}\n' + head)
    source = load(tmp_path / "a.jsonl")
    with pytest.raises(hf_reshard.DataError, match=f"a.jsonl, byte {len(head)}: not valid JSON"):
        list(hf_reshard.blend([source, source], seed=0))


def test_ranks_that_shuffle_their_passes_with_seeds_of_their_own_still_share_each_pass(tmp_path):
    repeated = load(write(tmp_path / "a.jsonl", numbered(900))).repeat(3)
    ranks = [repeated.split_by_node(rank, 3).shuffle(seed=rank) for rank in range(3)]
    found = [ids(own) for own in ranks]
    assert sorted(sum(found, [])) == sorted([*range(900)] * 3)
    assert all(own[-100:] != sorted(own[-100:]) for own in found)


def test_an_epoch_does_not_end_on_a_few_files(tmp_path, monkeypatch):
    monkeypatch.setattr("hf_reshard.work.units.POOL_BYTES", 200_000)
    paths = [write(tmp_path / f"{n:02}.jsonl.gz", numbered(2000, 2000 * n)) for n in range(66)]
    order = ids(load(paths).shuffle(seed=0))
    assert len({i // 2000 for i in order[-1000:]}) > 25


def write_zstd(path, rows, window_log):
    settings = zstandard.ZstdCompressionParameters.from_level(1, window_log=window_log)
    text = write(path.parent / "plain" / "rows.jsonl", rows).read_bytes()
    path.write_bytes(zstandard.ZstdCompressor(compression_params=settings).compress(text))


def write_table(path, rows, **options):
    writer = pq.write_table if path.suffix == ".parquet" else feather.write_feather
    writer(pa.Table.from_pylist(rows), path, **options)


def twenty_files(folder, ending, writer, rows=2000):
    """Each has 600 bytes a row, of text that compresses to a half."""
    r = random.Random(0)
    for n in range(20):
        writer(folder / f"{n:02}.{ending}", [{"id": rows * n + i, "text": r.randbytes(300).hex()} for i in range(rows)])
    return load(folder / f"*.{ending}")


def files_among_the_first(dataset, rows=2000):
    return len({i // rows for i in ids(islice(dataset, 1000))})


ONE_PAGE = {"data_page_size": 2**30, "write_batch_size": 10**6, "use_dictionary": False}
# The ending, how to write a file that is light or heavy to keep open, its rows, and the memory for open files.
LAYOUTS = {
    "zstd's window": ("jsonl.zst", partial(write_zstd, window_log=12), partial(write_zstd, window_log=20), 2000, 7),
    "zstd under a plain name": (
        "jsonl",
        partial(write_zstd, window_log=12),
        partial(write_zstd, window_log=20),
        2000,
        7,
    ),
    "Parquet's groups": ("parquet", partial(write_table, row_group_size=100), write_table, 2000, 7),
    "Parquet's pages": ("parquet", write_table, partial(write_table, **ONE_PAGE), 16_000, 80),
    "Arrow's batches": (
        "feather",
        partial(write_table, chunksize=100),
        partial(write_table, compression="zstd"),
        2000,
        7,
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_fewer_files_are_open_where_each_takes_more_memory(tmp_path, monkeypatch, layout):
    ending, light, heavy, rows, megabytes = LAYOUTS[layout]
    monkeypatch.setattr("hf_reshard.work.units.POOL_BYTES", 2**19)
    monkeypatch.setattr("hf_reshard.work.units._OPEN_BYTES", megabytes * 2**20)
    for name in "light", "heavy":
        (tmp_path / name).mkdir()
    assert files_among_the_first(twenty_files(tmp_path / "light", ending, light, rows).shuffle(seed=0), rows) >= 18
    shuffled = twenty_files(tmp_path / "heavy", ending, heavy, rows).shuffle(seed=0)
    with pytest.warns(hf_reshard.ReshardWarning, match="a shuffle mixes only [2-6] at a time"):
        assert 2 <= files_among_the_first(shuffled, rows) <= 6
        assert sorted(ids(shuffled)) == list(range(20 * rows))


def test_more_workers_or_a_stated_number_open_more_of_such_files(tmp_path, monkeypatch):
    monkeypatch.setattr("hf_reshard.work.units.POOL_BYTES", 2**19)
    monkeypatch.setattr("hf_reshard.work.units._OPEN_BYTES", 7 * 2**20)
    dataset = twenty_files(tmp_path, "parquet", write_table)
    with warnings.catch_warnings(action="error"):
        assert sum(files_among_the_first(dataset.shuffle(seed=0).split_by_node(rank, 4)) for rank in range(4)) >= 8
        assert files_among_the_first(dataset.shuffle(seed=0, max_buffer_input_shards=40)) == 20


@pytest.mark.filterwarnings("ignore:reading at one place")
def test_the_order_of_such_files_follows_neither_the_columns_nor_where_they_lie(tmp_path, monkeypatch):
    monkeypatch.setattr("hf_reshard.work.units.POOL_BYTES", 2**19)
    monkeypatch.setattr("hf_reshard.work.units._OPEN_BYTES", 7 * 2**20)
    dataset = twenty_files(tmp_path, "parquet", write_table)
    with serve_files(tmp_path) as server:
        remote = load([f"{server.url}/{n:02}.parquet" for n in range(20)])
        taken = [ids(one.shuffle(seed=0).take(3000)) for one in (dataset, dataset.select_columns("id"), remote)]
    assert taken[0] == taken[1] == taken[2]


def test_small_files_that_state_a_long_window_are_mixed_whole(tmp_path):
    for n in range(20):
        text = write(tmp_path / "plain" / "rows.jsonl", numbered(100, 100 * n)).read_bytes()
        settings = zstandard.ZstdCompressionParameters.from_level(1, window_log=27)
        writer = zstandard.ZstdCompressor(compression_params=settings).compressobj()  # it isn't told the size
        (tmp_path / f"{n:02}.jsonl.zst").write_bytes(writer.compress(text) + writer.flush())
    with warnings.catch_warnings(action="error"):
        assert len({i // 100 for i in ids(load(tmp_path / "*.zst").shuffle(seed=0).take(200))}) == 20


@pytest.mark.filterwarnings("ignore:reading at one place")
def test_a_pool_is_bounded_where_later_rows_repeat_the_first(tmp_path, monkeypatch):
    monkeypatch.setattr("hf_reshard.work.units.POOL_BYTES", 2**20)
    r = random.Random(0)
    rows = [{"text": r.randbytes(300).hex()} for _ in range(1000)]
    for n in range(4):
        write_zstd(tmp_path / f"{n}.jsonl.zst", rows + r.choices(rows, k=19_000), 20)
    with mock.patch.object(pool, "_Pool", wraps=pool._Pool) as made:
        assert len(list(load(tmp_path / "*.zst").shuffle(seed=0))) == 80_000
    most_rows = max(sum(len(part.offsets) for own in call.args[1] for part in own) for call in made.call_args_list)
    assert most_rows * 600 < 2 * 2**20
