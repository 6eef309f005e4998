import json
from decimal import Decimal

import numpy as np
import pytest

from hf_reshard.errors import DataError
from tests.export.chains import mosaic, mosaic_rows
from tests.helpers import everything, load, metered, numbered, write


def written(folder, rows, columns=None, **options):
    """By mosaicml-streaming itself."""
    with mosaic().MDSWriter(out=str(folder), columns=columns or {"id": "int", "text": "str"}, **options) as writer:
        for row in rows:
            writer.write(row)
    return folder


@pytest.mark.filterwarnings("ignore:there are too few row groups")
@pytest.mark.parametrize("compression", [None, "zstd", "gz", "bz2"])
def test_every_way_to_name_it_gives_each_row_once(tmp_path, compression):
    folder = written(tmp_path / "mds", numbered(500), compression=compression, size_limit=4000)
    for _ in ("as published", "with unpacked copies, as in a cache"):
        for name in (folder, folder / "index.json", f"{folder}/*", f"{folder}/shard*"):
            assert list(load(name)) == list(load(name, format="mds")) == numbered(500)
        assert everything(load(folder), 3, 4) == numbered(500)
        mosaic_rows(folder)


def test_filter_take_and_count(tmp_path):
    dataset = load(written(tmp_path / "mds", numbered(500), compression="zstd", size_limit=4000))
    assert list(dataset.filter(lambda row: row["id"] % 2).take(100)) == numbered(200)[1::2]
    assert dataset.count() == 500 and list(dataset.skip(490)) == numbered(10, 490)


def test_a_share_reads_only_its_own_bytes(tmp_path):
    folder = written(tmp_path / "mds", numbered(20_000))
    share = load(folder).split_by_node(3, 10)
    with metered() as meter:
        assert len(list(share)) == 2000
    assert meter.bytes < (folder / "shard.00000.mds").stat().st_size / 8


def test_encodings(tmp_path):
    image = pytest.importorskip("PIL.Image", reason="needs pillow").new("RGB", (3, 2), (1, 2, 3))
    grid = np.arange(6, dtype=np.int16).reshape(2, 3)
    cases = {
        "bytes": (b"\0\xff", b"\0\xff"),
        "uint8": (200, 200),
        "float32": (0.5, 0.5),
        "json": ({"a": [2**70, "42"]}, {"a": [2**70, "42"]}),
        "str_int": (2**70, 2**70),
        "str_float": (0.1, 0.1),
        "str_decimal": (Decimal("1.10"), "1.10"),
        "ndarray": (grid, grid.tolist()),
        "ndarray:int16": (grid[0], [0, 1, 2]),
        "ndarray:int16:2,3": (grid, grid.tolist()),
    }
    images = {"pil": image, "png": image, "list[png]": [image], "list[pil]": [image]}
    sample = {name: given for name, (given, _) in cases.items()} | images
    [row] = load(written(tmp_path / "mds", [sample], {name: name for name in sample}))
    assert {name: row[name] for name in cases} == {name: value for name, (_, value) in cases.items()}
    assert {i.tobytes() for i in (row["pil"], row["png"], *row["list[png]"], *row["list[pil]"])} == {image.tobytes()}


def test_pickles_are_refused(tmp_path):
    with pytest.raises(DataError, match="'pkl', which would run code"):
        list(load(written(tmp_path / "mds", [{"x": {1}}], {"x": "pkl"})))


def test_damage_is_named(tmp_path):
    folder = written(tmp_path / "mds", numbered(50))
    shard = folder / "shard.00000.mds"
    whole = shard.read_bytes()
    for data, message in [(whole[:-5], "truncated"), (whole[:-1] + b"\xff", "row 49"), (b"not MDS at all", "MDS")]:
        shard.write_bytes(data)
        with pytest.raises(DataError, match=f"shard.00000.mds.*{message}"):
            list(load(folder))
    shard.unlink()
    with pytest.raises(FileNotFoundError, match="lists shard.00000.mds"):
        load(folder)


def test_an_index_cant_lead_out_of_its_folder(tmp_path):
    (tmp_path / "index.json").write_text(json.dumps({"shards": [{"format": "mds", "raw_data": {"basename": "../x"}}]}))
    with pytest.raises(DataError, match="isn't in its folder"):
        load(tmp_path / "index.json")


def test_other_files_of_that_name_are_data(tmp_path):
    assert list(load(write(tmp_path / "index.json", numbered(3)))) == numbered(3)
