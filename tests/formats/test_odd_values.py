"""Times, text and offsets in columnar files that pyarrow passes on though they are wrong, or can't be held."""

import random
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import Features, Json, Value

import hf_reshard
from hf_reshard import DataError, ReshardWarning
from hf_reshard.source import survey
from tests.helpers import everything, ids, load, write

pytestmark = pytest.mark.filterwarnings("error::hf_reshard.ReshardWarning", "ignore:there are too few row groups")

FAR, NEAR = datetime(9999, 12, 31, 2), datetime(2021, 6, 9, 3, 2, 0, 123456)


def saved(path, group=None, options=None, **columns):
    table = pa.table(columns)
    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=group, **options or {})
    else:
        with pa.ipc.new_stream(str(path), table.schema) as writer:
            writer.write_table(table, group)
    return path


def int96(path, times, unit="us"):
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    return saved(path, 2, options, t=pa.array(times, pa.timestamp(unit)))


def test_int96_keeps_its_nanoseconds_unless_it_needs_the_years(tmp_path):
    assert next(iter(load(int96(tmp_path / "a.parquet", [1_000_000_001], "ns"))))["t"].nanosecond == 1
    int96(tmp_path / "b.parquet", [NEAR, None, FAR])
    int96(tmp_path / "c.parquet", [NEAR])
    dataset = load(tmp_path / "[bc].parquet")
    assert dataset.features["t"] == Value("timestamp[us]") and [row["t"] for row in dataset] == [NEAR, None, FAR, NEAR]


def test_a_far_int96_that_the_probe_missed_still_comes_as_written(tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "PROBE_BYTES", 100)
    with pytest.warns(ReshardWarning, match="probe did not see"):
        assert [row["t"] for row in load(int96(tmp_path / "a.parquet", [NEAR, NEAR, FAR]))] == [NEAR, NEAR, FAR]


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
@pytest.mark.parametrize(
    ("kinds", "times", "unified"),
    [
        ([("ms",), ("ns",)], [FAR, NEAR], "timestamp[us]"),
        ([("ms",), ("ns",)], [NEAR.replace(microsecond=0), NEAR], "timestamp[ns]"),
        (
            [("us", "Asia/Tokyo"), ("ms", "+00:00")],
            [NEAR.replace(tzinfo=UTC), datetime(2000, 1, 1, tzinfo=UTC)],
            "timestamp[us, tz=UTC]",
        ),
    ],
)
def test_times_unify_to_a_type_that_holds_them_all(tmp_path, suffix, kinds, times, unified):
    for number, (kind, time) in enumerate(zip(kinds, times, strict=True)):
        saved(tmp_path / f"{number}.{suffix}", t=pa.array([[time]], pa.list_(pa.timestamp(*kind))))
    dataset = load(tmp_path)
    assert dataset.features["t"].feature == Value(unified) and [row["t"][0] for row in dataset] == times


@pytest.mark.parametrize("text", ["2020-01-02T03:04:05Z", "2020-01-02T05:04:05.000+02:00", "2020-01-02 03:04:05"])
@pytest.mark.parametrize("zone", [None, UTC])
def test_iso_text_casts_to_a_timestamp(tmp_path, text, zone):
    path, kind = write(tmp_path / "a.jsonl", [{"t": text}]), Value(f"timestamp[s{', tz=UTC' * bool(zone)}]")
    expected = [{"t": datetime(2020, 1, 2, 3, 4, 5, tzinfo=zone)}]
    assert list(load(path, features=Features(t=kind))) == list(load(path).cast_column("t", kind)) == expected


@pytest.mark.parametrize(
    ("value", "kind"), [("007", "int64"), (2, "bool"), (2.5, "int64"), ("2020-01-02T03:04:05.5Z", "timestamp[s]")]
)
def test_no_cast_loses_anything(tmp_path, value, kind):
    path = write(tmp_path / "a.jsonl", [{"v": value}])
    with pytest.raises(DataError, match="doesn't fit"):
        list(
            hf_reshard.load_dataset("json", data_files=str(path), features=Features(v=Value(kind)), streaming=True)[
                "train"
            ]
        )


def with_one(good, bad, kind):
    return pa.array([good] * 700 + [bad] + [good] * 299).view(kind)


UNHOLDABLE = {
    "time": with_one(0, 2**63 - 1, pa.timestamp("us")),
    "date": pa.array([0] * 700 + [2**31 - 1] + [0] * 299, pa.int32()).view(pa.date32()),
    "text": with_one(b"ok", b"\xff", pa.string()),
    "text in a list": with_one([b"ok"], [b"\xff"], pa.list_(pa.string())),
}


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
@pytest.mark.parametrize("name", UNHOLDABLE)
def test_a_value_that_python_cannot_hold_is_a_named_bad_row(tmp_path, suffix, name):
    path = saved(tmp_path / f"a.{suffix}", 300, id=range(1000), v=UNHOLDABLE[name])
    dataset, said = load(path), f"a.{suffix}, row 700: column 'v' has"
    for rows in (dataset, dataset.shuffle().rename_column("id", "n"), dataset.map(dict), load(path, drop_null="id")):
        with pytest.raises(DataError, match=f"{said}.*on_bad_rows"):
            list(rows)
    with pytest.raises(DataError, match=said):
        hf_reshard.load_dataset("reshard", data_files=str(path))
    with pytest.warns(ReshardWarning, match=f"skipped 1 bad row, such as {said}"):
        assert ids(everything(load(path, on_bad_rows="skip"), 3)) == [n for n in range(1000) if n != 700]


@pytest.mark.parametrize("store_schema", [True, False])
def test_parquets_json_type_draws_no_warning(tmp_path, store_schema):
    values = pa.array(['{"a": [1, 2.5]}', None, '"x"']).cast(pa.json_())
    dataset = load(saved(tmp_path / "a.parquet", None, {"store_schema": store_schema}, v=values))
    assert dataset.features["v"] == Json() and [row["v"] for row in dataset] == [{"a": [1, 2.5]}, None, "x"]


def damaged(tmp_path, kind):
    """A dataset's path, and the file of it to damage."""
    if kind == "arrow":
        path = saved(tmp_path / "a.arrow", text=["abc"] * 40, tags=[["x", "y"]] * 40)
        return path, path
    hf_reshard.mock_dataset(20, seq_len=3, vocab_size=99).export(tmp_path, format=kind)
    return tmp_path, next(tmp_path.glob("*.idx" if kind == "megatron" else "index.json"))


@pytest.mark.parametrize("kind", ["arrow", "megatron", "mds"])
def test_damage_gives_rows_or_a_data_error(tmp_path, kind):
    path, victim = damaged(tmp_path, kind)
    whole, r, errors = victim.read_bytes(), random.Random(0), 0
    for number in range(120):
        at = r.randrange(len(whole) // 3 if kind == "arrow" else 1, len(whole))
        victim.write_bytes(whole[:at] if number % 4 == 0 else whole[:at] + b"\xf7" + whole[at + 1 :])
        try:
            assert all("shards" not in row for row in load(path, index_dir=str(tmp_path / ".index" / str(number))))
        except DataError:
            errors += 1
    assert errors > 30
