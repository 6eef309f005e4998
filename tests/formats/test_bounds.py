"""Inputs that swell: what is decoded or scanned at a time stays small. Resident memory is shown in benchmarks/."""

import json
import random
from itertools import islice
from unittest import mock

import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

import hf_reshard
from hf_reshard.formats.csv import cells as csv_cells
from hf_reshard.formats.json.lines import JsonLinesReader
from hf_reshard.formats.parquet import groups as parquet_groups
from hf_reshard.formats.parquet import visits as parquet_visits
from hf_reshard.formats.parquet.batches import Batches
from hf_reshard.schema.convert import to_rows
from hf_reshard.sizes import POOL_BYTES
from hf_reshard.source import survey
from tests.helpers import consume, everything, ids, load, metered, numbered, write

PROMPT = "You are a careful helper. " * 1200


def most_in_arrow(rows):
    """The most bytes that Arrow holds while `rows` are read."""
    before = pa.total_allocated_bytes()
    return max(pa.total_allocated_bytes() for _ in rows) - before


def shared_prompt(path, layout, count=6000):
    choices = pa.array([int(i >= count // 2 or layout != "late") for i in range(count)], pa.int32())
    prompts = pa.DictionaryArray.from_arrays(choices, ["short", PROMPT])
    if layout == "polars":
        polars.DataFrame({"id": range(count), "prompt": [PROMPT] * count}).write_parquet(path)
    elif layout == "arrow":
        with pa.ipc.new_file(path, (table := pa.table({"id": range(count), "prompt": prompts})).schema) as writer:
            writer.write_table(table)
    else:
        if layout == "nested":
            prompts = pa.ListArray.from_arrays(range(count + 1), pa.StructArray.from_arrays([prompts], ["content"]))
        pq.write_table(pa.table({"id": range(count), "prompt": prompts}), path, store_schema=False)
    return path


@pytest.mark.parametrize("layout", ["flat", "late", "nested", "polars", "arrow"])
def test_rows_that_share_a_long_value_hold_it_once(tmp_path, layout):
    path = shared_prompt(tmp_path / ("a.feather" if layout == "arrow" else "a.parquet"), layout)
    dataset = load(path, drop_null="id")
    shuffled = dataset.rename_column("id", "n").filter(lambda row: row["n"] % 9).shuffle(buffer_size=6000)
    assert most_in_arrow(dataset) < 40e6 and most_in_arrow(shuffled) < 16e6  # decoded, they take 90 or 180 MB
    rows = list(dataset.skip(5998))
    assert ids(rows) == [5998, 5999] and rows[0]["prompt"] in (PROMPT, [{"content": PROMPT}])
    [table] = dataset.skip(5998).with_format("arrow").iter(2)
    assert table.schema == dataset.features.arrow_schema and to_rows(table) == rows


def test_a_column_that_turns_out_to_swell_is_read_again_as_a_dictionary(tmp_path):
    r = random.Random(0)
    texts = [r.randbytes(2000).hex() for _ in range(100)]
    rows = [{"id": i, "text": r.choice(texts)} for i in range(8000)]
    dataset = load(write(tmp_path / "a.parquet", rows, 5000))
    assert most_in_arrow(dataset.shuffle(buffer_size=8000)) < 12e6  # decoded, they take 32 MB
    assert everything(load(tmp_path / "a.parquet"), 7) == rows


def test_a_run_of_long_rows_that_differ_is_not_taken_for_swelling(tmp_path):
    """Read as a dictionary, the whole column would be held."""
    r = random.Random(0)
    rows = [{"text": r.randbytes(10_000 if i < 100 else 200).hex()} for i in range(5000)]
    file = write(tmp_path / "a.parquet", rows)
    metadata = pq.read_metadata(file)

    def open_reader(dictionaries):
        return pq.ParquetFile(file, read_dictionary=dictionaries or None).reader

    table = pa.concat_tables(Batches(metadata).of_groups(open_reader, [0], None, 2**20, held=True))
    assert table.schema.types == [pa.string()] and table.to_pylist() == rows


def test_the_shuffled_sources_of_a_large_blend_hold_no_copies_of_their_pools(tmp_path):
    rows = [{"id": i, "text": f"{i:03000}"} for i in range(2000)]
    source = load(write(tmp_path / "a.parquet", rows, 20))
    assert most_in_arrow(islice(hf_reshard.blend([source] * 64, seed=0), 2000)) < 1.3 * POOL_BYTES


@pytest.mark.filterwarnings("ignore::hf_reshard.ReshardWarning")
@pytest.mark.parametrize("most_passed", [64, 1])
def test_a_crowd_of_parquet_sources_keeps_its_readers_closed(tmp_path, monkeypatch, most_passed):
    r = random.Random(0)
    rows = [{"id": i, "text": r.randbytes(200).hex()} for i in range(3000)]
    source = load(write(tmp_path / "a.parquet", rows, 2000))
    dataset = hf_reshard.blend([source] * 20)
    open_readers = most_in_arrow(islice(dataset, 500))
    monkeypatch.setattr(parquet_groups, "OPEN_READERS_BYTES", 2**20)
    monkeypatch.setattr(parquet_visits, "_MOST_PASSED", most_passed)
    assert most_in_arrow(islice(dataset, 500)) < open_readers / 4
    head, state = consume(dataset, limit=25_001)
    assert head + consume(dataset, state=state)[0] == [row for row in rows for _ in range(20)]


def test_rows_with_keys_of_their_own_come_in_small_tables(tmp_path):
    dataset = load(write(tmp_path / "a.jsonl", [{"id": i, f"k{i}": i} for i in range(2000)]))
    assert most_in_arrow(dataset.with_format("arrow").iter(50)) < 8e6  # one table of all takes 32 MB
    [row] = dataset.skip(1999)
    assert len(row) == 2001 and {key: value for key, value in row.items() if value} == {"id": 1999, "k1999": 1999}


@pytest.mark.parametrize("files", [1, 12])
def test_the_probe_counts_decompressed_bytes(tmp_path, monkeypatch, files):
    monkeypatch.setattr(survey, "PROBE_BYTES", 2**22)
    lines = (json.dumps({"text": "x" * 1000}) + "\n") * (40_000 // files) + '{"late": 1}\n'
    for number in range(files):
        (tmp_path / f"{number}.jsonl.zst").write_bytes(zstandard.compress(lines.encode()))
    with mock.patch.object(JsonLinesReader, "_texts", autospec=True, side_effect=JsonLinesReader._texts) as seen:
        dataset = load(tmp_path / "*.zst")
    assert sum(len(call.args[1].view) for call in seen.call_args_list) < 4 * 2**22  # of 40 MB
    assert dataset.schema_report().basis == "probe" and list(dataset.features) == ["text"]
    assert list(load(tmp_path / "*.zst", schema="full").features) == ["text", "late"]
    assert list(load(tmp_path / "*.zst").features) == ["text"]  # whatever the index now holds


@pytest.mark.release
def test_a_file_that_compresses_a_thousandfold_can_be_shuffled(tmp_path):
    lines = b"".join(b'{"id":%d,"text":"%s"}\n' % (i, b"x" * 9000) for i in range(2000))
    (tmp_path / "a.jsonl.zst").write_bytes(zstandard.compress(lines))
    assert sorted(ids(load(tmp_path / "a.jsonl.zst").shuffle(seed=0, buffer_size=100))) == list(range(2000))


def test_the_work_on_a_csv_grows_with_its_columns_and_no_faster(tmp_path):
    def calls(columns):
        rows = [{f"c{n}": n * i for n in range(columns)} for i in range(1, 150)]
        path = write(tmp_path / f"{columns}.csv", rows)
        with (
            mock.patch.object(csv_cells, "marks_of", wraps=csv_cells.marks_of) as probed,
            mock.patch.object(csv_cells, "convert", wraps=csv_cells.convert) as read,
        ):
            assert list(load(path)) == rows
        return probed.call_count + read.call_count

    assert calls(1600) < 5.5 * calls(400)


def test_filters_read_only_the_columns_that_they_name(tmp_path):
    r = random.Random(0)
    rows = [{**row, "text": r.randbytes(500).hex(), "context_len": row["id"] % 7} for row in numbered(2000)]
    path = write(tmp_path / "a.parquet", rows)
    for filters in ([("context_len", ">", 3)], pa.compute.field("context_len").cast("string") > "3 text"):
        dataset = load(path, columns=["id"], filters=filters)
        with metered() as meter:
            assert ids(dataset) == [row["id"] for row in rows if row["context_len"] > 3]
        assert meter.bytes < path.stat().st_size / 10


def test_a_run_of_long_rows_deep_in_a_group_does_not_leave_the_reader_open():
    short = pa.table({"text": ["a"] * 1000})
    long = pa.table({"text": [random.Random(0).randbytes(5000).hex()]})
    visits = []

    def decode():
        visits.append(1)
        yield 0, short
        yield from ((1000 + i, long) for i in range(5))

    given = list(parquet_visits.in_visits(decode, 1000, size=1))
    assert given == [(1000 + i, long) for i in range(5)]
    assert len(visits) == 6  # one for each long row, and one that finds the end


def test_a_swollen_table_is_unpacked_in_parts():
    table = pa.table({"text": [str(i).ljust(10_000) for i in range(100)]})
    given = list(parquet_visits.in_visits(lambda: iter([(50, table)]), 53, size=100_000))
    assert max(part.nbytes for _, part in given) < 100_000
    assert all(part.equals(table.slice(first - 50, len(part))) for first, part in given)
    assert pa.concat_tables(part for _, part in given).equals(table.slice(3))
