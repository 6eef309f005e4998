"""The command's flags and help. Nothing heavy is imported here."""

import argparse
import json
from typing import Any, NoReturn

from hf_reshard import __version__
from hf_reshard.errors import printable

_EXAMPLES = {
    "inspect": ["'corpus/*.jsonl' --world-size 8 --workers 4", "HuggingFaceFW/fineweb --config sample-10BT --json"],
    "sample": ["'s3://bucket/corpus/**/*.parquet' -n 1000 --seed 1 -o sample.jsonl", "corpus/ --per-file 2"],
    "index": ["'corpus/*.jsonl.gz' --num-proc 8 --index-dir s3://bucket/index"],
    "export": [
        "'corpus/*.jsonl' -o mds/ --format mds --compression zstd --tokenizer openai-community/gpt2 --seq-len 2048"
    ],
    "push": ["'corpus/*.jsonl' --repo me/corpus --rename content=text --limit 1000000"],
}
_SUMMARIES = {
    "inspect": "show files, rows, the unified schema, and each consumer's share",
    "sample": "draw random rows from across all files",
    "index": "store counts, schema, rows' places and seek points for later runs",
    "export": "write the rows as Parquet, JSON Lines, MDS, Megatron or WebDataset files",
    "push": "upload the rows to a dataset repository on the Hub",
}
LOADER_OPTIONS = (
    *("format", "columns", "filters", "id_column", "drop_null", "schema", "nested", "partitioning", "on_bad_rows"),
    *("max_row_bytes", "index_dir", "cache", "cache_size", "field", "sep", "names", "skiprows", "decimal", "encoding"),
    *("quoting", "escapechar", "comment"),
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {printable(message)} (see --help)\n")


def _names(text: str) -> list[str]:
    return text.split(",")


def _pair(text: str) -> tuple[str, str]:
    if "=" not in text:
        raise argparse.ArgumentTypeError(f"{text!r} must be OLD=NEW")
    old, _, new = text.partition("=")
    return old, new


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:  # the text may hold a credential, so it isn't repeated
        raise argparse.ArgumentTypeError(f"not valid JSON: {error}") from None


def _add_loading(command: argparse.ArgumentParser, writes: bool) -> None:
    command.add_argument(
        "data", nargs="+", metavar="DATA", help="files, patterns, folders, URLs, a Hub name, or a YAML file of a blend"
    )
    command.add_argument("--debug", action="store_true", help="show a traceback on error")
    add = command.add_argument_group("loading").add_argument
    add("--config", help="a Hub dataset's config")
    add("--split", help="a Hub dataset's or a blend's split, or a slice such as 'train[:1%%]' (default: train)")
    add("--revision", help="a Hub dataset's branch, tag or commit")
    # For `export`, --format is what it writes, as in export(format=).
    flags = ["--input-format"] if writes else ["--format", "--input-format"]
    add(*flags, dest="format", help="such as jsonl, csv, text or parquet (default: detect)")
    add("--columns", type=_names, metavar="A,B")
    add("--filters", type=_json, metavar="JSON", help="""such as '[["lang", "=", "en"]]'""")
    add("--rename", type=_pair, action="append", metavar="OLD=NEW")
    add("--id-column", metavar="NAME")
    add("--drop-null", type=_names, action="extend", metavar="A,B")
    add("--schema", choices=["auto", "full"])
    add("--nested", choices=["auto", "exact", "union"], help="which JSON objects whose keys differ come as written")
    add("--partitioning", choices=["hive"])
    add("--on-bad-rows", choices=["error", "warn", "skip"])
    add("--max-row-bytes", metavar="SIZE")
    add("--index-dir", metavar="URL")
    add("--cache", metavar="FOLDER", help="keep the remote bytes that are read")
    add("--cache-size", metavar="SIZE")
    add("--storage-options", type=_json, metavar="JSON", help="for fsspec, such as an S3 endpoint_url")
    add("--field", help="the key of a .json file that holds the rows")
    add("--sep", "--delimiter")
    add("--header", metavar="ROW", help="the number of a CSV's header row, or 'none'")
    add("--names", type=_names, metavar="A,B", help="a CSV's column names")
    add("--skiprows", type=int, metavar="N")
    add("--quotechar", metavar="CHAR", help="or 'none'")
    add("--quoting", type=int, choices=[0, 1, 3], help="3 if quotes are plain text")
    add("--escapechar", metavar="CHAR")
    add("--comment", metavar="CHAR", help="what starts a comment in a CSV")
    add("--decimal")
    add("--encoding")


def _add_sampling(add: Any) -> None:
    add("--seed", type=int, default=0)
    add("--max-bytes", default="1GB", metavar="SIZE", help="the most a sample reads, or 'none' (default: 1GB)")


def _add_workers(command: argparse.ArgumentParser) -> None:
    command.add_argument("--num-proc", type=int, metavar="N", help="processes on this machine")
    command.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler to run on")


def _add_steps(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("steps, in this order").add_argument
    add("--sample", type=int, metavar="N", help="a random sample of N rows")
    _add_sampling(add)
    add("--limit", type=int, metavar="N", help="the first N rows")
    add("--tokenizer", metavar="NAME", help="a name on the Hub, a folder or a tokenizer.json")
    add("--seq-len", type=int, metavar="N", help="pack to rows of N tokens")
    add("--eos", help="the token or id that ends a document, or 'none' (default: the tokenizer's)")
    add("--text-column", metavar="NAME", help="the column to pack (default: text, or input_ids)")
    _add_workers(command)


def _examples(names: Any) -> str:
    return "examples:\n" + "\n".join(f"  hf-reshard {name} {line}" for name in names for line in _EXAMPLES[name])


def parser() -> argparse.ArgumentParser:
    raw = argparse.RawDescriptionHelpFormatter
    top = _Parser(
        "hf-reshard",
        description="Look at, index and convert raw datasets.",
        epilog=_examples(_EXAMPLES),
        formatter_class=raw,
    )
    top.add_argument("--version", action="version", version=__version__)
    group = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands = {
        name: group.add_parser(name, help=summary, description=summary, epilog=_examples([name]), formatter_class=raw)
        for name, summary in _SUMMARIES.items()
    }
    add = commands["inspect"].add_argument
    add("--world-size", type=int, default=1, metavar="N")
    add("--workers", type=int, default=1, metavar="N", help="DataLoader workers a rank")
    add("--count", action="store_true", help="count the rows exactly, even if that takes a scan")
    add("--stats", action="store_true", help="estimate each column's nulls, spread and commonest values from a sample")
    _add_sampling(add)
    add("--all", action="store_true", help="show every file and field, not only a screenful")
    add("--json", action="store_true", help="print JSON, for scripts")
    add = commands["sample"].add_argument
    add("-n", type=int, metavar="N", help="rows to draw (default: 10)")
    add("--per-file", type=int, metavar="K", help="K rows from every file, rather than a fair sample")
    _add_sampling(add)
    add("-o", "--output", metavar="FILE", help="a .parquet, .csv or .html file; any other gets JSON Lines")
    _add_workers(commands["index"])
    add = commands["export"].add_argument
    add("-o", "--output", metavar="PATH", help="a folder or URL (default: the last DATA argument, as with cp)")
    add(
        "--format",
        dest="to",
        choices=["parquet", "jsonl", "mds", "megatron", "webdataset"],
        default="parquet",
        help="what to write",
    )
    add("--shard-size", default="500MB", metavar="SIZE")
    add("--compression")
    add("--resume", action="store_true", help="go on with an export that was stopped")
    add("--overwrite", action="store_true", help="replace an export of other files or steps")
    add = commands["push"].add_argument
    add("--repo", metavar="OWNER/NAME", help="default: the last DATA argument")
    add("--to-config", default="default", metavar="NAME")
    add("--to-split", metavar="NAME")
    add("--private", action="store_true", default=None)
    add("--max-shard-size", metavar="SIZE")
    for name, command in commands.items():
        if name in ("export", "push"):
            _add_steps(command)
        _add_loading(command, writes=name == "export")
    return top
