"""Pre-train a small model on the blend of a YAML file.

torchrun --nproc-per-node=4 pretrain.py mix.yaml run      trains, or goes on from the last checkpoint on any ranks
python pretrain.py mix.yaml run --replay 3                shows the rows of the 3 steps after that checkpoint
torchrun --nproc-per-node=4 pretrain.py mix.yaml run --skip 3      goes on without them
"""

import argparse
import json
from pathlib import Path

import torch
import torch.distributed as dist
import yaml
from transformers import LlamaConfig, LlamaForCausalLM

from hf_reshard import blend


def loss_of(model, input_ids):
    return model(input_ids=input_ids, labels=input_ids).loss


def mean_over_ranks(total, count):
    sums = torch.tensor([float(total), count])
    dist.all_reduce(sums)
    return (sums[0] / sums[1]).item()


@torch.no_grad()
def validation_loss(model, dataset):
    batches = [batch["input_ids"] for batch in dataset.loader(batch_size=4, even=False)]
    return mean_over_ranks(sum(loss_of(model, rows) * len(rows) for rows in batches), sum(map(len, batches)))


def train(model, splits, checkpoint, arguments):
    dist.init_process_group("gloo")
    loader = splits["train"].repeat(None).loader(batch_size=4, num_workers=1)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    if checkpoint:
        optimizer.load_state_dict(checkpoint["optimizer"])
        loader.load_state_dict(checkpoint["data"])
    loader.skip(arguments.skip)
    replicas = torch.nn.parallel.DistributedDataParallel(model)

    steps = range(checkpoint.get("step", 0) + 1, arguments.steps + 1)
    for step, batch in zip(steps, loader, strict=False):
        loss = loss_of(replicas, batch["input_ids"])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        log = {"step": step, "loss": mean_over_ranks(loss.item(), 1), **loader.progress().to_logs()}
        if step % arguments.save_every == 0:
            for name, dataset in splits["validation"].by_source().items():
                log[f"validation/{name}"] = validation_loss(model, dataset)
            parts = {"model": model, "optimizer": optimizer, "data": loader}
            save({"step": step} | {name: part.state_dict() for name, part in parts.items()}, arguments.folder)
        if dist.get_rank() == 0:
            print(json.dumps(log), flush=True)
    dist.destroy_process_group()


def save(checkpoint, folder):
    if dist.get_rank() == 0:
        folder.mkdir(exist_ok=True)
        torch.save(checkpoint, folder / "unfinished")
        (folder / "unfinished").rename(folder / f"{checkpoint['step']:08}.pt")


@torch.no_grad()
def replay(model, splits, checkpoint, arguments):
    """Each row's loss under the checkpoint's model, and where its documents lie."""
    steps = splits["train"].repeat(None).replay(checkpoint["data"], arguments.replay, origins=True)
    for step, by_rank in enumerate(steps, checkpoint["step"] + 1):
        for rank, rows in enumerate(by_rank):
            for row in rows:
                loss = loss_of(model, torch.tensor([row["input_ids"]])).item()
                print(json.dumps({"step": step, "rank": rank, "loss": loss, "documents": row["__origins__"]}))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mix", type=Path)
    parser.add_argument("folder", type=Path, help="of the checkpoints")
    for flag, default in {"--steps": 1000, "--save-every": 5, "--skip": 0, "--replay": 0}.items():
        parser.add_argument(flag, type=int, default=default)
    arguments = parser.parse_args()

    splits = blend(**yaml.safe_load(arguments.mix.read_text()))
    size = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 1}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=50257, **size))
    saved = sorted(arguments.folder.glob("*.pt"))
    checkpoint = torch.load(saved[-1], weights_only=True) if saved else {}
    if checkpoint:
        model.load_state_dict(checkpoint["model"])
    elif arguments.replay:
        parser.error(f"{arguments.folder} has no checkpoint to replay from")
    (replay if arguments.replay else train)(model, splits, checkpoint, arguments)


if __name__ == "__main__":
    main()
