"""The examples, and the environments of the trainers that some are for."""

import json
import os
import sys
from importlib.metadata import Distribution, requires
from pathlib import Path

from packaging.requirements import Requirement

EXAMPLES = Path(__file__).parents[2] / "examples"


def with_packages(*names):
    """Variables that put the examples, and these folders that `make test-release` fills, on the path."""
    folders = [Path(sys.prefix, name) for name in names]
    assert all(folder.is_dir() for folder in folders), "run `make test-release`, which installs them"
    paths = {"PYTHONPATH": os.pathsep.join(map(str, [*folders, EXAMPLES]))}
    return paths | {"HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1", "AXOLOTL_DO_NOT_TRACK": "1", "WANDB_MODE": "disabled"}


def clashes_with(name):
    """The exact pins of a trainer that a requirement of ours, or of an extra, leaves out."""
    [trainer] = Distribution.discover(name=name, path=[str(Path(sys.prefix, name))])
    theirs = [own for own in map(Requirement, trainer.requires) if not own.marker]
    pins = {own.name.lower(): one.version for own in theirs for one in own.specifier if one.operator == "=="}
    assert pins
    ours = [own for own in map(Requirement, requires("hf_reshard")) if own.name in pins]
    return [str(own) for own in ours if pins[own.name] not in own.specifier]


def json_lines(lines):
    return (json.loads(line) for line in lines if line.startswith('{"'))
