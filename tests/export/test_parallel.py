"""Chains whose parts must first be found are still written by all workers, with the same rows in the same order."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import datasets
import pytest

from hf_reshard import blend
from tests.export.chains import parquet_rows
from tests.servers.hub import serve_hub


def odd(batch):
    return [number % 2 for number in batch["id"]]


CHAINS = {
    "filter, take": lambda d: d.filter(lambda row: row["id"] % 3).take(1500),
    "filter, skip": lambda d: d.filter(lambda row: row["id"] % 3).skip(100),
    "two filters": lambda d: d.filter(lambda row: row["id"] % 3).filter(odd, batched=True, batch_size=70).take(900),
    "a filter that changes rows": lambda d: d.filter(lambda row: row.update(text="new") or row["id"] % 3).take(1500),
    "shuffle": lambda d: d.shuffle(seed=1, buffer_size=100),
    "filter, shuffle, take": lambda d: d.filter(lambda row: row["id"] % 3).shuffle(seed=1).take(1500),
    "blend": lambda d: blend([d, d.skip(9)], [1, 2], seed=0, stopping_strategy="all_exhausted"),
    "sized blend": lambda d: blend([d, d.skip(9)], [1, 2], sizes=2000, schedule={500: [3, 1]}),
    "repeat": lambda d: d.take(1000).repeat(2),
}


@pytest.mark.parametrize("name", CHAINS)
@pytest.mark.release
def test_processes(corpus, tmp_path, name):
    chain = CHAINS[name](corpus)
    chain.set_epoch(1)
    chain.map(lambda row: {"process": os.getpid()}).export(tmp_path / "out", shard_size="10kB", num_proc=2)
    rows = parquet_rows(tmp_path / "out")
    assert os.getpid() not in {row.pop("process") for row in rows} and rows == list(chain)


@pytest.mark.parametrize("name", ["filter, take", "shuffle", "blend"])
def test_a_push_uses_both_processes(corpus, tmp_path, name):
    (met := tmp_path / "met").mkdir()

    def wait_for_the_other(row):
        (met / str(os.getpid())).touch()
        deadline = time.monotonic() + 60
        while len(os.listdir(met)) < 2:
            assert time.monotonic() < deadline, "only one process writes"
            time.sleep(0.01)

    chain = CHAINS[name](corpus)
    with serve_hub():
        chain.map(wait_for_the_other).push_to_hub("me/x", max_shard_size="20kB", num_proc=2)
        pushed = datasets.load_dataset("me/x", split="train", cache_dir=str(tmp_path / "cache"))
    assert str(os.getpid()) not in os.listdir(met) and list(pushed) == list(chain)


def test_an_executor_shares_the_scan_and_a_later_map_runs_once(corpus, tmp_path):
    filtered, mapped = tmp_path / "filtered", tmp_path / "mapped"

    def logged(path):
        with open(path, "a") as log:
            return log.write(".")

    chain = corpus.filter(lambda row: logged(filtered) and row["id"] % 2).take(1000)
    with ThreadPoolExecutor(2) as executor:
        chain.map(lambda row: {"n": logged(mapped)}).export(tmp_path / "out", shard_size="10kB", executor=executor)
    assert [row["id"] for row in parquet_rows(tmp_path / "out")] == list(range(1, 2000, 2))
    assert filtered.stat().st_size <= 2.3 * 2000 and mapped.stat().st_size < 1100
