"""Tests that are marked `ranks` hold on any number of ranks. test_jobs.py runs them again under torchrun."""

import os
from pathlib import Path

import pytest
import torch.distributed as dist

from tests.training.ranks import gathered


@pytest.fixture(scope="session", autouse=True)
def process_group():
    if "TORCHELASTIC_RUN_ID" in os.environ:
        dist.init_process_group("gloo")
    yield
    if dist.is_initialized():
        dist.barrier()


@pytest.fixture
def folder(tmp_path):
    """The same on all ranks."""
    return Path(gathered(str(tmp_path))[0])
