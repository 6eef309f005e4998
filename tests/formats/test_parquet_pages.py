"""Rows read from the pages that hold them are those that pyarrow reads from the start."""

import datetime
import decimal
import random
from collections import Counter
from contextlib import ExitStack
from unittest import mock

import duckdb
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hf_reshard import DataError
from hf_reshard.cli import main
from hf_reshard.formats.parquet.reader import ParquetReader
from hf_reshard.formats.parquet.thrift import read_struct
from tests.helpers import consume, everything, ids, load, metered, seeds
from tests.servers.gcs import serve_gcs
from tests.servers.http import serve_files
from tests.servers.s3 import serve_s3

SEEDS = seeds(quick=12, at_release=36)
LEAVES = [
    (pa.int64(), lambda r: r.randrange(10**9)),
    (pa.int8(), lambda r: r.randrange(5)),
    (pa.float64(), lambda r: r.random()),
    (pa.bool_(), lambda r: r.random() < 0.5),
    (pa.string(), lambda r: r.choice(["a", "é", "long " * 20])),
    (pa.string(), lambda r: r.randbytes(r.randrange(30)).hex()),
    (pa.binary(), lambda r: r.randbytes(5)),
    (pa.decimal128(9, 2), lambda r: decimal.Decimal(r.randrange(999)) / 100),
    (pa.timestamp("us"), lambda r: datetime.datetime(2020, 1, 1, microsecond=r.randrange(10**6))),
]


def some_column(r, depth=0):
    """A type, and a function that makes its values."""
    shape = r.choice(["leaf", "list", "struct", "map"] if depth < 3 else ["leaf"])
    if shape == "leaf":
        kind, make = r.choice(LEAVES)
    elif shape == "struct":
        fields = {name: some_column(r, depth + 1) for name in "xyz"[: r.randint(1, 3)]}
        kind = pa.struct({name: kind for name, (kind, _) in fields.items()})

        def make(r):
            return {name: value(r) for name, (_, value) in fields.items()}
    else:
        inner, item = some_column(r, depth + 1)
        kind = pa.map_(pa.string(), inner) if shape == "map" else r.choice([pa.list_, pa.large_list])(inner)

        def make(r):
            return [(str(n), item(r)) if shape == "map" else item(r) for n in range(r.randrange(4))]

    nulls = r.choice([0, 0.2])
    return kind, lambda r: None if r.random() < nulls else make(r)


def some_file(r, path, writer):
    columns, rows = {name: some_column(r) for name in "abc"}, 6000 if writer == "duckdb" else 1500
    arrays = {name: pa.array([make(r) for _ in range(rows)], kind) for name, (kind, make) in columns.items()}
    table, codec = pa.table({"id": range(rows), **arrays}), r.choice(["snappy", "zstd", "gzip", "lz4"])
    if writer == "duckdb":
        duckdb.from_arrow(table).write_parquet(str(path), compression=codec, row_group_size=4096)
    elif writer == "polars":
        polars.from_arrow(table).write_parquet(path, compression=codec, data_page_size=r.choice([200, 2000]))
    else:
        pq.write_table(
            table,
            path,
            row_group_size=r.choice([700, rows]),
            compression=r.choice([codec, "none"]),
            data_page_size=r.choice([50, 1000]),
            write_batch_size=r.choice([7, 100]),
            data_page_version=r.choice(["1.0", "2.0"]),
            use_dictionary=r.random() < 0.7,
            dictionary_pagesize_limit=r.choice([300, 10**6]),
            write_page_index=r.random() < 0.6,
        )
    return path


@pytest.fixture
def always_by_pages():
    """However small the row groups. It gives the numbers of those that were then doubted."""
    doubted, by_pages = [], ParquetReader._by_pages

    def watched(reader, *arguments):
        try:
            yield from by_pages(reader, *arguments)
        finally:
            doubted.append(len(reader._doubted))

    with ExitStack() as stack:
        for name in (
            "parquet.reader.SMALLEST_PAGED_GROUP",
            "parquet.reader.FOOTERS_IN_A_PAGED_GROUP",
            "parquet.ranges._WORTH_SKIPPING",
        ):
            stack.enter_context(mock.patch(f"hf_reshard.formats.{name}", 0))
        stack.enter_context(mock.patch.object(ParquetReader, "_by_pages", watched))
        yield doubted


def maps_as_structs(value):
    """pyarrow gives a map's entries as pairs."""
    if isinstance(value, tuple):
        value = dict(zip(("key", "value"), value, strict=True))
    if isinstance(value, dict):
        return {key: maps_as_structs(item) for key, item in value.items()}
    return list(map(maps_as_structs, value)) if isinstance(value, list) else value


@pytest.mark.parametrize("seed", SEEDS)
def test_row_ranges_equal_pyarrows(tmp_path, always_by_pages, seed):
    r, writer = random.Random(seed), ["pyarrow", "pyarrow", "pyarrow", "pyarrow", "polars", "duckdb"][seed % 6]
    path = some_file(r, tmp_path / "a.parquet", writer)
    columns = r.choice([None, ["id", "b"]])
    dataset, whole = load(path, columns=columns), maps_as_structs(pq.read_table(path, columns=columns).to_pylist())
    assert list(dataset) == whole and not always_by_pages
    for _ in range(6):
        start = r.randrange(len(whole))
        rows = r.choice([1, 30, 900])
        assert list(dataset.skip(start).take(rows)) == whole[start : start + rows]
    assert sorted(everything(dataset.shuffle(seed=1), 7), key=lambda row: row["id"]) == whole
    rare = list(dataset.make_splits({"rare": 1, "rest": 99})["rare"])
    assert rare == [whole[number] for number in ids(rare)]
    has_index = pq.read_metadata(path).row_group(0).column(0).has_offset_index
    assert not any(always_by_pages) and (always_by_pages or columns or not has_index)


def nested_rows(count, start=0):
    r = random.Random(start)
    return [{"id": n, "turns": [{"text": r.randbytes(200).hex()}] * (1 + n % 2)} for n in range(start, start + count)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.release
def test_a_damaged_index_gives_the_right_rows_or_an_error(tmp_path, always_by_pages, seed):
    r, rows, path = random.Random(seed), nested_rows(400), tmp_path / "a.parquet"
    pq.write_table(pa.Table.from_pylist(rows), path, write_page_index=True, data_page_size=1, write_batch_size=20)
    data = path.read_bytes()
    footer = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    first = min(column[4] for column in read_struct(data[footer:])[0][4][0][1])
    for number in range(50):
        damaged = bytearray(data)
        for _ in range(r.choice([1, 1, 3])):
            damaged[r.randrange(first, footer)] ^= r.choice([2, 4, 128, r.randrange(1, 256)])
        (path := tmp_path / f"{number}.parquet").write_bytes(damaged)
        try:
            assert everything(load(path), 10) == rows
        except DataError as error:
            assert path.name in str(error)
    assert any(always_by_pages) and not all(always_by_pages)


def test_the_decoder_takes_any_bytes():
    r, outcomes = random.Random(0), Counter()
    endless = [
        b"\x1c" * 10**5,
        b"\x19\xf9" + b"\xff" * 9 + b"\x01",
        b"\x15" + b"\xff" * 10**5,
        b"\x19\xf1\xff\xff\xff\x7f",
    ]
    for data in [*endless, *(r.randbytes(r.randrange(60)) for _ in range(20_000))]:
        try:
            outcomes[read_struct(data)[1] <= len(data)] += 1
        except ValueError:
            outcomes["refused"] += 1
    assert set(outcomes) == {True, "refused"}


FILES, FILE_ROWS = 4, 10_000


def write_large(folder, files=FILES, **options):
    """Of one row group each, with about 4 MB in small pages."""
    for number in range(files):
        table = pa.Table.from_pylist(nested_rows(FILE_ROWS, number * FILE_ROWS))
        pages = {"data_page_size": 8000, "write_batch_size": 16, "dictionary_pagesize_limit": 20_000}
        pq.write_table(table, folder / f"{number}.parquet", **pages, **options)
    return sum(path.stat().st_size for path in folder.glob("*.parquet"))


@pytest.fixture(scope="module")
def indexed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    return folder, write_large(folder, write_page_index=True)


@pytest.fixture(params=["local", "s3", "gcs"])
def stored(request, indexed):
    folder, size = indexed
    if request.param == "local":
        yield load(folder / "*.parquet"), size
        return
    with (serve_s3 if request.param == "s3" else serve_gcs)() as bucket:
        for path in folder.glob("*.parquet"):
            bucket.upload(path.name, path.read_bytes())
        yield load(f"{bucket.root}/*.parquet", storage_options=bucket.storage_options), size


def unevenness(rows):
    """Chi-squared of the rows' places inside their files, in ten bins. A fair draw stays under 28 in 999 of 1,000."""
    counts = Counter(number % FILE_ROWS * 10 // FILE_ROWS for number in ids(rows))
    return sum((counts[n] - len(rows) / 10) ** 2 / (len(rows) / 10) for n in range(10))


@pytest.mark.filterwarnings("error::hf_reshard.ReshardWarning", "ignore:max_bytes=.* reaches only")
@pytest.mark.release
def test_shares_resume_and_samples_read_only_their_pages(stored):
    dataset, size = stored
    with metered() as meter:
        assert ids(everything(dataset, 18)) == list(range(FILES * FILE_ROWS))
    assert meter.bytes <= 1.25 * size and dataset.explain(18).bytes_read == pytest.approx(meter.bytes, rel=0.1)
    own = dataset.take(FILE_ROWS)
    _, state = consume(own, limit=9000)
    with metered() as meter:
        assert ids(consume(own, state=state)[0]) == list(range(9000, FILE_ROWS))
    assert meter.bytes <= 0.15 * size / FILES
    with metered() as meter:
        rows = list(dataset.sample(300, seed=1, max_bytes=size // 10))
    assert meter.bytes <= size / 10 and len(set(ids(rows))) == 300 and unevenness(rows) < 28
    assert "0.parquet, like others, is read by its page index" in str(dataset.explain())


@pytest.mark.filterwarnings("ignore:max_bytes=.* reaches only")
def test_every_row_has_the_same_chance_with_or_without_a_page_index(indexed, tmp_path):
    folder, size = indexed
    dataset = load(folder / "*.parquet")
    rows = [row for seed in range(10) for row in dataset.sample(200, seed=seed, max_bytes=size // 10)]
    assert unevenness(rows) < 28
    rare = dataset.filter(lambda row: row["id"] % 10 == 0).sample(40, max_bytes=size // 10)
    assert len(list(rare)) == 40 and rare.explain().sample.bytes_read <= size // 10
    write_large(tmp_path)
    plain = load(tmp_path / "*.parquet")  # its lists have no pages to be entered at
    assert unevenness([row for seed in range(60) for row in plain.sample(4, seed=seed, max_bytes=size * 3 // 5)]) < 28


def test_without_an_index_headers_are_walked_locally_or_by_the_index_command(tmp_path):
    size = write_large(tmp_path, 1, data_page_version="2.0")

    def tail_cost(dataset):
        with metered() as meter:
            assert ids(dataset.skip(9500)) == list(range(9500, FILE_ROWS))
        return meter.bytes / size

    assert tail_cost(local := load(tmp_path / "0.parquet")) < 0.15 and "by its page headers" in str(local.explain())
    with serve_files(tmp_path) as server:
        url, index = f"{server.url}/0.parquet", str(tmp_path / "index")
        cold = load(url, index_dir=index)
        assert tail_cost(cold) > 0.9 and "because it has no page index" in str(cold.explain())
        before = ids(cold.sample(20, max_bytes=size * 3 // 4))
        assert main(["index", url, "--index-dir", index, "--num-proc", "1"]) == 0
        assert tail_cost(warm := load(url, index_dir=index)) < 0.1
        assert ids(warm.sample(20, max_bytes=size * 3 // 4)) == before


def test_a_changed_byte_in_a_page_with_a_checksum_is_an_error(tmp_path):
    table = pa.table({"text": [f"row {n} of many" for n in range(1000)]})
    pq.write_table(table, path := tmp_path / "a.parquet", compression="none", write_page_checksum=True)
    assert len(list(load(path))) == 1000
    path.write_bytes(path.read_bytes().replace(b"row 500 of", b"row 5X0 of"))
    with pytest.raises(DataError, match="a.parquet.*checksum"):
        list(load(path))
