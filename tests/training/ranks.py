"""Running a script on real ranks."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path


def torchrun(script, folder, scenarios, ranks=2, succeeds=True):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1"]
    command += [f"--master-port={port}", str(Path(__file__).with_name(script)), str(folder), *scenarios]
    loopback = {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]}
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=300, env=os.environ | loopback, start_new_session=True
    )
    assert (done.returncode == 0) == succeeds, done.stderr[-6000:]
    return done.stderr


def reports(folder, name):
    return [json.loads(path.read_text()) for path in sorted(folder.glob(f"{name}-*.json"))]
