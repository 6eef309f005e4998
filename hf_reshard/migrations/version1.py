"""What a state of format 1 says of its chain: a line of text for each step."""

from typing import Any

from hf_reshard.chain.sources import Source
from hf_reshard.migrations.identity import unsplit
from hf_reshard.migrations.steps.base import Node, trunk
from hf_reshard.seeds import derive
from hf_reshard.state.identity import Identity


def identity_of(op: Node) -> Identity:
    files = Identity.of(op.live).files
    steps = [shortened(_text(step)) for step in unsplit(op)]
    return Identity(f"{files['count']} files, {files['bytes']} bytes, {files['hash']}", steps)


def shortened(text: str) -> str:
    return text if len(text) <= 200 else f"{text[:170]}... {derive(text):016x}"


def _text(node: Any) -> str:
    op = node.live
    match node.name:
        case "load":
            return _load_text(op)
        case "table":
            return f"table(rows={len(op.dataset)})"
        case "mock":
            return f"mock({op.rows}, seq_len={op.seq_len}, vocab_size={op.vocab_size}, seed={op.seed})"
        case "map":
            removed = [f"remove_columns={op.remove!r}"] * bool(op.remove)
            dropping = " dropping the last batch" * getattr(op, "drop_last", False)
            return f"map({', '.join(_call_arguments(op.call) + removed)}){dropping}"
        case "filter":
            return f"filter({', '.join(_call_arguments(op.call))})"
        case "hash_split":
            return f"hash_split({list(op.key_columns)}, seed={op.part.seed}, {op.part.lo}:{op.part.hi})()"
        case "blocks":
            return f"blocks(seed={op.part.seed}, {op.part.lo}:{op.part.hi})"
        case "columns":
            return f"columns(select={op.select}, remove={op.remove}, rename={dict(op.rename)})"
        case "cast":
            return f"cast({list(op.target)})"
        case "skip":
            return f"skip({op.start})"
        case "take":
            return f"take({op.stop})"
        case "rows":
            return f"rows[{op.start}:{op.stop}]"
        case "shuffle":
            seed, rows, open_shards, _ = node.request
            return f"shuffle(seed={seed}, buffer_size={rows}, max_buffer_input_shards={open_shards})"
        case "reshard":
            return f"reshard(num_shards={op.chosen.num_shards}, shard_size={op.chosen.shard_size})"
        case "shard":
            return f"shard({op.parts}, {op.index}, contiguous={op.contiguous})"
        case "split_by_node":
            return "split_by_node()"
        case "lanes":
            return f"lanes({op.lanes}, batch_size={op.batch_size})"
        case "repeat":
            return f"repeat({op.times})"
        case "batch":
            return f"batch({op.batch_size}, by_column={list(op.by)}, drop_last_batch={op.drop_last})"
        case "pack":
            tokens = op.tokenizer and op.tokenizer.fingerprint()
            return (
                f"pack({op.seq_len}, {op.column!r}, tokenizer={tokens}, eos={op.eos}, shift_labels={op.shift_labels})"
            )
        case "sample":
            return f"sample({op.n}, seed={op.seed}, per_file={op.per_file}, max_bytes={op.max_bytes})"
        case "concatenate" | "side_by_side":
            return f"{op.name}({sources_text(node)})"
        case "blend":
            options = blend_options_text(op.weights, op.in_sequence, op.strategy, op.rows_wanted, op.margin)
            return f"blend({sources_text(node)}, {options}" + (f" {op.schedule}" if op.schedule else "")
    return f"{node.name}()"  # newer than this format, so it matches none of its states


def blend_options_text(weights: Any, in_sequence: bool, strategy: str, rows_wanted: int | None, margin: Any) -> str:
    how = "in sequence" if in_sequence else f"weights={weights and list(weights)}"
    return f"{how}, {strategy})" if rows_wanted is None else f"{how}, size={rows_wanted}, margin={margin})"


def sources_text(op: Node) -> str:
    return "[" + "; ".join(".".join(map(_text, trunk(source))) for source in op.inputs) + "]"


def _call_arguments(call: Any) -> list[str]:
    named = {"with_indices": call.with_indices, "input_columns": call.input_columns, "batch_size": call.batch_size}
    numbers = {key: value for key, value in sorted(call.kwargs.items()) if isinstance(value, int | float)}
    return [f"{name}={value!r}" for name, value in {**named, "fn_kwargs": numbers}.items() if value]


def _load_text(source: Source) -> str:
    row_options, options = source.row_options, source.files.options
    settings = {
        "field": options.field,
        "skiprows": options.skiprows,
        "header": None if options.header == "infer" else str(options.header),
        "rename": row_options.rename,
        "id_column": row_options.id_column,
        "drop_null": list(row_options.drop_null),
        "filters": None if row_options.filters is None else str(row_options.filters),
        "columns": row_options.columns and list(row_options.columns),
        "blocks": [[part.seed, str(part.lo), str(part.hi)] for part in source.parts],
    }
    return f"load({', '.join(f'{name}={value!r}' for name, value in settings.items() if value)})"
