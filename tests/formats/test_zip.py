import random
import zipfile

import datasets
import PIL.Image
import pytest

import hf_reshard
from hf_reshard import DataError, ReshardWarning
from tests.helpers import everything, ids, load, metered, numbered, stopped, write, write_tar
from tests.servers.http import serve_files
from tests.servers.hub import serve_hub

METHODS = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]


def zipped(path, members, method=zipfile.ZIP_DEFLATED):
    """`members` maps names to rows or to bytes."""
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in members.items():
            scratch = path.parent.parent / f"scratch-{path.parent.name}" / name
            archive.writestr(name, content if isinstance(content, bytes) else write(scratch, content, 500).read_bytes())
    return path


def noisy(count, start=0):
    r = random.Random(start)
    return [{"id": n, "text": r.randbytes(100).hex()} for n in range(start, start + count)]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("remote", [False, True])
def test_members_are_files_like_any_others(tmp_path, method, remote):
    names = ["a.jsonl", "b.csv", "c.json", "d.parquet", "e.jsonl.gz", "f.arrow", "sub dir/a.jsonl"]
    members = {name: noisy(3000, 3000 * n) for n, name in reversed(list(enumerate(names)))}
    members |= {"__MACOSX/._a.jsonl": b"\0", "README.md": b"#", "LICENSE": b"x", "notes.txt": b"x", "empty.jsonl": b""}
    path = zipped(tmp_path / "a.zip", members, method)
    with serve_files(tmp_path) as server:
        dataset = load(f"{server.url}/a.zip?sig=secret" if remote else path)
        assert everything(dataset, 5) == [row for n in range(7) for row in noisy(3000, 3000 * n)]
        before, states = stopped(dataset.shuffle(seed=1), 2, 1, 500)
        assert sorted(ids(before + everything(dataset.shuffle(seed=1).resume_from(states), 3))) == list(range(21_000))
        assert dataset.count() == 21_000 and len(list(dataset.sample(5))) == 5 and "secret" not in str(states)


@pytest.mark.parametrize("method", [*METHODS, zipfile.ZIP_BZIP2])
def test_ranks_read_their_own_members(tmp_path, method):
    path = zipped(tmp_path / "a.zip", {f"{n:02}.jsonl": noisy(1500, 1500 * n) for n in range(8)}, method)
    dataset = load(path, id_column="place")
    with metered() as meter:
        rows = everything(dataset, 4)
    assert ids(rows) == list(range(12_000)) and rows[1500]["place"] == "01.jsonl:0"
    assert meter.bytes < 1.3 * path.stat().st_size


@pytest.mark.filterwarnings("error::hf_reshard.ReshardWarning")
def test_folders_repositories_and_builders_choose_as_stock_does(tmp_path):
    members = {"z.csv": numbered(2), "x/a.csv": numbered(2, 2), "b.csv": numbered(2, 4)}
    path, options = zipped(tmp_path / "repo" / "train.zip", members), {"split": "train", "streaming": True}
    expected = list(datasets.load_dataset("csv", data_files=str(path), **options))
    with serve_hub() as hub:
        hub.add("me/zipped", {"train.zip": path.read_bytes()})
        for name, files in (("csv", str(path)), (str(path.parent), None), ("me/zipped", None)):
            ours = hf_reshard.load_dataset(name, data_files=files, **options)
            assert isinstance(ours, hf_reshard.ShardedDataset) and list(ours) == expected
    assert hf_reshard.load_dataset("reshard", data_dir=str(path.parent), **options).count() == 6
    write(path.parent / "train.jsonl", numbered(1))
    assert hf_reshard.load_dataset("reshard", data_dir=str(path.parent), **options).count() == 1


def test_an_image_folder_in_a_zip_goes_to_stock(tmp_path):
    PIL.Image.new("RGB", (2, 2)).save(tmp_path / "a.png")
    picture = (tmp_path / "a.png").read_bytes()
    members = {"a.png": picture, "b.png": picture, "metadata.csv": b"file_name,n\na.png,1\nb.png,2\n"}
    path = zipped(tmp_path / "repo" / "train.zip", members)
    with pytest.warns(ReshardWarning, match="stock loader"):
        assert sorted(hf_reshard.load_dataset(str(path.parent), split="train")["n"]) == [1, 2]
    with pytest.raises(ValueError, match="train.zip: this zip holds media"):
        load(path)


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
@pytest.mark.parametrize("damage", ["cut short", "encrypted", "a.zip.*(damaged|corrupt)"])
def test_a_damaged_or_encrypted_zip_is_an_error_that_names_it(tmp_path, name, damage):
    path = zipped(tmp_path / "a.zip", {name: noisy(2000)})
    data = bytearray(path.read_bytes())
    if damage == "encrypted":
        data[data.rindex(b"PK\x01\x02") + 8] |= 1
    else:
        data[len(data) // 2] ^= 1
    path.write_bytes(data[:-100] if damage == "cut short" else data)
    with pytest.raises(DataError, match=damage) as caught:
        list(load(path))
    assert "a.zip" in str(caught.value)


def test_max_row_bytes_holds_and_the_archive_is_never_overwritten(tmp_path):
    path = zipped(tmp_path / "a.zip", {"a.jsonl": [{"text": "x" * 10**6}]})
    with pytest.raises(DataError, match="max_row_bytes"):
        list(load(path, max_row_bytes=1000))
    with pytest.raises(FileExistsError, match="a.zip"):
        load(path).to_json(path)


def test_members_that_fsspec_takes_out_are_not_read_as_archives(tmp_path):
    zipped(tmp_path / "a.zip", {"a.jsonl": numbered(3)})
    write_tar(tmp_path / "a.tar", [("a.jsonl", b'{"id": 0}\n')])
    assert ids(load(f"zip://a.jsonl::{tmp_path}/a.zip")) == [0, 1, 2]
    assert ids(load(f"tar://a.jsonl::{tmp_path}/a.tar")) == [0]


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.parquet"])
@pytest.mark.parametrize("count", [10, 20_000])
def test_a_changed_byte_in_a_stored_member_is_an_error(tmp_path, name, count):
    rows = noisy(count)
    path = zipped(tmp_path / "data" / "a.zip", {name: rows}, zipfile.ZIP_STORED)
    with serve_files(path.parent) as server, metered() as meter:
        assert list(load(f"{server.url}/a.zip", features=load(path).features)) == rows
    assert count < 100 or meter.bytes < 2.5 * path.stat().st_size  # with the local probe
    data = bytearray(path.read_bytes())
    at = data.index(rows[count // 2]["text"][50:70].encode())
    data[at] = ord("z")
    path.write_bytes(data)
    with pytest.raises(DataError, match="a.zip.*checksum"):
        list(load(path))
