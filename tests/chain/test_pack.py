import random
import warnings

import numpy as np
import pytest
from datasets import concatenate_datasets
from tokenizers import Tokenizer, models, pre_tokenizers

import hf_reshard
from hf_reshard import DataError
from tests.helpers import consume, everything, load, shares, write

EOS = 1000


@pytest.fixture
def tokenizer():
    made = Tokenizer(models.WordLevel({**{str(n): n for n in range(EOS)}, "</s>": EOS}, "0"))
    made.pre_tokenizer = pre_tokenizers.Whitespace()
    return made


@pytest.fixture
def documents():
    r = random.Random(0)
    return [[r.randrange(EOS) for _ in range(r.choice([0, 1, 7, 30, 200]))] for _ in range(400)]


@pytest.fixture
def text(tmp_path, documents):
    return load(write(tmp_path / "a.jsonl", [{"text": " ".join(map(str, tokens))} for tokens in documents]))


@pytest.mark.parametrize("shift", [False, True])
def test_rows_are_the_joined_tokens(text, tokenizer, documents, shift):
    tokens = [token for document in documents for token in (*document, EOS)]
    starts = range(0, len(tokens) - 16 - shift + 1, 16)
    expected = [
        {"input_ids": tokens[i : i + 16], **({"labels": tokens[i + 1 : i + 17]} if shift else {})} for i in starts
    ]
    packed = text.pack(16, tokenizer=tokenizer, shift_labels=shift)
    assert list(packed) == expected
    assert len(expected) - 5 < len(everything(packed, 5)) <= len(expected)
    assert everything(packed.take(333), 7) == expected[:333] and list(packed.skip(333)) == expected[333:]
    assert sorted(map(str, packed.shuffle())) == sorted(map(str, expected))
    assert len(everything(packed.take(333).shuffle(), 3)) == 333


@pytest.mark.parametrize("shift", [False, True])
def test_resume_is_exact_in_mid_document(text, tokenizer, shift):
    packed, found, state = (
        text.shuffle(buffer_size=20).pack(16, tokenizer=tokenizer, shift_labels=shift).shuffle(buffer_size=9),
        [],
        None,
    )
    for _ in range(25):
        rows, state = consume(packed, limit=37, state=state)
        found += rows
    assert found + list(packed.resume_from([state])) == list(packed)


@pytest.fixture
def megatron(tmp_path, documents):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module = pytest.importorskip("megatron.core.datasets.indexed_dataset", reason="megatron-core is not installed")
    import torch

    builder = module.IndexedDatasetBuilder(str(tmp_path / "tokens.bin"), dtype=np.uint16)
    for document in documents:
        builder.add_item(torch.tensor(document, dtype=torch.int32))
        builder.end_document()
    builder.finalize(str(tmp_path / "tokens.idx"))
    return tmp_path / "tokens"


@pytest.mark.parametrize("ending", ["", ".idx", ".bin", ".*"])
def test_megatron_files_read_back(megatron, documents, ending):
    dataset = load(f"{megatron}{ending}")
    assert [row["input_ids"] for row in everything(dataset, 7)] == documents and dataset.count() == 400
    assert next(iter(dataset.pack(50)))["input_ids"] == sum(documents, [])[:50]


def test_a_truncated_idx(megatron):
    idx = megatron.with_suffix(".idx")
    idx.write_bytes(idx.read_bytes()[:-100])
    with pytest.raises(DataError, match="tokens.idx: truncated"):
        load(megatron)


def test_a_packed_blend_counts_sequences(megatron, text, tokenizer, tmp_path):
    options = {"pack": {"seq_len": 32, "tokenizer": tokenizer}, "source_column": "s", "seed": 1}
    train = hf_reshard.blend(
        {"t": str(tmp_path / "a.jsonl"), "m": str(megatron)}, [3, 7], splits="9,1", sizes=[1000, 10], **options
    )["train"]
    rows = list(train)
    assert sum(row["s"] == "t" for row in rows) == 300 and {len(row["input_ids"]) for row in rows} == {32}
    train.set_epoch(1)
    found = shares(train, 4, even="drop")
    assert sorted(map(str, sum(found, []))) == sorted(map(str, rows))


COMBINED = {
    "concatenated": concatenate_datasets,
    "blended": lambda packs: hf_reshard.blend(packs, stopping_strategy="all_exhausted_without_replacement"),
}


@pytest.mark.parametrize("how", COMBINED)
@pytest.mark.parametrize("inner, outer", [(4, 7), (7, 4)])
def test_packed_rows_that_are_packed_again_keep_every_token_at_any_cut(tmp_path, how, inner, outer):
    def source(first):
        rows = [{"input_ids": list(range(start, start + 9))} for start in range(first, first + 45, 9)]
        return load(write(tmp_path / f"{first}.jsonl", rows))

    def has_as_many_tokens_each_once(rows):
        """On another layout, a blend's sources may take their turns in another order."""
        tokens = [token for row in rows for token in row["input_ids"]]
        return len(tokens) == len(set(tokens)) == len(whole) * outer

    packed = COMBINED[how]([source(0).pack(inner), source(100).pack(inner)]).pack(outer)
    whole = list(packed)
    assert len(whole) == 2 * (45 // inner * inner) // outer
    for cut in range(1, len(whole)):
        head, state = consume(packed, limit=cut)
        assert head + consume(packed, state=state)[0] == whole
        assert list(packed.take(cut)) + list(packed.skip(cut)) == whole
        assert has_as_many_tokens_each_once(head + everything(packed.resume_from([state]), 3))
    for ranks in (2, 3, 5):
        found = everything(packed, ranks)
        assert has_as_many_tokens_each_once(found)
        assert [row for rank in range(ranks) for row in packed.split_by_node(rank, ranks).indexed()] == found


def test_bad_calls(text, tokenizer):
    with pytest.raises(ValueError, match="tokenizer="):
        text.pack(8)
    with pytest.raises(ValueError, match="even= after pack"):
        text.pack(8, tokenizer=tokenizer).split_by_node(0, 2, even="drop")


def test_mock_rows_are_seeded_and_share():
    mock = hf_reshard.mock_dataset(100, seq_len=8, vocab_size=50, seed=1)
    rows = list(mock)
    assert everything(mock, 3, 2) == rows != list(hf_reshard.mock_dataset(100, seq_len=8, vocab_size=50))
    assert (
        np.array([row["input_ids"] for row in rows]).shape == (100, 8) and max(max(r["input_ids"]) for r in rows) == 49
    )
