"""A torchtitan dataloader for the blend of a YAML file. In the function that makes your `Trainer.Config`, write:

config.dataloader = MixLoader.Config(dataset_path="mix.yaml")
"""

from dataclasses import dataclass
from pathlib import Path

import torch.distributed as dist
import yaml
from torchtitan.components.dataloader import BaseDataLoader

from hf_reshard import blend


class MixLoader(BaseDataLoader):
    @dataclass(kw_only=True, slots=True)
    class Config(BaseDataLoader.Config):
        num_workers: int = 2

    def __init__(self, config, *, dp_rank, tokenizer, seq_len, local_batch_size, **_):
        ends = {"bos": tokenizer.bos_id, "eos": tokenizer.eos_id}
        pack = {"seq_len": seq_len, "tokenizer": tokenizer.tokenizer, "shift_labels": True, "boundaries": True, **ends}
        splits = blend(**yaml.safe_load(Path(config.dataset_path).read_text()) | {"pack": pack})
        group = data_parallel_group(dp_rank)
        self.loader = splits["train"].repeat(None).loader(local_batch_size, num_workers=config.num_workers, group=group)

    def __iter__(self):
        for batch in self.loader:
            yield {"input": batch["input_ids"], "positions": batch["position_ids"]}, batch["labels"]

    def state_dict(self):
        return self.loader.state_dict()

    def load_state_dict(self, state_dict):
        self.loader.load_state_dict(state_dict)


def data_parallel_group(dp_rank):
    """torchtitan passes a rank's number in its group, and not the group. The nth ranks of each number form one."""
    numbers = [None] * dist.get_world_size()
    dist.all_gather_object(numbers, dp_rank)
    by_number = [[rank for rank, own in enumerate(numbers) if own == number] for number in sorted(set(numbers))]
    return dist.new_subgroups_by_enumeration([list(group) for group in zip(*by_number, strict=True)])[0]
