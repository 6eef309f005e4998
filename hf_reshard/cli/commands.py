"""What each subcommand does."""

import os
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hf_reshard.cli import sampling
from hf_reshard.cli.inspecting import inspect
from hf_reshard.cli.loading import budget_of, listed, load, sources_of
from hf_reshard.errors import printable
from hf_reshard.hf.dataset import ShardedDataset
from hf_reshard.processes import pool
from hf_reshard.sizes import format_size, whole_number
from hf_reshard.source.indexing import build_index

__all__ = ["export", "index", "inspect", "push", "sample"]


@contextmanager
def _executor(arguments: Namespace) -> Iterator[Any]:
    if not arguments.scheduler:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise ImportError('--scheduler needs Dask: pip install "hf_reshard[dask]"') from None
    with Client(arguments.scheduler) as client:
        yield client.get_executor(pure=False)


def sample(arguments: Namespace) -> None:
    n = 10 if arguments.n is None and arguments.per_file is None else arguments.n
    dataset = load(arguments)
    output = arguments.output
    if output and os.path.exists(output):
        for file in (file for source in sources_of(dataset) for file in source.files.files if not file.remote):
            if os.path.samefile(file.on_storage.url, output):
                raise ValueError(f"{output} is one of the files being sampled; choose another output")
    drawn = dataset.sample(n, seed=arguments.seed, per_file=arguments.per_file, max_bytes=budget_of(arguments))
    if output:
        sampling.save(drawn, output)
    else:
        sampling.show(drawn)


def index(arguments: Namespace) -> None:
    sources = listed(arguments)
    num_proc = whole_number(arguments.num_proc or min(os.cpu_count() or 1, 16), "--num-proc", 1)
    warnings.filterwarnings("error", "The index at .* can't be written")  # elsewhere that only costs time
    with _executor(arguments) as cluster, pool(num_proc, cluster) as executor:
        for source in sources:
            rows = build_index(source.files, source.nested, executor)
            print(f"indexed {len(source.files.files)} file(s), {format_size(source.size)}, {rows} rows")


def _prepared(arguments: Namespace, target: str | None, flag: str) -> tuple[ShardedDataset, str]:
    if target is None:
        if len(arguments.data) < 2 or os.path.isfile(arguments.data[-1]):
            raise ValueError(f"say where the rows go, with {flag}")
        target = arguments.data.pop()
    if arguments.seq_len is None and (arguments.tokenizer or arguments.eos):
        raise ValueError("--tokenizer and --eos need --seq-len")
    dataset = load(arguments)
    if arguments.sample is not None:
        dataset = dataset.sample(arguments.sample, seed=arguments.seed, max_bytes=budget_of(arguments))
    if arguments.limit is not None:
        dataset = dataset.take(arguments.limit)
    if arguments.seq_len is not None:
        eos = arguments.eos
        eos = eos and (int(eos) if eos.isdigit() else eos.lower() != "none" and eos)
        dataset = dataset.pack(arguments.seq_len, tokenizer=arguments.tokenizer, column=arguments.text_column, eos=eos)
    return dataset, target


def export(arguments: Namespace) -> None:
    dataset, path = _prepared(arguments, arguments.output, "-o")
    with _executor(arguments) as executor:
        dataset.export(
            path,
            format=arguments.to,
            shard_size=arguments.shard_size,
            compression=arguments.compression,
            num_proc=arguments.num_proc,
            executor=executor,
            resume=arguments.resume,
            overwrite=arguments.overwrite,
            storage_options=arguments.storage_options,
        )


def push(arguments: Namespace) -> None:
    dataset, repo = _prepared(arguments, arguments.repo, "--repo")
    with _executor(arguments) as executor:
        commit = dataset.push_to_hub(
            repo,
            config_name=arguments.to_config,
            split=arguments.to_split or str(dataset.split).partition("[")[0].partition("+")[0],
            private=arguments.private,
            max_shard_size=arguments.max_shard_size,
            num_proc=arguments.num_proc,
            executor=executor,
        )
    print(printable(str(commit.commit_url)))
