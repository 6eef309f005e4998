import os
import signal
import subprocess
import sys
from itertools import takewhile
from statistics import mean

import psutil
import pytest

from tests.examples.running import EXAMPLES, json_lines
from tests.training.ranks import launch, launcher

pytestmark = pytest.mark.release
ARGUMENTS = [str(EXAMPLES / "pretrain.py"), "mix.yaml", "run"]


def killed_after(step, ranks, folder):
    command, variables = launcher(ranks)
    with subprocess.Popen(command + ARGUMENTS, cwd=folder, env=variables, stdout=subprocess.PIPE, text=True) as job:
        logs = list(takewhile(lambda log: log["step"] <= step, json_lines(job.stdout)))
        for process in [job, *psutil.Process(job.pid).children(recursive=True)]:
            os.kill(process.pid, signal.SIGKILL)
    return logs


def trained(folder, ranks, *flags):
    return list(json_lines(launch([*ARGUMENTS, *flags], ranks, cwd=folder).stdout.splitlines()))


def test_a_run_anneals_is_killed_resumes_on_fewer_ranks_and_replays_and_skips_a_step(folder):
    first = killed_after(6, 3, folder)
    second = trained(folder, 2, "--steps", "22")
    assert [log["step"] for log in first + second] == [*range(1, 7), *range(6, 23)]
    assert [log["data/rows"] for log in first[:5] + second] == [*range(12, 61, 12), *range(68, 197, 8)]
    assert [first[4][f"data/{name}/rows"] for name in ("web", "code", "math")] == pytest.approx([42, 12, 6], abs=2)
    at_180 = second[-3]  # the ramp's 120 rows have the mean of its two ends
    assert [at_180[f"data/{name}/rows"] for name in ("web", "code", "math")] == pytest.approx([96, 48, 36], abs=3)
    for name in ("web", "code", "math"):
        assert at_180[f"validation/{name}"] < first[4][f"validation/{name}"]

    command = [sys.executable, *ARGUMENTS, "--replay", "2"]
    rows = list(json_lines(subprocess.check_output(command, cwd=folder, text=True).splitlines()))
    losses = {step: mean(row["loss"] for row in rows if row["step"] == step) for step in (21, 22)}
    assert len(rows) == 16 and losses[21] == pytest.approx(second[-2]["loss"], abs=1e-4)
    assert {one["file"].split("/")[-2] for row in rows for one in row["documents"]} == {"web", "code", "math"}

    [skipping] = trained(folder, 2, "--steps", "21", "--skip", "1")
    assert skipping["loss"] == pytest.approx(losses[22], abs=1e-4) != losses[21]
    assert (skipping["data/skipped_steps"], skipping["data/rows"]) == (1, 196)
