"""Packing for fine-tuning: columns in step, boundaries, and documents kept whole."""

import random
from itertools import accumulate, pairwise
from unittest import mock

import pytest
import torch

from hf_reshard import DataError, ReshardWarning, ShardedDataset, blend
from tests.helpers import consume, everything, load, stopped, write

COLUMNS = ["input_ids", "labels", "mask"]
STRATEGIES = [{}, {"strategy": "best_fit"}]


def document(number, length):
    tokens = [number * 1000 + i for i in range(length)]
    mask = [int(i > length // 3) for i in range(length)]
    labels = [token if bit else -100 for token, bit in zip(tokens, mask, strict=True)]
    return {"id": f"doc {number}", "input_ids": tokens, "labels": labels, "mask": mask}


@pytest.fixture
def documents():
    r = random.Random(0)
    return [document(number, r.choice([0, 1, 7, 20, 30, 50])) for number in range(1500)]


@pytest.fixture(params=["jsonl", "parquet"])
def dataset(request, tmp_path, documents):
    return load(write(tmp_path / f"a.{request.param}", documents, 100))


def pieces(rows):
    """Of rows with boundaries and ids: each document, or each part of one."""
    for row in rows:
        spans = list(pairwise([0, *accumulate(row["seq_lengths"])]))
        assert row["position_ids"] == [i for length in row["seq_lengths"] for i in range(length)]
        assert spans[-1][1] == len(row["input_ids"])
        for name, (start, stop) in zip(row["id"], spans, strict=True):
            yield {"id": name, **{column: row[column][start:stop] for column in COLUMNS}}


def packed(dataset, seq_len=64, **options):
    return dataset.pack(seq_len, columns=COLUMNS, boundaries=True, keep=["id"], **options)


def test_wrapped_columns_stay_in_step_and_name_their_documents(dataset, documents):
    rows = list(packed(dataset))
    assert list(rows[0]) == packed(dataset).column_names == [*COLUMNS, "position_ids", "seq_lengths", "id"]
    for column in COLUMNS:
        values = [value for one in documents for value in one[column]]
        if column == "labels":
            values[::64] = [-100] * len(values[::64])  # the rest of a document begins anew in the next row
        assert [row[column] for row in rows] == [values[at : at + 64] for at in range(0, len(values) - 63, 64)]
    assert all({f"doc {token // 1000}" for token in one["input_ids"]} == {one["id"]} for one in pieces(rows))


@pytest.mark.parametrize("options", STRATEGIES, ids=str)
def test_added_tokens_are_labelled_and_masked_like_their_neighbours(tmp_path, options):
    rows = [
        {"input_ids": [5, 6], "labels": [-100, 6], "mask": [0, 1]},
        {"input_ids": [7], "labels": [-100], "mask": [0]},
    ]
    [row] = load(write(tmp_path / "a.jsonl", rows)).pack(7, columns=COLUMNS, bos=1, eos=2, **options)
    assert row == {
        "input_ids": [1, 5, 6, 2, 1, 7, 2],
        "labels": [-100, -100, 6, 2, -100, -100, -100],
        "mask": [0, 0, 1, 1, 0, 0, 0],
    }


def test_best_fit_keeps_every_document_whole_in_any_layout(dataset, documents):
    for layout in ((1, 1), (3, 2)):
        rows = everything(packed(dataset, strategy="best_fit"), *layout)
        assert max(len(row["input_ids"]) for row in rows) == 64
        assert sorted(pieces(rows), key=lambda one: one["input_ids"]) == [one for one in documents if one["input_ids"]]


@pytest.mark.parametrize("options", STRATEGIES, ids=str)
def test_resume_is_exact(dataset, options):
    own = packed(dataset.shuffle(seed=1, buffer_size=100), **options)
    whole = list(own)
    for limit in (1, 77, 200):
        first, state = consume(own, limit=limit)
        assert first + consume(own, state=state)[0] == whole
    before, states = stopped(own, 2, 2, 20)
    tokens = [token for row in before + everything(own.resume_from(states), 3) for token in row["input_ids"]]
    assert len(set(tokens)) == len(tokens)
    assert sum(len(row["input_ids"]) for row in whole) - len(tokens) <= (0 if options else 7 * 64)


@pytest.mark.parametrize("seq_len", [2048, 8192])
def test_best_fit_fills_its_rows_with_chats(tmp_path, seq_len):
    r = random.Random(1)
    lengths = [min(int(r.lognormvariate(6, 0.8)) + 10, 2048) for _ in range(3000)]
    chats = load(write(tmp_path / "a.parquet", [{"input_ids": [1] * length} for length in lengths]))
    rows = [len(row["input_ids"]) for row in chats.pack(seq_len, strategy="best_fit")]
    assert sum(rows) == sum(lengths) and sum(rows) / (len(rows) * seq_len) >= 0.97


@pytest.mark.parametrize(
    ("overflow", "lengths", "report"),
    [
        ("split", [3, 5, 10, 10], "split 1 document longer than seq_len, losing 0 tokens"),
        ("truncate", [3, 10], "truncated 1 document longer than seq_len, losing 15 tokens"),
        ("drop", [3], "dropped 1 document longer than seq_len, losing 25 tokens"),
    ],
)
def test_a_long_document_is_an_error_or_is_reported(tmp_path, overflow, lengths, report):
    dataset = load(write(tmp_path / "a.jsonl", [document(1, 3), document(2, 25)]))
    with pytest.raises(DataError, match="'doc 2'.* has 25 tokens, and seq_len is 10; pass overflow="):
        list(packed(dataset, 10, strategy="best_fit"))
    fitted = packed(dataset, 10, strategy="best_fit", overflow=overflow)
    with pytest.warns(ReshardWarning, match=report):
        assert sorted(len(one["labels"]) for one in pieces(fitted)) == lengths
    with pytest.warns(ReshardWarning, match=report):
        fitted.export(tmp_path / "out")


def test_best_fit_shifts_labels_inside_each_document(tmp_path):
    dataset = load(write(tmp_path / "a.jsonl", [{"input_ids": [1, 2, 3]}, {"input_ids": [4, 5]}]))
    assert [row["labels"] for row in dataset.pack(8, strategy="best_fit", shift_labels=True)] == [[2, 3, -100, 5, -100]]


@pytest.mark.parametrize("options", STRATEGIES, ids=str)
def test_columns_from_a_map_and_in_a_blend_that_changes(dataset, options):
    weighted = dataset.map(lambda row: {"weight": [0.5] * len(row["mask"]), "n": len(row["mask"])})
    packing = {"seq_len": 64, "columns": ["input_ids", "weight"], "keep": "n", "boundaries": True, **options}
    _, states = stopped(blend({"a": weighted}, [1], pack=packing, seed=0).repeat(None), 2, 1, 10)
    changed = blend({"a": weighted, "b": weighted.skip(9)}, [1, 1], pack=packing, seed=0).repeat(None)
    for row in stopped(changed.resume_from(states, allow_changes=True), 3, 1, 10)[0]:
        assert row["weight"] == [0.5] * sum(row["seq_lengths"]) and len(row["n"]) == len(row["seq_lengths"])


def test_a_large_sized_blend_has_the_columns_too(dataset):
    with mock.patch("hf_reshard.chain.blend.sized.MOST_SCANNED_TOKENS", 1000):
        packing = {"seq_len": 64, "columns": COLUMNS, "boundaries": True, "keep": "id"}
        found = list(pieces(everything(blend([dataset], sizes=1000, seed=1, pack=packing), 2)))
    assert sum(len(one["mask"]) for one in found) == 64_000
    assert all({f"doc {token // 1000}" for token in one["input_ids"]} == {one["id"]} for one in found)


def test_a_model_has_the_same_loss_on_a_packed_row_as_on_its_documents(tmp_path):
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=50, use_cache=False, initializer_range=1.0, **sizes)).eval()
    texts = [torch.randint(50, (length,)).tolist() for length in (9, 4, 13)]
    dataset = load(write(tmp_path / "a.jsonl", [{"input_ids": text} for text in texts]))
    [row] = dataset.pack(32, strategy="best_fit", boundaries=True).with_format("torch")

    def losses(tokens, **options):
        logits = model(tokens[None], **options).logits[0]
        return torch.nn.functional.cross_entropy(logits[:-1], tokens[1:], reduction="none")

    apart, inside = torch.cat([losses(torch.tensor(text)) for text in texts]), row["position_ids"][1:] > 0
    assert torch.allclose(losses(row["input_ids"], position_ids=row["position_ids"][None])[inside], apart, atol=1e-4)
    assert not torch.allclose(losses(row["input_ids"])[inside], apart, atol=1e-2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"strategy": "bfd"}, "strategy='bfd'"),
        ({"overflow": "drop"}, 'needs strategy="best_fit"'),
        ({"strategy": "best_fit", "overflow": "cut"}, "overflow='cut'"),
        ({"columns": ["input_ids", "nope"]}, "no column 'nope'"),
        ({"keep": ["nope"]}, "no column 'nope'"),
        ({"columns": COLUMNS, "shift_labels": True}, "two columns called 'labels'"),
        ({"bos": "<s>"}, "bos='<s>' is not a token"),
    ],
)
def test_bad_options(tmp_path, options, cause):
    with pytest.raises(ValueError, match=cause):
        load(write(tmp_path / "a.jsonl", [document(1, 3)])).pack(8, **options)


def test_columns_of_other_lengths_are_an_error(tmp_path):
    dataset = load(write(tmp_path / "a.jsonl", [{"input_ids": [1, 2], "labels": [1]}]))
    with pytest.raises(DataError, match="2 tokens in 'input_ids' but 1 values in 'labels'"):
        list(dataset.pack(2, columns=["input_ids", "labels"]))


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ({"columns": ["input_ids", "labels"]}, [[-100, 2, 3, -100], [-100, 6, 7, -100]]),
        ({"shift_labels": True}, [[2, 3, -100, 5], [6, 7, -100, 9]]),
        ({"columns": ["input_ids", "labels"], "strategy": "best_fit"}, [[-100, 2, 3], [-100, 5, 6, 7], [-100, 9]]),
    ],
)
def test_with_boundaries_no_label_is_learnt_from_another_document(options, labels):
    tokens = [[1, 2, 3], [], [4, 5, 6, 7], [8, 9]]
    packed = ShardedDataset.from_dict({"input_ids": tokens, "labels": tokens}).pack(4, boundaries=True, **options)
    assert list(packed["labels"]) == labels
