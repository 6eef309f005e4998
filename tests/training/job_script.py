"""What each rank of a job that uses the loader runs. Usage: job_script.py FOLDER SCENARIO [SCENARIO …]

A scenario that ends in "_first" saves a checkpoint in mid-epoch and trains on; one that ends in "_again" resumes there.
"""

import json
import os
import signal
import sys
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

import hf_reshard

folder = Path(sys.argv[1])
dist.init_process_group()
rank = dist.get_rank()
source = hf_reshard.load_dataset("reshard", data_files=str(folder / "data.jsonl"), split="train", streaming=True)
dataset = source.shuffle(seed=1, buffer_size=64)


def report(name, value):
    (folder / f"{name}-{rank}.json").write_text(json.dumps(value))


def ids(batches):
    return [i for batch in batches for i in batch["id"].tolist()]


def checkpoint_first():
    loader, seen = dataset.loader(10, num_workers=2, even="drop"), []
    for step, batch in enumerate(loader, 1):
        seen += ids([batch])
        if step == 15:
            dcp.save({"data": loader}, checkpoint_id=folder / "dcp")
            report("checkpoint_first", seen)
            report("state", loader.state_dict())
        if step == 20:
            dist.barrier()
            os.killpg(0, signal.SIGKILL)  # torchrun gives each rank, with its workers, a process group


def checkpoint_again():
    loader = dataset.loader(10, num_workers=1, even="drop")
    dcp.load({"data": loader}, checkpoint_id=folder / "dcp")
    report("checkpoint_again", [ids(loader), ids(loader)])


def scans():
    found = {}
    for name, then, even in (("even", lambda d: d.shuffle(), "drop"), ("take", lambda d: d.take(100), "lockstep")):
        calls = []
        kept = then(source.filter(lambda row, calls=calls: calls.append(1) or row["id"] % 4 == 0))
        found[name] = ids(kept.loader(10, even=even)), len(calls)
    report("scans", found)


def uneven():
    loader = source.filter(lambda row: row["id"] < 20 or row["id"] >= 720).loader(10, even=False)
    report("uneven", [ids(islice(loader, 5)), loader.state_dict()])


def groups():
    from torch.distributed.device_mesh import init_device_mesh

    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp_shard", "tp"))
    skewed = dataset.filter(lambda row: row["id"] < 300 or row["id"] % 10 == 0)
    loader, own = skewed.loader(10, group=mesh["dp_shard"]), skewed.split_by_node(even=False, group=mesh["dp_shard"])
    plain = hf_reshard.lockstep(torch.utils.data.DataLoader(own, batch_size=10), mesh["dp_shard"].get_group())
    next(batches := iter(loader))
    report("groups", {"state": loader.state_dict(), "rest": ids(batches), "plain": ids(plain)})


class Model(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)
        self.seen = []

    def forward(self, id, labels=None):
        self.seen += id.tolist() * self.training
        zero = 0 * super().forward(id.float()[:, None]).mean()
        return {"loss": zero + id.float().mean(), "logits": id}


def trainer(base, **options):
    from transformers import TrainingArguments

    evaluated, model = [], Model()
    arguments = TrainingArguments(
        folder / "trainer",
        per_device_train_batch_size=10,
        per_device_eval_batch_size=7,
        dataloader_num_workers=2,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
        label_names=["labels"],
        **options,
    )
    held_out = source.filter(lambda row: row["id"] < 45 or row["id"] == 959).map(lambda row: {"labels": row["id"]})

    def metrics(found):
        evaluated.append(sorted(found.predictions.tolist()))
        return {}

    return base(model, arguments, train_dataset=dataset, eval_dataset=held_out, compute_metrics=metrics), evaluated


def mixed_in(**options):
    from transformers import Trainer

    return trainer(type("Ours", (hf_reshard.TrainerMixin, Trainer), {}), eval_strategy="steps", **options)


def trainer_first():
    own, evaluated = mixed_in(num_train_epochs=1, save_steps=15, eval_steps=20)
    own.train()
    report("trainer_first", own.model.seen[:150])
    report("evaluation", [evaluated, own.evaluate()["eval_loss"]])


def trainer_again():
    own, _ = mixed_in(num_train_epochs=2, save_strategy="no", eval_steps=40)
    own.train(str(folder / "trainer" / "checkpoint-15"))
    report("trainer_again", [own.model.seen[:220], own.model.seen[220:]])


def stock_trainer():
    from transformers import Trainer

    options = {"max_steps": 2, "save_strategy": "no", "accelerator_config": {"dispatch_batches": False}}
    found = []
    for size in (10**9, 0):  # whether it counts first
        sys.modules["hf_reshard.hf.iteration"]._QUICKLY_COUNTED_BYTES = size
        own, evaluated = trainer(Trainer, **options)
        own.train()
        own.evaluate()
        found += evaluated
    report("stock_trainer", found)


def fine_tuning():
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
    from trl import SFTConfig, SFTTrainer

    letters = Tokenizer(models.WordLevel({chr(n): n for n in range(128)}, "?"))
    letters.pre_tokenizer = pre_tokenizers.Split("", "isolated")
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=letters, eos_token="\x03", pad_token="\x00")
    tokenizer.chat_template = "{% for m in messages %}{{ m | tojson }}\x03{% endfor %}"
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model, texts = LlamaForCausalLM(LlamaConfig(vocab_size=128, **sizes)), []

    def note(_, __, inputs):
        for tokens, positions in zip(inputs["input_ids"].tolist(), inputs["position_ids"].tolist(), strict=True):
            texts.extend("".join("\n" * (not p) + chr(t) for t, p in zip(tokens, positions, strict=True)).split("\n"))

    model.register_forward_pre_hook(note, with_kwargs=True)
    chats = hf_reshard.load_dataset("json", data_files=str(folder / "chats.jsonl"), split="train", streaming=True)
    tokens = chats.map(lambda row: {"input_ids": tokenizer.apply_chat_template(row["messages"])["input_ids"]})
    packed = tokens.shuffle(seed=0).pack(512, strategy="best_fit", boundaries=True)
    options = {"use_cpu": True, "bf16": False, "report_to": [], "gradient_checkpointing": False, "disable_tqdm": True}
    arguments = SFTConfig(str(folder / "sft"), max_steps=3, per_device_train_batch_size=2, **options)
    ours = type("Ours", (hf_reshard.TrainerMixin, SFTTrainer), {})
    loss = ours(model, arguments, train_dataset=packed, processing_class=tokenizer).train().training_loss
    report("fine_tuning", [loss, [json.loads(text.split("\x03")[1]) for text in texts if "\x03" in text]])


def lightning_fit(name, even, **options):
    import lightning
    from lightning.pytorch.callbacks import ModelCheckpoint

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model, self.epochs = Model(), {}

        def training_step(self, batch, _):
            self.epochs.setdefault(self.current_epoch, []).extend(batch["id"].tolist())
            return self.model(batch["id"])["loss"]

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    module, saving = Module(), ModelCheckpoint(folder / name, "{step}", every_n_train_steps=15, save_top_k=-1)
    settings = {"accelerator": "cpu", "strategy": "ddp", "logger": False, "enable_progress_bar": False}
    runner = lightning.Trainer(
        devices=dist.get_world_size(), max_epochs=1 + bool(options), callbacks=[saving], **settings
    )
    runner.fit(module, dataset.loader(10, num_workers=2, even=even), **options)
    return list(module.epochs.values())


def lightning_first():
    for even in ("drop", "lockstep", "rebalance"):
        report(f"lightning_{even}_first", lightning_fit(even, even)[0][:150])


def lightning_again():
    for even in ("drop", "lockstep", "rebalance"):
        found = lightning_fit("later", even, ckpt_path=folder / even / "step=15.ckpt")
        report(f"lightning_{even}_again", found)


for scenario in sys.argv[2:]:
    globals()[scenario]()
dist.destroy_process_group()
