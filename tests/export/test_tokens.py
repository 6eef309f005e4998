"""The formats that trainers read, checked with the trainers' own readers."""

import numpy as np
import pytest

from hf_reshard.errors import DataError
from tests.export.chains import drift, mosaic_rows, widened
from tests.helpers import load, numbered, write


def tokens(row):
    return {"input_ids": list(range(row["id"] % 300))}


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_mosaic_reads_our_mds(corpus, tmp_path, compression):
    def more(row):
        return {**tokens(row), "raw": b"\xff\0", "score": row["id"] / 7, "maybe": None if row["id"] == 2999 else "x"}

    corpus.map(drift).map(more).export(tmp_path / "out", format="mds", compression=compression, shard_size="1MB")
    expected = [{**row, **more(row)} for row in widened(numbered(3000))]
    assert list(load(tmp_path / "out")) == expected
    rows = mosaic_rows(tmp_path / "out")
    assert isinstance(rows[0]["input_ids"], np.ndarray)
    assert [{**row, "input_ids": row["input_ids"].tolist()} for row in rows] == expected


def test_drifting_text_is_tokenised_packed_and_written_as_mds(tmp_path):
    tokenizers = pytest.importorskip("tokenizers", reason="needs tokenizers")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "row": 1, "end": 2}, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    packed = load(write(tmp_path / "a.jsonl", list(map(drift, numbered(3000))))).pack(2048, tokenizer=tokenizer, eos=2)
    packed.export(tmp_path / "out", format="mds", compression="zstd", num_proc=2)
    rows = [row["input_ids"] for row in mosaic_rows(tmp_path / "out")]
    assert [row.tolist() for row in rows] == [row["input_ids"] for row in packed] and rows[0].dtype == np.int32


@pytest.mark.filterwarnings("ignore")
def test_megatron_reads_our_pairs(corpus, tmp_path):
    chain = corpus.map(tokens, remove_columns=["id", "text"])
    files = chain.export(tmp_path / "out", format="megatron", shard_size="1MB").files
    assert list(load(tmp_path / "out")) == list(chain) and len(files) > 2
    megatron = pytest.importorskip("megatron.core.datasets.indexed_dataset", reason="needs megatron-core")
    pairs = [megatron.IndexedDataset(file.removesuffix(".bin")) for file in files[::2]]
    assert [pair[i].tolist() for pair in pairs for i in range(len(pair))] == [row["input_ids"] for row in chain]
    assert pairs[0].document_indices.tolist() == list(range(len(pairs[0]) + 1))


def test_megatron_refuses_what_it_would_lose(corpus, tmp_path):
    with pytest.raises(ValueError, match="select_columns"):
        corpus.map(tokens).export(tmp_path / "out", format="megatron")
    holes = corpus.map(lambda row: {"input_ids": [1, None]}, remove_columns=["id", "text"])
    with pytest.raises(DataError, match="holds a null"):
        holes.export(tmp_path / "out", format="megatron")
