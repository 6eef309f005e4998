"""The bytes that a shuffle and a resume read, and what `pack` costs beside its tokenizer."""

from functools import partial
from itertools import islice
from pathlib import Path

from tokenizers import Tokenizer

from benchmarks import DATA, bare, data
from benchmarks.loading import empty_index, ours, warm_up
from benchmarks.measure import bytes_read, drain, forked, race, spent
from benchmarks.report import faster, report


def run() -> None:
    warm_up()
    _bytes("DOCS JSONL", data.jsonl("DOCS", 400))
    _bytes("DOCS Parquet", data.parquet("DOCS", 14, 9500, 500))
    _pack("DOCS", data.jsonl("DOCS", 6))
    _pack("FLAT", data.jsonl("FLAT", 6))


def _bytes(name: str, path: Path) -> None:
    def state_at_90_percent() -> dict:
        dataset = ours(path)
        drain(islice(dataset, dataset.count() * 9 // 10))
        return dataset.state_dict()

    def shuffled(index: str) -> None:
        drain(ours(path, index_dir=index).shuffle(seed=0))

    def resumed(index: str) -> None:
        dataset = ours(path, index_dir=index)
        dataset.load_state_dict(state)
        drain(dataset)

    state = forked(state_at_90_percent)
    for what, work, target in [("a shuffled epoch", shuffled, "<= 1.1"), ("resuming at 90%", resumed, "< 0.15")]:
        read = partial(spent, partial(work, empty_index()), bytes_read)
        cold, warm = (forked(read) / data.size(path) for _ in range(2))
        report(f"{name}, bytes of {what}", warm, "x", target, f"cold {cold:.2f}")


def _pack(kind: str, path: Path) -> None:
    tokenizer = Tokenizer.from_file(str(DATA / "tokenizer.json"))
    # tokenizers 1.0 encodes with a compiled copy; before it, the fastest call was `encode_batch_fast`.
    if hasattr(tokenizer, "compile"):
        tokenizer = tokenizer.compile()
    encode_batch = getattr(tokenizer, "encode_batch_fast", tokenizer.encode_batch)
    texts = [row["text"] for row in bare.jsonl(path)]

    def encode() -> None:
        for start in range(0, len(texts), 1000):
            drain(one.ids for one in encode_batch(texts[start : start + 1000], add_special_tokens=False))

    packed = ours(path).shuffle(seed=0).pack(2048, tokenizer=str(DATA / "tokenizer.json"))
    faster(f"{kind} shuffled and packed / GPT-2's tokenizer alone", *race(partial(drain, packed), encode), ">= 0.85")
