"""What each rank runs under torchrun. Usage: train_script.py FOLDER SCENARIO [SCENARIO …]"""

import json
import os
import signal
import sys
import warnings
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import hf_reshard

folder = Path(sys.argv[1])
dist.init_process_group("gloo")
rank = dist.get_rank()
dataset = hf_reshard.load_dataset("reshard", data_files=str(folder / "data.jsonl"), split="train", streaming=True)


def report(name, value):
    (folder / f"{name}-{rank}.json").write_text(json.dumps(value))


def train(batches):
    model, seen = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1)), []
    for batch in batches:
        model(batch["id"].float()[:, None]).sum().backward()
        seen += batch["id"].tolist()
    return seen


def skewed():
    rows = dataset.filter(lambda row: row["id"] < 300 or row["id"] % 10 == 0)
    for even in ("drop", "pad"):
        report(even, train(DataLoader(rows.split_by_node(even=even), batch_size=8, num_workers=2)))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        report("lockstep", train(hf_reshard.lockstep(DataLoader(rows.split_by_node(), batch_size=8, num_workers=2))))
    report("warnings", [str(warning.message) for warning in caught])


def killed():
    loader = StatefulDataLoader(
        dataset.shuffle(seed=1, buffer_size=64).split_by_node(even=False), batch_size=8, num_workers=2
    )
    seen = []
    for step, batch in enumerate(loader):
        seen += batch["id"].tolist()
        if step == 20:
            report("before", seen)
            torch.save(loader.state_dict(), folder / f"state-{rank}.pt")
        if step == 25:
            dist.barrier()
            os.killpg(0, signal.SIGKILL)  # torchrun gives each rank, with its workers, a process group


def resumed():
    states = [torch.load(path) for path in sorted(folder.glob("state-*.pt"))]
    rest = dataset.shuffle(seed=1, buffer_size=64).resume_from(states).split_by_node(even=False)
    report(
        "after", [i for batch in StatefulDataLoader(rest, batch_size=8, num_workers=2) for i in batch["id"].tolist()]
    )


def blended(weights):
    files = {name: str(folder / f"{name}.jsonl") for name in weights}
    return hf_reshard.blend(files, weights, seed=1).repeat(None)


def steps_of(mix, steps):
    loader = StatefulDataLoader(mix.split_by_node(), batch_size=10, num_workers=2)
    return train(islice(loader, steps)), loader.state_dict()


def first_mix():
    seen, state = steps_of(blended({"a": 3, "b": 1}), 20)
    report("first_mix", seen)
    torch.save(state, folder / f"mix-{rank}.pt")


def changed_mix():
    states = [torch.load(path) for path in sorted(folder.glob("mix-*.pt"))]
    seen, state = steps_of(blended({"a": 1, "b": 2, "c": 1}).resume_from(states, allow_changes=True), 120)
    report("changed_mix", seen)
    torch.save(state, folder / f"later-{rank}.pt")


def trainer():
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Linear):
        seen = []

        def forward(self, id):
            self.seen += id.tolist()
            return {"loss": super().forward(id.float()[:, None]).mean()}

    def run(data, **accelerator):
        arguments = TrainingArguments(
            folder / "out",
            max_steps=50,
            per_device_train_batch_size=10,
            dataloader_num_workers=2,
            use_cpu=True,
            save_strategy="no",
            report_to=[],
            accelerator_config=accelerator,
        )
        Trainer(Model(1, 1), arguments, train_dataset=data).train()

    run(dataset.shuffle(seed=1).take(1000), dispatch_batches=False)
    report("trainer", Model.seen)
    errors = []
    for dispatch in (False, True):
        try:
            run(dataset.split_by_node(even=False), dispatch_batches=dispatch)
        except ValueError as error:
            errors.append(str(error))
    report("errors", errors)


for scenario in sys.argv[2:]:
    globals()[scenario]()
dist.destroy_process_group()
