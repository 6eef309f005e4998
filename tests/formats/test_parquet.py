import datetime
import os

import PIL.Image
import pyarrow as pa
import pyarrow.dataset as pads
import pyarrow.parquet as pq
import pytest
from datasets import ClassLabel, Dataset, Features, Image, Json, Value

import hf_reshard
from hf_reshard import DataError, ReshardWarning
from tests.helpers import everything, ids, load, metered, shares, write


def bulky(count, start=0):
    return [{"id": i, "text": os.urandom(500).hex()} for i in range(start, start + count)]


@pytest.mark.parametrize(("ranks", "most"), [(8, 1.15), (64, 1.3)])
def test_ranks_read_each_row_group_once(tmp_path, ranks, most):
    paths = [write(tmp_path / f"{n:02}.parquet", bulky(1900, 1900 * n), group=100) for n in range(14)]
    load(paths)
    with metered() as meter:
        found = [ids(load(paths).split_by_node(rank, ranks)) for rank in range(ranks)]
    assert sum(found, []) == list(range(14 * 1900)) and all(found)
    assert meter.bytes <= most * sum(path.stat().st_size for path in paths)


def test_too_few_row_groups_are_cut_by_rows_with_a_warning(tmp_path):
    dataset = load(write(tmp_path / "a.parquet", bulky(640)))
    with pytest.warns(ReshardWarning, match="too few row groups"):
        assert {len(share) for share in shares(dataset, 16, 2)} <= {19, 20, 21}
    assert dataset.explain(16, 2).bytes_read > 1.5 * dataset.explain().size


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"columns": ["id"]}, range(2000)),
        ({"filters": [("id", ">=", 1950)]}, range(1950, 2000)),
        ({"filters": pads.field("id") < 3, "columns": ["id"]}, range(3)),
    ],
)
def test_columns_and_filters_skip_bytes(tmp_path, options, expected):
    path = write(tmp_path / "a.parquet", bulky(2000), group=100)
    dataset = load(path, **options)
    with metered() as meter:
        assert ids(dataset) == list(expected)
    assert meter.bytes < 0.1 * path.stat().st_size
    assert ids(load(write(tmp_path / "a.jsonl", bulky(2000)), **options)) == list(expected)


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_hive_folders_become_columns_and_prune_files(tmp_path, suffix):
    for number, folder in enumerate(
        ["year=2023/lang=en", "year=2024/lang=a%2Fb", "year=2024/lang=__HIVE_DEFAULT_PARTITION__"]
    ):
        write(tmp_path / folder / f"part.{suffix}", [{"id": number}])
    dataset = load(tmp_path / f"**/*.{suffix}", partitioning="hive", filters=[("year", "=", 2024)])
    expected = [{"id": 2, "year": 2024, "lang": None}, {"id": 1, "year": 2024, "lang": "a/b"}]
    assert list(dataset) == next(dataset.with_format("arrow").iter(9)).to_pylist() == expected
    assert dataset.explain().files == 2
    assert load(tmp_path / f"**/*.{suffix}").column_names == ["id"]


@pytest.mark.parametrize(
    ("first", "second", "feature"),
    [
        (pa.array([1], pa.int8()), pa.array([200], pa.uint8()), Value("int16")),
        (pa.array([1], pa.int64()), pa.array([2**63], pa.uint64()), Value("uint64")),
        (pa.array([-1], pa.int64()), pa.array([2**63], pa.uint64()), Json()),
        (pa.array([2**53 + 1]), pa.array([0.5]), Json()),
        (pa.array([0.5], pa.float32()), pa.array([0.1]), Value("float64")),
        (pa.array(["a"]).dictionary_encode(), pa.array(["b"], pa.large_string()), Value("string")),
        (pa.array([1], pa.timestamp("ms")), pa.array([1], pa.timestamp("us")), Value("timestamp[us]")),
        (pa.array([datetime.date(2020, 1, 2)]), pa.array(["soon"]), Json()),
    ],
)
@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_types_unify_without_changing_values(tmp_path, first, second, feature, suffix):
    import pyarrow.feather

    save = pq.write_table if suffix == "parquet" else pyarrow.feather.write_feather
    for name, array in (("a", first), ("b", second)):
        save(pa.table({"v": array}), tmp_path / f"{name}.{suffix}")
    dataset = load(tmp_path / "*")
    assert dataset.features == {"v": feature}
    assert [row["v"] for row in dataset] == first.to_pylist() + second.to_pylist()


def test_a_dataset_widens_for_what_no_footer_tells(tmp_path):
    pq.write_table(pa.table({"v": [2**53 + 1]}), tmp_path / "a.parquet", write_statistics=False)
    write(tmp_path / "b.jsonl", [{"v": 0.5}])
    with pytest.warns(ReshardWarning):
        cached = hf_reshard.load_dataset("reshard", data_files=str(tmp_path / "*"), split="train")
    assert cached["v"][:] == [2**53 + 1, 0.5]


def test_stored_features_are_kept_and_decoded(tmp_path):
    features = Features({"image": Image(), "label": ClassLabel(names=["cat", "dog"])})
    pictures = [PIL.Image.new("RGB", (size, 2)) for size in (3, 4)]
    Dataset.from_dict({"image": pictures, "label": [1, 0]}, features).to_parquet(tmp_path / "a.parquet")
    dataset = load(tmp_path / "a.parquet")
    assert dataset.features == features
    assert [row["image"].size for row in everything(dataset.shuffle(), 2)] in ([(3, 2), (4, 2)], [(4, 2), (3, 2)])
    wide = dataset.filter(lambda row: row["image"].width > 3).map(lambda row: {"w": row["image"].width})
    assert [(row["w"], row["image"].width) for row in wide] == [(4, 4)]
    assert next(iter(dataset.with_format("torch")))["image"].shape == (3, 2, 3)
    for raw in (dataset.decode(False), dataset.cast_column("image", Image(decode=False))):
        assert next(iter(raw))["image"]["bytes"].startswith(b"\x89PNG")


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.feather"])
def test_a_truncated_file_is_named(tmp_path, name):
    path = write(tmp_path / name, bulky(50), group=10)
    path.write_bytes(path.read_bytes()[:-3000])
    with pytest.raises(DataError, match=f"{name}.*cut short"):
        list(load(path))
