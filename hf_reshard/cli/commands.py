"""What each subcommand does."""

import json
import os
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hf_reshard.chain.blend.operation import Blend
from hf_reshard.cli import sample_output
from hf_reshard.cli.inputs import budget_of, listed, load, sources_of
from hf_reshard.errors import printable
from hf_reshard.hf.dataset import ShardedDataset
from hf_reshard.processes import process_pool
from hf_reshard.reports.layout import text_table
from hf_reshard.sizes import format_size, whole_number
from hf_reshard.source.indexing import build_index
from hf_reshard.source.survey import PROBE_BYTES
from hf_reshard.stages.context import ReadContext

_SHOWN_FIELDS = 20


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
        sample_output.save(drawn, output)
    else:
        sample_output.show(drawn)


def index(arguments: Namespace) -> None:
    sources = listed(arguments)
    num_proc = whole_number(arguments.num_proc or min(os.cpu_count() or 1, 16), "--num-proc", 1)
    warnings.filterwarnings("error", "The index at .* can't be written")  # elsewhere that only costs time
    with _executor(arguments) as cluster, process_pool(num_proc, cluster) as executor:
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


def _number_of_rows(dataset: ShardedDataset, count: bool) -> tuple[int, bool]:
    """The number of rows, and whether it is exact: it is where that is cheap."""
    groups = [source.files for source in sources_of(dataset)]

    def counted(files: Any) -> bool:
        numbers = [number for number, file in enumerate(files.files) if file.size]
        return len(numbers) <= 1000 and all(files.map(lambda n: files.reader(n).counted, numbers))

    op = dataset._op
    is_sized = isinstance(op, Blend) and op.rows_wanted is not None
    countable = not op.counting_packs_all and all(one.space(ReadContext()).countable for one in sources_of(dataset))
    if count or is_sized or op.size <= PROBE_BYTES or (countable and all(map(counted, groups))):
        return dataset.count(), True
    return round(sum(files.overall.rows for files in groups)), False


def inspect(arguments: Namespace) -> None:
    dataset = load(arguments)
    explanation = dataset.explain(arguments.world_size, arguments.workers)
    report = dataset.schema_report()
    rows, exact = _number_of_rows(dataset, arguments.count)
    files = [file for source in sources_of(dataset) for file in source.files.files]
    stats = dataset.describe(seed=arguments.seed, max_bytes=budget_of(arguments)) if arguments.stats else None
    if arguments.json:
        listed = [{"name": file.name, "size": file.size} for file in files]
        facts = {"files": listed, "rows": rows, "rows_exact": exact, "schema": report.to_dict()}
        print(json.dumps({**explanation.to_dict(), **facts, **({"stats": stats.to_dict()} if stats else {})}, indent=2))
        return
    shown = files if arguments.all else files[:10]
    more = [[f"... and {len(files) - len(shown)} more", ""]] if len(shown) < len(files) else []
    print(text_table(("file", "size"), [[file.name, format_size(file.size)] for file in shown] + more))
    print(f"\nrows: {rows} (exact)" if exact else f"\nrows: ~{rows} (estimated, before any filter; --count counts)")
    print(f"\n{report if arguments.all else report.in_brief(_SHOWN_FIELDS)}\n\n{explanation}")
    if stats:
        print(f"\n{stats.text(None if arguments.all else _SHOWN_FIELDS)}")
    if len(report.fields) > _SHOWN_FIELDS and not arguments.all:
        print("\n--all shows every field")
