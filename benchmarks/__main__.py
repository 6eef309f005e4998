"""Runs each suite in a process of its own, with an empty cache and a stand-in Hub on loopback."""

import argparse
import os
import subprocess
import sys
import tempfile
import time

from huggingface_hub import hf_hub_download

from benchmarks import DATA
from tests.servers.hub import serve_hub

SUITES = [
    *("rows", "formats", "peers", "schema", "shares", "shuffle", "training", "pages", "memory"),
    *("chains", "pipeline", "resume", "epochs", "progress", "indexed", "files", "remote", "starts"),
    *("tars", "sample", "export", "scale"),
]


def run(suite: str, quick: bool) -> int:
    print(f"\n{suite}", flush=True)
    if suite in ("chains", "pipeline") and not (DATA / "tokenizer.json").exists():
        hf_hub_download("openai-community/gpt2", "tokenizer.json", local_dir=DATA)
    start = time.perf_counter()
    with serve_hub(point_clients=False) as hub, tempfile.TemporaryDirectory(prefix="hf-reshard-bench-") as scratch:
        settings = {"HF_ENDPOINT": hub.url, "HF_TOKEN": hub.token, "HF_HOME": scratch, "TMPDIR": scratch}
        settings |= {"HF_DATASETS_CACHE": f"{scratch}/datasets", "BENCHMARKS_QUICK": "1" if quick else ""}
        command = [sys.executable, "-c", f"from benchmarks.suites.{suite} import run; run()"]
        status = subprocess.run(command, env=os.environ | settings).returncode
    print(f"  ({'FAILED after ' if status else ''}{time.perf_counter() - start:.0f} s)", flush=True)
    return status


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description="Print each figure beside its target. Fails on an error, not on a miss."
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="a tenth of the data and one run: a check, not a result")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no suite {', '.join(sorted(unknown))}; choose from {', '.join(SUITES)}")
    statuses = [run(suite, arguments.quick) for suite in arguments.suites or SUITES]
    return int(any(statuses))


if __name__ == "__main__":
    sys.exit(main())
