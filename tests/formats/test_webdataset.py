import gzip
import io
import json
import random
import tarfile

import datasets
import numpy as np
import PIL.Image
import pytest
import webdataset

import hf_reshard
from hf_reshard import DataError, ReshardWarning, blend
from hf_reshard.storage.globs import without_braces
from tests.helpers import consume, everything, load, metered, stopped, write, write_tar
from tests.servers.http import serve_files


def keys(rows):
    return [row["__key__"] for row in rows]


def jpeg(number):
    PIL.Image.new("RGB", (8 + number, 8), (number, 0, 0)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def pictures(count, start=0):
    for n in range(start, start + count):
        np.save(array := io.BytesIO(), np.full((2, 2), n, np.float32))
        yield from {
            f"a.b/{n}.jpg": jpeg(n),
            f"a.b/{n}.json": json.dumps({"n": n, "tags": ["x"] * (1 + n % 3), "size": {"w": 8.5}}).encode(),
            f"a.b/._{n}.jpg": b"what macOS adds",
            f"a.b/{n}.txt": f"café {n}".encode(),
            f"a.b/{n}.cls": b"%d" % n,
            f"a.b/{n}.left.txt.gz": gzip.compress(b"packed"),
            f"a.b/{n}.npy": array.getvalue(),
            f"a.b/{n}.bin": b"\0\1",
            f"a.b/no_ending{n}": b"",
        }.items()


def comparable(rows):
    return [
        {name: value.tobytes() if isinstance(value, PIL.Image.Image) else value for name, value in row.items()}
        for row in rows
    ]


@pytest.mark.parametrize("streaming", [True, False])
@pytest.mark.parametrize("suffix", ["tar", "tar.gz"])
def test_the_rows_and_features_are_stocks(tmp_path, suffix, streaming):
    for number in range(2):
        members = (one for one in pictures(6, 6 * number) if not one[0].endswith(".gz"))  # older stock can't read it
        write_tar(tmp_path / f"train-{number:03}.{suffix}", members)
    options = {"split": "train", "streaming": streaming}
    stock = datasets.load_dataset("webdataset", data_files=f"{tmp_path}/*.{suffix}", **options)
    named = hf_reshard.load_dataset("webdataset", data_files=f"{tmp_path}/train-{{000..001}}.{suffix}", **options)
    for ours in (named, hf_reshard.load_dataset(str(tmp_path), **options)):
        assert isinstance(ours, hf_reshard.ShardedDataset) == streaming
        assert ours.features == stock.features and ours.column_names == stock.column_names
        expected = [{**row, "npy": np.asarray(row["npy"]).tolist()} for row in comparable(stock)]
        assert comparable(ours) == expected


def test_missing_and_extra_members_unify(tmp_path):
    write_tar(tmp_path / "a.tgz", [*pictures(1), ("1.txt", b"x"), ("1.json", b'{"late": 1}'), ("1.pth", b"a pickle")])
    first, second = load(tmp_path / "a.tgz")
    assert (first["left.txt.gz"], first["pth"], first["json"]["late"]) == ("packed", None, None)
    assert (second["jpg"], second["pth"], second["json"]["late"]) == (None, b"a pickle", 1)


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT, tarfile.USTAR_FORMAT])
@pytest.mark.parametrize("suffix", ["tar", "tar.gz", "unnamed"])
@pytest.mark.release
def test_no_cut_is_fooled_by_a_tar_in_a_tar_or_by_long_names(tmp_path, format, suffix):
    r, inner = random.Random(0), write_tar(tmp_path / "inner", ((f"fake{n}.txt", b"x") for n in range(60))).read_bytes()
    names = [f"{'long/' * (n % 2 * 25)}é{n}" for n in range(40)]
    held = [inner, inner[: 60 * 1024], r.randbytes(30_000)]  # whole, and without the mark of its end
    path = write_tar(
        tmp_path / f"a.{suffix}", ((f"{k}.{e}", r.choice(held)) for k in names for e in ("a", "b")), format
    )
    for ranks in (1, 7, 90):
        dataset = load(path, index_dir=tmp_path / str(ranks))
        assert [keys(dataset.split_by_node(rank, ranks)) for rank in reversed(range(ranks))][::-1] == [
            keys(dataset.split_by_node(rank, ranks)) for rank in range(ranks)
        ]
        assert keys(everything(dataset, ranks)) == names
    before, states = stopped(dataset.shuffle(seed=1), 3, 1, 5)
    assert sorted(keys(before + everything(dataset.shuffle(seed=1).resume_from(states), 4))) == sorted(names)
    assert dataset.count() == 40 and keys(dataset.skip(33)) == names[33:]


@pytest.mark.filterwarnings("ignore:max_bytes=.* reaches only")
def test_a_sample_holds_no_row_of_a_tar_in_the_tar(tmp_path):
    inner = write_tar(tmp_path / "inner", ((f"fake{n}.txt", b"x") for n in range(5000))).read_bytes()
    members = [(f"{n}.txt", b"x") for n in range(5000)]
    path = write_tar(tmp_path / "a.tar", [*members[:2500], ("5000.bin", inner), *members[2500:]])
    with serve_files(tmp_path) as server:
        for url in (path, f"{server.url}/a.tar"):
            found = keys(load(url).sample(200, max_bytes="2MB"))
            assert len(set(found)) == 200 and all(key.isdigit() for key in found)


@pytest.mark.parametrize("order", ["by ending", "random"])
def test_members_that_lie_apart_are_refused(tmp_path, order):
    members = [(f"{n}.{ending}", b"1") for ending in ("txt", "cls") for n in range(6000)]
    if order == "random":
        random.Random(0).shuffle(members)
    for policy in ("error", "skip"):
        with pytest.raises(DataError, match="a.tar.*aren't adjacent.*--sort=name"):
            everything(load(write_tar(tmp_path / "a.tar", members), on_bad_rows=policy), 7)


@pytest.mark.parametrize("plain", [0, 50])
def test_dots_in_keys_are_refused_until_the_option_says_what_they_mean(tmp_path, plain):
    names = [*map(str, range(plain)), *(f"photo{n}_48.{n}" for n in range(1 if plain else 200))]
    path = write_tar(tmp_path / "a.tar", ((f"{name}.{end}", b"1") for name in names for end in ("txt", "cls")))
    with pytest.raises(DataError, match="'photo0_48.0.txt' gives the key 'photo0_48'.*dots_in_keys=True"):
        load(path)
    rows = everything(load(path, dots_in_keys=True, columns=["__key__", "txt", "cls"]), 3)
    assert rows == [{"__key__": name, "txt": "1", "cls": 1} for name in names]
    assert "0.txt" in load(path, dots_in_keys=False).features


@pytest.mark.parametrize("kind", [tarfile.LNKTYPE, tarfile.SYMTYPE])
def test_a_link_is_a_bad_row(tmp_path, kind):
    with tarfile.open(write_tar(tmp_path / "a.tar", [("0.txt", b"x")]), "a") as archive:
        link = tarfile.TarInfo("1.txt")
        link.type, link.linkname = kind, "0.txt"
        archive.addfile(link)
    with pytest.raises(DataError, match="'1.txt' is a link"):
        list(load(tmp_path / "a.tar"))
    with pytest.warns(ReshardWarning, match="skipped 1 bad row"):
        assert keys(load(tmp_path / "a.tar", on_bad_rows="skip")) == ["0"]


@pytest.mark.parametrize("suffix", ["tar", "tar.gz"])
def test_skipping_goes_on_after_a_truncated_tar(tmp_path, suffix):
    r = random.Random(0)
    for name in "ab":
        members = ((f"{name}{n}.{end}", r.randbytes(3000)) for n in range(100) for end in ("x", "y"))
        write_tar(tmp_path / f"{name}.{suffix}", members)
    first = tmp_path / f"a.{suffix}"
    first.write_bytes(first.read_bytes()[: first.stat().st_size // 2])
    for ranks in (1, 5):
        with pytest.warns(ReshardWarning, match="skipped 1 bad row.*truncated") as caught:
            rows = everything(load(tmp_path / f"*.{suffix}", on_bad_rows="skip"), ranks)
        assert keys(rows) == [*(f"a{n}" for n in range(len(rows) - 100)), *(f"b{n}" for n in range(100))]
        assert len(rows) > 145 and len(caught) == 1 and all(len(row["y"]) == 3000 for row in rows)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    r, path = random.Random(0), tmp_path_factory.mktemp("tar") / "large.tar"
    sizes = {"jpg": (70_000, 90_000), "txt": (1, 1)}
    return write_tar(path, ((f"{n}.{e}", b"x" * r.randint(*size)) for n in range(900) for e, size in sizes.items()))


@pytest.mark.filterwarnings("ignore:max_bytes=.* reaches only", "ignore:to start in the middle")
@pytest.mark.parametrize("remote", [False, True])
def test_shares_resume_samples_and_columns_read_little(large, tmp_path, remote):
    def read(work, index, **options):
        dataset = load(url, index_dir=tmp_path / index, **options)
        dataset = dataset if options else dataset.cast_column("jpg", datasets.Image(decode=False))
        with metered() as meter:
            found = work(dataset)
        return found, meter.bytes / large.stat().st_size

    with serve_files(large.parent) as server:
        url, every = f"{server.url}/large.tar" if remote else large, list(map(str, range(900)))
        found, cost = read(lambda dataset: keys(everything(dataset, 8)), "a")
        assert found == every and cost <= 1.1
        (_, state), _ = read(lambda dataset: consume(dataset, limit=810), "b")
        found, cost = read(lambda dataset: keys(consume(dataset, state=state)[0]), "c")
        assert found == every[810:] and cost <= 0.15
        drawn = [read(lambda d: keys(d.sample(20, max_bytes=large.stat().st_size // 10)), index) for index in "ad"]
        assert drawn[0][0] == drawn[1][0] and len(set(drawn[0][0])) == 20 and drawn[1][1] <= 0.1
        found, cost = read(list, "e", columns=["txt"])
        assert found == [{"txt": "x"}] * 900 and cost < 0.1


def test_the_schema_of_a_remote_tar_does_not_cost_a_request_a_sample(large, tmp_path):
    with serve_files(large.parent) as server:
        features = load(f"{server.url}/large.tar", index_dir=tmp_path).features
        assert list(features) == ["jpg", "txt", "__key__", "__url__"] and len(server.log) < 400


def test_walking_a_remote_tar_takes_one_small_request_a_sample(tmp_path):
    sizes = {"jpg": 80_000, "json": 600, "txt": 600, "cls": 1}
    members = ((f"{n}.{ending}", b"1" * size) for n in range(300) for ending, size in sizes.items())
    write_tar(tmp_path / "a.tar", members)
    features = datasets.Features(cls=datasets.Value("int64"))
    with serve_files(tmp_path) as server:
        assert list(load(f"{server.url}/a.tar", features=features)) == [{"cls": 1}] * 300
        assert len(server.log) < 320 and server.bytes_sent < 300 * 7000


def test_a_walk_that_has_read_through_one_image_does_not_fetch_the_next(tmp_path):
    sizes = [{"jpg": 200_000 if n % 2 else 60_000, "cls": 1} for n in range(100)]
    members = ((f"{n}.{ending}", b"1" * size) for n, own in enumerate(sizes) for ending, size in own.items())
    write_tar(tmp_path / "a.tar", members)
    features = datasets.Features(cls=datasets.Value("int64"))
    with serve_files(tmp_path) as server:
        assert list(load(f"{server.url}/a.tar", features=features)) == [{"cls": 1}] * 100
        assert server.bytes_sent < 50 * 30_000


def test_many_tars_are_shared_and_shuffled_whole(tmp_path):
    for number in range(64):
        write_tar(tmp_path / f"{number}.tar", ((f"{number}-{n}.txt", b"x" * 2000) for n in range(40)))
    dataset = load(tmp_path / "*.tar")
    for chain in (dataset, dataset.shuffle(seed=1)):
        files = [{row["__url__"] for row in chain.split_by_node(rank, 5)} for rank in range(5)]
        assert sum(map(len, files)) == 64


def test_members_are_decoded_only_as_they_are_given(tmp_path):
    path = write_tar(tmp_path / "a.tar", ((f"{n}.json", b"{" if n == 50 else b"{}") for n in range(100)))
    mix = blend([load(path).shuffle(seed=0)], source_column="source")
    assert len(list(mix.take(2))) == 2
    with pytest.raises(DataError, match=r"a.tar, byte 51200 \(sample '50'\): its 'json' can't be decoded"):
        list(mix)
    with pytest.warns(ReshardWarning, match="skipped 1 bad row"):
        assert len(list(load(path, on_bad_rows="skip"))) == 99


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ([("1.bin", bytes(2000))], "its 'bin' has 2 kB, which is over max_row_bytes"),
        ([("1.txt.gz", gzip.compress(bytes(10**5)))], "over max_row_bytes"),
        ([("1.txt", b"a"), ("1.txt", b"b")], "two members that end in 'txt'"),
    ],
)
def test_bad_samples(tmp_path, members, cause):
    with pytest.raises(DataError, match=f"a.tar, byte 0.*{cause}"):
        list(load(write_tar(tmp_path / "a.tar", members), max_row_bytes=1000))


@pytest.mark.parametrize("length", [100, 1024, 1500, 4096])
def test_a_truncated_tar_is_an_error_that_names_it(tmp_path, length):
    path = write_tar(tmp_path / "a.tar", ((f"{n}.txt", b"x") for n in range(4)))
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(DataError, match="a.tar, byte .*truncated"):
        list(load(path))


def test_joined_tars_lose_nothing(tmp_path):
    parts = [write_tar(tmp_path / name, [(f"{name}.txt", b"x")]).read_bytes() for name in "ab"]
    (tmp_path / "both.tar").write_bytes(b"".join(parts))
    assert keys(everything(load(tmp_path / "both.tar"), 3)) == ["a", "b"]


def test_braces(tmp_path):
    assert without_braces("{a,b}-{08..10}") == [f"{word}-{n}" for word in "ab" for n in ("08", "09", "10")]
    assert without_braces("{0..10}")[::10] == ["0", "10"] and without_braces("{a}") == ["{a}"]
    assert list(load(write(tmp_path / "{a,b}.jsonl", [{"n": 1}]))) == [{"n": 1}]


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_an_export_is_read_by_us_by_stock_and_by_webdataset(tmp_path, compression):
    members = (one for one in pictures(30) if not one[0].endswith(".gz"))
    source = load(write_tar(tmp_path / "a.tar", members))
    source.export(tmp_path / "out", format="webdataset", shard_size="100kB", compression=compression)
    paths = sorted(map(str, (tmp_path / "out").glob("part-*")))
    expected = comparable(source.remove_columns("__url__"))
    assert comparable(load(tmp_path / "out").remove_columns("__url__")) == expected and (compression or len(paths) > 1)
    stock = datasets.load_dataset("webdataset", data_files=paths, split="train", streaming=True)
    assert stock.features == source.features and [row["json"] for row in stock] == [row["json"] for row in source]
    theirs = list(webdataset.WebDataset(paths, shardshuffle=False).decode("pil"))
    assert [(row["jpg"].tobytes(), row["cls"]) for row in theirs] == [(row["jpg"], row["cls"]) for row in expected]


def test_other_columns_get_endings_that_say_what_they_hold(tmp_path):
    rows = [{"text": "a", "title": "b", "n": n, "maybe": n or None, "meta": {"x": [n]}} for n in range(2)]
    load(write(tmp_path / "a.jsonl", rows)).export(tmp_path / "out", format="webdataset")
    stock = datasets.load_dataset("webdataset", data_files=f"{tmp_path}/out/*.tar", split="train", streaming=True)
    names = ["text", "title.txt", "n.cls", "maybe.json", "meta.json"]
    for dataset in (stock, load(tmp_path / "out")):
        assert [[row[name] for name in names] for row in dataset] == [list(row.values()) for row in rows]
    with pytest.raises(DataError, match="__key__ is 'a.b'"):
        load(write(tmp_path / "b.jsonl", [{"__key__": "a.b", "n": 1}])).export(tmp_path / "bad", format="webdataset")
