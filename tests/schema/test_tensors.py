"""Arrays of numbers give the same rows and tensors from any format as their lists do."""

import io

import datasets
import numpy as np
import pyarrow as pa
import pytest
import torch
from datasets import Features

from hf_reshard.rows import ArrowRows, Types
from hf_reshard.rows.formatter import RowFormatter
from hf_reshard.schema.tensors import lists_of, tensors_of
from tests.formats.test_mds import written
from tests.helpers import load, write, write_tar

SHAPES = {"flat": [(40,), (3,), (0,)], "images": [(6, 7, 3), (2, 7, 3)], "uneven": [(9, 5), (2, 3), (4, 0), (0, 2)]}


def arrays(shapes, dtype):
    return [(np.random.default_rng(n).random(shape) * 99).astype(dtype) for n, shape in enumerate(shapes * 3)]


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def in_a_tar(folder, found, **options):
    return load(write_tar(folder / "a.tar", ((f"{n}.npy", npy(one)) for n, one in enumerate(found))), **options)


FORMATS = {
    "tar": in_a_tar,
    "tar, skipping": lambda folder, found: in_a_tar(folder, found, on_bad_rows="skip"),
    "mds": lambda folder, found: load(written(folder, [{"npy": one} for one in found if one.size], {"npy": "ndarray"})),
    "parquet": lambda folder, found: load(write(folder / "a.parquet", [{"npy": one.tolist()} for one in found])),
}


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
@pytest.mark.parametrize("shapes", SHAPES)
@pytest.mark.parametrize("format", FORMATS)
def test_rows_tables_and_tensors(tmp_path, format, shapes, dtype):
    found = arrays(SHAPES[shapes], dtype)
    dataset = FORMATS[format](tmp_path, found).select_columns("npy")
    found = [one for one in found if one.size or format != "mds"]
    lists = [{"npy": one.tolist()} for one in found]
    assert list(dataset) == lists == next(dataset.with_format("arrow").iter(99)).to_pylist()
    assert sorted(map(str, dataset.shuffle(seed=1))) == sorted(map(str, lists))
    for row, array in zip(dataset.with_format("torch"), found, strict=True):
        if array.size:
            assert row["npy"].dtype == (torch.int64 if dtype == "uint8" else torch.float32)
            assert row["npy"].tolist() == array.tolist()


def test_an_array_of_another_type_than_its_column_is_conformed(tmp_path):
    features = datasets.Features(npy=datasets.List(datasets.Value("float64")))
    rows = list(in_a_tar(tmp_path, [np.arange(2), np.ones(1)], features=features))
    assert str(rows) == str([{"npy": [0.0, 1.0]}, {"npy": [1.0]}])


@pytest.mark.parametrize("lists", [[[[1], [2, 3]]], [[[1], None]], [[[None]]], [None, [[1]]]], ids=str)
def test_lists_that_are_no_array(lists):
    assert tensors_of(pa.array(lists, pa.list_(pa.list_(pa.int8())))) is None


def test_a_slice_of_a_column():
    found = arrays(SHAPES["images"], "int16")
    column = lists_of(found, pa.list_(pa.large_list(pa.list_(pa.int16()))))
    assert [one.tolist() for one in tensors_of(column.slice(3, 2))] == [one.tolist() for one in found[3:5]]


@pytest.mark.parametrize("format", [None, "numpy", "torch"])
@pytest.mark.parametrize("last", [[6.0, 7.0], [None, 7.0], None])
def test_lists_of_a_fixed_length(format, last):
    rows = [[0.0, 1.0], [2.0, 3.5], [4.0, 5.0], last]
    table = pa.table({"e": pa.array(rows, pa.list_(pa.float32(), 2))})[1:]
    assert [row["e"] for row in ArrowRows(table).dicts()] == rows[1:]
    first = next(RowFormatter(Types(Features(), complete=False), format).rows(ArrowRows(table)))["e"]
    assert list(first) == [2.0, 3.5] and (format is None or str(first.dtype).endswith("float32"))
