"""An axolotl plugin that trains on the blend of a YAML file. In axolotl's own config, write:

plugins: [axolotl_mix.MixPlugin]
datasets: [{path: mix.yaml}]
max_steps: 10000
"""

from pathlib import Path

import yaml
from axolotl.common.datasets import TrainDatasetMeta
from axolotl.core.trainers.base import AxolotlTrainer
from axolotl.integrations.base import BasePlugin

from hf_reshard import TrainerMixin, blend


class MixTrainer(TrainerMixin, AxolotlTrainer):
    pass


class MixPlugin(BasePlugin):
    def load_datasets(self, cfg, preprocess=False):
        mix = yaml.safe_load(Path(cfg.datasets[0].path).read_text())
        splits = blend(**mix | {"pack": {"seq_len": cfg.sequence_len, "tokenizer": cfg.tokenizer_config}})
        train, validation = splits["train"].repeat(None), splits["validation"]
        return TrainDatasetMeta(train.map(with_labels), validation.map(with_labels), cfg.max_steps)

    def get_trainer_cls(self, cfg):
        return MixTrainer


def with_labels(row):
    return {"labels": row["input_ids"]}
