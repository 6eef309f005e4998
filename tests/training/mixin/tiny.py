"""Real trainers and models, as small as they come."""

import datasets
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, Trainer, TrainingArguments

from hf_reshard import TrainerMixin
from tests.training.ranks import gathered, shared

QUIET = {"use_cpu": True, "report_to": [], "disable_tqdm": True, "dataloader_pin_memory": False}
PLAIN = {"bf16": False, "gradient_checkpointing": False, "save_strategy": "no", "logging_steps": 1, "optim": "sgd"}


def mixed_in(base=Trainer, **options):
    return type("Ours", (TrainerMixin, base), {"loader_options": options})


def arguments(folder, config=TrainingArguments, **options):
    return config(output_dir=str(folder / "run"), **QUIET | PLAIN | options)


def both(folder, rows, name="data"):
    """The rows as a stream of ours, and as a stock Dataset."""
    return shared(folder / f"{name}.jsonl", rows), datasets.Dataset.from_list(rows)


def tokenizer():
    """One token for each ASCII character."""
    letters = Tokenizer(models.WordLevel({chr(n): n for n in range(128)}, "?"))
    letters.pre_tokenizer, letters.decoder = pre_tokenizers.Split("", "isolated"), decoders.Fuse()
    return PreTrainedTokenizerFast(tokenizer_object=letters, eos_token="\x03", pad_token="\x00")


def llama(model=LlamaForCausalLM, seed=0, **options):
    """Its weights are large, so that its loss depends much on what it attends to."""
    torch.manual_seed(seed)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    ids = {"pad_token_id": 0, "eos_token_id": 3, "bos_token_id": None}
    return model(LlamaConfig(vocab_size=128, initializer_range=0.5, **sizes | ids | options))


class Numbers(torch.nn.Linear):
    """Its loss is the mean of its rows' ids, and its predictions are those ids."""

    def __init__(self):
        super().__init__(1, 1)
        self.batches = []

    def forward(self, id, labels=None):
        self.batches += [id.tolist()] * self.training
        return {"loss": 0 * self.weight.sum() * self.bias.sum() + id.float().mean(), "logits": id}


def by_step(batches):
    """For each step, the batches of all ranks, which must have one size."""
    steps = list(zip(*gathered(batches), strict=True))
    assert all(len(set(map(len, step))) == 1 for step in steps), steps
    return steps


def flat(steps):
    return [row for step in steps for batch in step for row in batch]


def logged(trainer, name="loss"):
    return [entry[name] for entry in trainer.state.log_history if name in entry]


def same_weights(one, other):
    return all(torch.allclose(a, b, atol=1e-5) for a, b in zip(one.parameters(), other.parameters(), strict=True))
