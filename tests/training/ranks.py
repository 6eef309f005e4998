"""Running a script or tests on real ranks, and what such tests need."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import torch.distributed as dist

from tests.helpers import load, write

HERE = Path(__file__).parent


def rank():
    return dist.get_rank() if dist.is_initialized() else 0


def rank_count():
    return dist.get_world_size() if dist.is_initialized() else 1


def gathered(value):
    """Every rank's."""
    found = [value] * rank_count()
    if dist.is_initialized():
        dist.all_gather_object(found, value)
    return found


def shared(path, rows, **options):
    """A dataset of `rows`, in a file that the first rank writes for all."""
    if rank() == 0:
        write(path, rows)
    gathered(None)
    return load(path, **options)


def torchrun(script, folder, scenarios, ranks=2, succeeds=True):
    return launch([str(HERE / script), str(folder), *scenarios], ranks, succeeds).stderr


def pytest_on_ranks(ranks, *arguments):
    """The tests that are marked `ranks`."""
    options = ["-q", "-x", "-m", "ranks", "-p", "no:cacheprovider", "--tb=short", "-W", "ignore"]
    done = launch(["-m", "pytest", *options, *arguments], ranks, True, cwd=HERE)
    assert done.stdout.count(" passed") == ranks, done.stdout


def launcher(ranks):
    """The start of a command that runs on ranks of this machine, and its variables."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1"]
    return [*command, f"--master-port={port}"], os.environ | {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]}


def launch(arguments, ranks, succeeds=True, cwd=None, variables=None):
    command, own = launcher(ranks)
    options = {"env": own | (variables or {}), "cwd": cwd, "start_new_session": True}
    done = subprocess.run([*command, *arguments], capture_output=True, text=True, timeout=400, **options)
    assert (done.returncode == 0) == succeeds, done.stdout[-6000:] + done.stderr[-6000:]
    return done


def reports(folder, name):
    return [json.loads(path.read_text()) for path in sorted(folder.glob(f"{name}-*.json"))]
