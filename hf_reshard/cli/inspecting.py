"""`hf-reshard inspect`."""

import json
from argparse import Namespace
from typing import Any

from hf_reshard.chain.blend.operation import Blend
from hf_reshard.cli.loading import budget_of, load, sources_of
from hf_reshard.hf.dataset import ShardedDataset
from hf_reshard.reports.layout import text_table
from hf_reshard.sizes import format_size
from hf_reshard.source.probe import PROBE_BYTES
from hf_reshard.stages.context import ReadContext

_SHOWN_FIELDS = 20


def _rows(dataset: ShardedDataset, count: bool) -> tuple[int, bool]:
    """The number of rows, and whether it is exact: it is where that is cheap."""
    groups = [source.files for source in sources_of(dataset)]

    def counted(files: Any) -> bool:
        numbers = [number for number, file in enumerate(files.files) if file.size]
        return len(numbers) <= 1000 and all(files.map(lambda n: files.reader(n).counted, numbers))

    op = dataset._op
    is_sized = isinstance(op, Blend) and op.rows_wanted is not None
    countable = not op.counting_packs_all and all(one.space(ReadContext()).countable for one in sources_of(dataset))
    if count or is_sized or op.size <= PROBE_BYTES or countable and all(map(counted, groups)):
        return dataset.count(), True
    return round(sum(files.overall.rows for files in groups)), False


def inspect(arguments: Namespace) -> None:
    dataset = load(arguments)
    explanation, report = dataset.explain(arguments.world_size, arguments.workers), dataset.schema_report()
    rows, exact = _rows(dataset, arguments.count)
    files = [file for source in sources_of(dataset) for file in source.files.files]
    stats = dataset.describe(seed=arguments.seed, max_bytes=budget_of(arguments)) if arguments.stats else None
    if arguments.json:
        listed = [{"name": file.name, "size": file.size} for file in files]
        facts = {"files": listed, "rows": rows, "rows_exact": exact, "schema": report.to_dict()}
        print(json.dumps({**explanation.to_dict(), **facts, **({"stats": stats.to_dict()} if stats else {})}, indent=2))
        return
    shown = files if arguments.all else files[:10]
    more = [[f"... and {len(files) - len(shown)} more", ""]] * (len(shown) < len(files))
    print(text_table(("file", "size"), [[file.name, format_size(file.size)] for file in shown] + more))
    print(f"\nrows: {rows} (exact)" if exact else f"\nrows: ~{rows} (estimated, before any filter; --count counts)")
    print(f"\n{report if arguments.all else report.in_brief(_SHOWN_FIELDS)}\n\n{explanation}")
    if stats:
        print(f"\n{stats.text(None if arguments.all else _SHOWN_FIELDS)}")
    if len(report.fields) > _SHOWN_FIELDS and not arguments.all:
        print("\n--all shows every field")
