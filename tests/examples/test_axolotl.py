"""The plugin under axolotl's own command, with its pins."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

from tests.examples.running import clashes_with, with_packages

pytestmark = pytest.mark.release
CONFIG = {
    "base_model": "model",
    "plugins": ["axolotl_mix.MixPlugin"],
    "datasets": [{"path": "mix.yaml"}],
    "max_steps": 4,
    "save_steps": 2,
    "eval_steps": 4,
    "sequence_len": 32,
    "micro_batch_size": 2,
    "gradient_accumulation_steps": 2,
    "learning_rate": 0.01,
    "optimizer": "adamw_torch",
    "bf16": False,
}


@pytest.fixture(autouse=True)
def model(folder):
    AutoTokenizer.from_pretrained("openai-community/gpt2", pad_token="<|endoftext|>").save_pretrained(folder / "model")
    size = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    LlamaForCausalLM(LlamaConfig(vocab_size=50257, **size)).save_pretrained(folder / "model")


def run(arguments, cwd):
    variables = os.environ | with_packages("axolotl") | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run([sys.executable, "-m", *arguments], cwd=cwd, env=variables, capture_output=True, text=True)


def axolotl(folder, **settings):
    (folder / "config.yaml").write_text(yaml.safe_dump(CONFIG | settings))
    return run(["axolotl.cli.train", "config.yaml"], folder)


def logs(folder, output, **settings):
    done = axolotl(folder, output_dir=output, **settings)
    assert done.returncode == 0, done.stderr[-4000:]
    history = json.loads((folder / output / "checkpoint-4/trainer_state.json").read_text())["log_history"]
    return [(log["loss"], log["data/tokens"]) for log in history if "loss" in log], history[-1]["eval_loss"]


def test_it_trains_validates_and_resumes(folder):
    steps, validation_loss = logs(folder, "whole")
    assert [tokens for _, tokens in steps] == [128, 256, 384, 512] and validation_loss < steps[0][0]
    assert logs(folder, "resumed", resume_from_checkpoint="whole/checkpoint-2") == (steps, validation_loss)


def test_its_own_packing_is_refused(folder):
    assert "can't honour sample_packing=True" in axolotl(folder, sample_packing=True).stderr


def test_our_extras_take_its_pins_and_read_buckets_with_them():
    assert clashes_with("axolotl") == []
    tests = ["tests/storage/test_remote.py", "tests/storage/test_services.py", "-k", "gcs"]
    done = run(["pytest", "-q", "-p", "no:cacheprovider", *tests], Path(__file__).parents[2])
    assert done.returncode == 0, done.stdout[-4000:]
