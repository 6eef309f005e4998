"""Small inputs that other loaders get wrong, and public files that nobody here wrote."""

import csv
import gzip
import json
import re
from datetime import UTC
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import Features

import hf_reshard
from tests.helpers import everything, load

CASES = sorted(path for path in (Path(__file__).parents[1] / "cases").iterdir() if path.is_dir())
CORPUS = Path(__file__).parents[3] / "shared" / "corpus"
needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason="the corpus of public files is not beside the checkout")
pytestmark = pytest.mark.filterwarnings("ignore:there are too few row groups")


def lines(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        return [json.loads(line) for line in file]


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def as_text(rows):
    """So that 1 is not 1.0."""
    return json.dumps(rows, default=lambda time: {"$time": (time.astimezone(UTC) if time.tzinfo else time).isoformat()})


@pytest.mark.parametrize("case", CASES, ids=lambda path: path.name)
def test_case(case, recwarn):
    options = json.loads((case / "options.json").read_text()) if (case / "options.json").exists() else {}
    if "features" in options:
        options["features"] = Features.from_dict(options["features"])
    if (path := options.pop("path", "reshard")) == "input":
        path = case / "input"
    else:
        options["data_files"] = str(case / "input" if (case / "input").is_dir() else case / "data-*")
    expected, message = as_text(lines(case / "expected.jsonl")), case / "or-message.txt"
    try:
        dataset = hf_reshard.load_dataset(path, split="train", streaming=True, **options)
        found, said = as_text(list(dataset)), " ".join(str(warning.message) for warning in recwarn)
    except hf_reshard.DataError as error:
        found, said = None, str(error)
    if found != expected and message.exists():
        assert re.search(message.read_text().strip(), said.replace(str(case), ""), re.IGNORECASE)
        return
    assert found == as_text(everything(dataset, 5)) == expected, said
    assert dataset.count() == len(json.loads(expected))
    assert all(table.schema == dataset.features.arrow_schema for table in dataset.with_format("arrow").iter(2))
    assert as_text(list(hf_reshard.load_dataset(path, split="train", **options))) == expected


@needs_corpus
def test_the_main_job_on_real_rows():
    path = CORPUS / "grade-school-math" / "test.jsonl"
    dataset = load(path).reshard(shard_size="64KB")
    assert dataset.num_shards == 12
    long = [row for row in lines(path) if len(row["question"]) > 200]
    assert list(dataset.filter(lambda row: len(row["question"]) > 200).take(200)) == long[:200]
    assert everything(dataset, 7) == lines(path)


@needs_corpus
@pytest.mark.parametrize("pattern", ["grade-school-math/*.jsonl", "human-eval/*.gz"])
def test_json_lines(pattern):
    expected = [row for path in sorted(CORPUS.glob(pattern)) for row in lines(path)]
    assert without_nulls(everything(load(CORPUS / pattern), 5)) == without_nulls(expected)


@needs_corpus
def test_json_documents():
    for name, field in (("penguins", None), ("political-contributions", None), ("earthquakes", "features")):
        path = CORPUS / "vega-datasets" / f"{name}.json"
        expected = json.loads(path.read_text())
        assert everything(load(path, field=field), 5) == (expected[field] if field else expected)


@needs_corpus
def test_csv():
    paths = [*CORPUS.glob("*/*.csv"), *CORPUS.glob("*/*.tsv")]
    assert len(paths) > 12
    for path in paths:
        with open(path, newline="", encoding="utf-8") as file:
            expected = list(csv.DictReader(file, delimiter="\t" if path.suffix == ".tsv" else ","))
        for row, cells in zip(everything(load(path), 5), expected, strict=True):
            assert list(row) == list(cells)
            assert all(cells[k] == "" if v is None else type(v)(cells[k]) == v for k, v in row.items()), path


def as_entries(value):
    if isinstance(value, tuple):
        return {"key": value[0], "value": as_entries(value[1])}
    if isinstance(value, dict):
        return {key: as_entries(item) for key, item in value.items()}
    return [as_entries(item) for item in value] if isinstance(value, list) else value


@needs_corpus
def test_parquet():
    for path in CORPUS.glob("parquet-testing/*.parquet"):
        expected, dataset = as_entries(pq.read_table(path).to_pylist()), load(path)
        assert repr(everything(dataset, 5)) == repr(expected), path
        assert dataset.count() == len(expected)
        tables = list(dataset.with_format("arrow").iter(100))
        assert repr(pa.concat_tables(tables).to_pylist() if tables else []) == repr(expected)
