import base64
import io
import pickle

import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import ClassLabel, Dataset, Features, Image, List, Value

import hf_reshard
from hf_reshard import DataError, ReshardWarning
from tests.helpers import consume, everything, ids, load, write, write_tar

BAD = {13, 57}
GOOD = [n for n in range(80) if n not in BAD]


def png(width=2):
    buffer = io.BytesIO()
    PIL.Image.new("RGB", (width, 1)).save(buffer, "PNG")
    return buffer.getvalue()


def picture(n):
    return png()[:40] if n in BAD else png(n + 1)


def parquet(path, rows, features):
    pq.write_table(pa.Table.from_pylist(rows, Features(features).arrow_schema), path, row_group_size=10)
    return path


def in_parquet(folder, **options):
    rows = [{"id": n, "png": {"bytes": picture(n), "path": None}} for n in range(80)]
    return load(parquet(folder / "a.parquet", rows, {"id": Value("int64"), "png": Image()}), **options)


def in_a_tar(folder, **options):
    members = [member for n in range(80) for member in ((f"k{n}.id", b"%d" % n), (f"k{n}.png", picture(n)))]
    return load(write_tar(folder / "a.tar", members), **options)


def by_path(folder, **options):
    for n in range(80):
        (folder / f"{n}.png").write_bytes(picture(n))
    path = write(folder / "a.jsonl", [{"id": n, "png": str(folder / f"{n}.png")} for n in range(80)])
    return load(path, **options).cast_column("png", Image())


@pytest.mark.parametrize(
    ("make", "place"),
    [(in_parquet, "a.parquet, row 13"), (in_a_tar, "a.tar, key 'k13'"), (by_path, r"a.jsonl, byte \d+")],
)
def test_a_broken_image_is_named_after_the_rows_before_it(tmp_path, make, place):
    found = []
    with pytest.raises(DataError, match=f"{place}: column 'png'.* can't be decoded.*on_bad_rows") as caught:
        found.extend(make(tmp_path))
    assert [row["png"].width for row in found] == list(range(1, 14))
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize("make", [in_parquet, in_a_tar])
def test_a_broken_image_is_named_under_a_shuffle_and_in_a_function(tmp_path, make):
    dataset = make(tmp_path)
    for chain in (dataset.shuffle(seed=1), dataset.map(lambda row: {"width": row["png"].width})):
        with pytest.raises(DataError, match=r"a\.\w+, (row |key 'k)(13|57)"):
            list(chain)


@pytest.mark.parametrize("make", [in_parquet, in_a_tar, by_path])
def test_broken_images_are_skipped_and_counted(tmp_path, make):
    dataset = make(tmp_path, on_bad_rows="skip")
    with pytest.warns(ReshardWarning, match="skipped 2 bad rows"):
        assert ids(dataset) == GOOD
    assert dataset.count() == len(GOOD) and ids(dataset.skip(20).take(3)) == GOOD[20:23]
    shuffled = dataset.shuffle(seed=0)
    first, state = consume(shuffled, limit=30)
    assert sorted(ids(first + consume(shuffled, state=state)[0])) == GOOD
    assert sorted(ids(everything(shuffled, 3))) == GOOD
    batches = shuffled.loader(batch_size=8, num_workers=2, collate_fn=ids)
    assert sorted(n for batch in batches for n in batch) == GOOD


def test_a_filter_on_other_columns_decodes_no_image(tmp_path):
    dataset = in_parquet(tmp_path)
    assert ids(dataset.filter(lambda n: n not in BAD, input_columns="id")) == GOOD
    assert ids(dataset.filter(lambda ns: [n not in BAD for n in ns], input_columns=["id"], batched=True)) == GOOD


def test_undecoded_images_are_plain_values(tmp_path):
    row = pickle.loads(pickle.dumps(next(iter(in_parquet(tmp_path).decode(False)))))
    assert type(row["png"]) is dict and row["png"] == {"bytes": picture(0), "path": None}


def test_an_image_given_by_its_path_alone(tmp_path):
    (tmp_path / "a.png").write_bytes(png(5))
    path = write(tmp_path / "a.jsonl", [{"image": {"path": str(tmp_path / "a.png")}}])
    for dataset in (load(path, features=Features({"image": Image()})), load(path).cast_column("image", Image())):
        assert [row["image"].width for row in dataset] == [5]


def test_a_list_of_images_from_a_function_is_exported(tmp_path):
    def frames(row):
        return {"frames": [PIL.Image.open(io.BytesIO(base64.b64decode(row["data"])))] * row["id"]}

    rows = [{"id": n, "data": base64.b64encode(png(n + 1)).decode()} for n in range(4)]
    written = load(write(tmp_path / "a.jsonl", rows)).map(frames).export(tmp_path / "out")
    assert written.features["frames"] == List(Image())
    assert [[one.width for one in row["frames"]] for row in load(written.files)] == [[], [2], [3, 3], [4, 4, 4]]


def test_a_file_without_metadata_leaves_images_images(tmp_path):
    rows = [{"image": {"bytes": png(3), "path": None}}]
    parquet(tmp_path / "a.parquet", rows, {"image": Image()})
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "b.parquet")
    dataset = load(tmp_path / "*.parquet")
    assert dataset.features["image"] == Image() and [row["image"].width for row in dataset] == [3, 3]


def labelled(path, names):
    label = ClassLabel(names=names)
    rows = [{"name": name, "label": n, "tags": [n, -1]} for n, name in enumerate(names)]
    features = Features({"name": Value("string"), "label": label, "tags": List(label)})
    if path.suffix == ".parquet":
        return parquet(path, rows, features)
    Dataset.from_list(rows, features).save_to_disk(path)
    return next(path.glob("*.arrow"))


@pytest.mark.parametrize("suffix", [".parquet", ""])
def test_a_label_keeps_its_name_whatever_its_number_in_a_file(tmp_path, suffix):
    lists = [["cat", "dog"], ["dog", "cat", "ant"], ["eel", "cat"]]
    paths = [labelled(tmp_path / f"{n}{suffix}", names) for n, names in enumerate(lists)]
    for dataset in (load(paths), load(paths[::-1]), hf_reshard.blend([load(path) for path in paths])):
        names = dataset.features["label"].names
        assert names == ["dog", "cat", "ant", "eel"]
        for rows in (list(dataset), next(dataset.with_format("arrow").iter(9)).to_pylist()):
            assert len(rows) == 7
            assert all(names[row["label"]] == row["name"] and row["tags"] == [row["label"], -1] for row in rows)
    assert [row["name"] for row in load(paths, filters=[("label", "==", 0)])] == ["dog", "dog"]


def test_labels_in_two_orders_beside_bare_numbers_are_refused(tmp_path):
    paths = [labelled(tmp_path / f"{n}.parquet", names) for n, names in enumerate([["a", "b"], ["b", "a"]])]
    with pytest.raises(DataError, match="ClassLabel"):
        list(load([*paths, write(tmp_path / "bare.parquet", [{"label": 0}])]))
