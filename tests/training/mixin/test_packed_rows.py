"""A model's loss on packed rows is its loss on the documents one by one."""

import pytest
import torch
import transformers
import trl
from torch.nn.functional import cross_entropy
from transformers import DataCollatorForLanguageModeling, DataCollatorForSeq2Seq, DataCollatorWithFlattening

from hf_reshard import ShardedDataset
from tests.training.mixin.tiny import arguments, llama, logged, mixed_in, tokenizer

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
# They fill five rows of 12 exactly, in their order.
LENGTHS = [5, 7, 12, 3, 4, 5, 2, 10, 6, 6]
DOCUMENTS = [[4 + (31 * n + 17 * at * at) % 120 for at in range(length)] for n, length in enumerate(LENGTHS)]
ROWS = [{"input_ids": tokens, "labels": tokens} for tokens in DOCUMENTS]


def loss_one_by_one(model, documents=DOCUMENTS):
    tokens = list(map(torch.tensor, documents))
    losses = [cross_entropy(model(own[None]).logits[0, :-1], own[1:], reduction="none") for own in tokens]
    return torch.cat(losses).mean().item()


def gpt2():
    torch.manual_seed(0)
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 16, "initializer_range": 0.5}
    drops = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0, "bos_token_id": 1, "eos_token_id": 3}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=128, **sizes, **drops))


def trainer_for(kind, folder, model, packed, **options):
    """It takes all rows in one batch."""
    options |= {"max_steps": 1, "per_device_train_batch_size": 16, "per_device_eval_batch_size": 16, "use_cache": True}
    data = {"train_dataset": packed, "eval_dataset": packed}
    if kind == "SFT":
        args = arguments(folder, trl.SFTConfig, **options)
        return mixed_in(trl.SFTTrainer)(model, args, processing_class=tokenizer(), **data)
    no_pad, left = tokenizer(), tokenizer()
    no_pad.pad_token, left.padding_side = None, "left"
    given = {
        "default": {},
        "a tokenizer": {"processing_class": left},
        "no pad token": {"processing_class": no_pad},
        "language modelling": {"data_collator": DataCollatorForLanguageModeling(tokenizer(), mlm=False)},
        "seq2seq": {"data_collator": DataCollatorForSeq2Seq(left, pad_to_multiple_of=8)},
        "flattening": {"data_collator": DataCollatorWithFlattening()},
    }
    return mixed_in()(model, arguments(folder, **options), **data, **given[kind])


def losses(trainer):
    evaluated = trainer.evaluate()["eval_loss"]
    trainer.train()
    return [evaluated, *logged(trainer)]


KINDS = ["default", "a tokenizer", "no pad token", "language modelling", "seq2seq", "flattening", "SFT"]
LABELS = {"none": {}, "given": {"columns": ["input_ids", "labels"]}, "shifted": {"shift_labels": True}}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("strategy", ["wrap", "best_fit"])
@pytest.mark.release
def test_documents_stay_apart(folder, strategy, labels, kind):
    documents = ShardedDataset.from_list([*ROWS, {"input_ids": [9], "labels": [9]}])  # the last full row needs one more
    packed = documents.pack(12 if strategy == "wrap" else 13, strategy=strategy, boundaries=True, **LABELS[labels])
    expected = loss_one_by_one(llama())
    assert losses(trainer_for(kind, folder, llama(), packed)) == pytest.approx([expected] * 2, rel=1e-4)


@pytest.mark.parametrize("options", [{}, {"remove_unused_columns": False}])
@pytest.mark.parametrize("format", [None, "torch"])
def test_another_model_and_other_columns(folder, format, options):
    documents = ShardedDataset.from_list([{**row, "id": n} for n, row in enumerate(ROWS)])
    packed = documents.pack(13, strategy="best_fit", boundaries=True, keep=["id"]).with_format(format)
    found = losses(trainer_for("default", folder, gpt2(), packed, **options))
    assert found == pytest.approx([loss_one_by_one(gpt2())] * 2, rel=1e-4)


@pytest.mark.parametrize("kind", ["default", "a tokenizer", "SFT"])
def test_rows_without_boundaries(folder, kind):
    documents = ShardedDataset.from_list(ROWS)
    shifted = documents.pack(7, shift_labels=True)
    whole = [row["input_ids"] + row["labels"][-1:] for row in shifted]
    assert losses(trainer_for(kind, folder, llama(), shifted)) == pytest.approx([loss_one_by_one(llama(), whole)] * 2)
    ragged = documents.pack(13, strategy="best_fit")
    expected = loss_one_by_one(llama(), list(ragged["input_ids"]))
    assert losses(trainer_for(kind, folder, llama(), ragged)) == pytest.approx([expected] * 2, rel=1e-4)


def test_label_smoothing_shifts_once(folder):
    packed = ShardedDataset.from_list(ROWS).pack(13, strategy="best_fit", boundaries=True, shift_labels=True)
    found = losses(trainer_for("default", folder, llama(), packed, label_smoothing_factor=1e-7))
    assert found == pytest.approx([loss_one_by_one(llama())] * 2, rel=1e-4)


@pytest.mark.parametrize("calls_the_models_loss", [False, True])
def test_a_loss_of_the_users_own_gets_the_labels_as_they_were_packed(folder, calls_the_models_loss):
    class Own(mixed_in()):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            if calls_the_models_loss:
                return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
            return cross_entropy(model(inputs["input_ids"]).logits.flatten(0, 1), inputs["labels"].flatten())

    packed = ShardedDataset.from_list(ROWS).pack(7, shift_labels=True)
    run = Own(llama(), arguments(folder, max_steps=1, per_device_train_batch_size=16), train_dataset=packed)
    whole = [row["input_ids"] + row["labels"][-1:] for row in packed]
    assert run.train().training_loss == pytest.approx(loss_one_by_one(llama(), whole))


@pytest.mark.parametrize(
    ("name", "sizes", "cause"),
    [
        ("Bloom", {"n_layer": 1, "n_head": 2}, "takes no position_ids"),
        ("OpenAIGPT", {"n_layer": 1, "n_head": 2}, "attends across documents"),
    ],
)
def test_a_model_that_would_join_the_documents_is_refused(folder, name, sizes, cause):
    config = getattr(transformers, f"{name}Config")(vocab_size=128, hidden_size=16, **sizes)
    model, documents = transformers.AutoModelForCausalLM.from_config(config), ShardedDataset.from_list(ROWS)
    with pytest.raises(ValueError, match=cause):
        trainer_for("default", folder, model, documents.pack(12, boundaries=True))
    trainer_for("default", folder, model, documents.pack(12)).train()


def test_sft_keeps_long_packed_rows_whole(folder):
    packed, widths = ShardedDataset.from_list(ROWS * 40).pack(2048), []
    run = trainer_for("SFT", folder, llama(), packed)
    run.model.register_forward_pre_hook(lambda _, __, kw: widths.append(kw["input_ids"].shape[1]), with_kwargs=True)
    run.train()
    run.evaluate(packed)
    assert widths == [2048, 2048] and run.args.max_length == 1024
    for options, cause in ({"max_length": 512}, "would cut"), ({"packing": True}, "packed already"):
        with pytest.raises(ValueError, match=cause):
            trainer_for("SFT", folder, llama(), packed, **options)


@pytest.mark.parametrize("labels", ["given", "shifted"])
def test_a_plain_loop_has_the_right_loss(labels):
    documents = ShardedDataset.from_list([*ROWS, {"input_ids": [9], "labels": [9]}])
    [batch] = documents.pack(12, boundaries=True, **LABELS[labels]).loader(batch_size=8)
    assert batch["input_ids"].shape == batch["labels"].shape == (5, 12)
    assert llama()(**batch, use_cache=False).loss.item() == pytest.approx(loss_one_by_one(llama()), rel=1e-4)
