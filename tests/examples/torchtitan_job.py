"""What torchtitan's `Trainer` does with a dataloader. That class itself imports triton, and needs a GPU."""

import json
import sys
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist
from torchtitan.components.checkpoint import CheckpointManager
from torchtitan.components.tokenizer import HuggingFaceTokenizer
from torchtitan_mix import MixLoader

name, dp_size = sys.argv[1], int(sys.argv[2])
dist.init_process_group("gloo")
dataloader = MixLoader.Config(dataset_path="mix.yaml", num_workers=1).build(
    dp_world_size=dp_size,
    dp_rank=dist.get_rank() * dp_size // dist.get_world_size(),
    tokenizer=HuggingFaceTokenizer.Config().build(tokenizer_path="tokenizer"),
    seq_len=32,
    local_batch_size=2,
    snapshot_every_n_steps=3,
)
model = torch.nn.Linear(1, 1)
checkpointer = CheckpointManager.Config(enable=True, interval=3, keep_latest_k=0).build(
    dataloader=dataloader,
    model_parts=[model],
    optimizers=torch.nn.Linear(1, 1),
    lr_schedulers=torch.nn.Linear(1, 1),
    states={},
    sd_adapter=None,
    base_folder="run",
)
checkpointer.load()
batches = []
for step, (inputs, labels) in enumerate(islice(dataloader, 5), 1):
    batches.append({key: value.tolist() for key, value in {**inputs, "labels": labels}.items()})
    if name == "first":
        checkpointer.save(step)
Path(f"{name}-{dist.get_rank()}.json").write_text(json.dumps(batches))
dist.barrier()
