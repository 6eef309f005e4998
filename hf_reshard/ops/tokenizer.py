"""Tokenizers as `pack` uses them: a `tokenizers` or `transformers` tokenizer, a file, or a name on the Hub."""

import contextlib
import copy
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub

_USUAL_ENDS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "<|eos|>", "[EOS]", "<EOS>", "[SEP]")


@dataclass(frozen=True, eq=False)
class Tokenizer:
    backend: Any
    eos: int | None

    def encode(self, texts: list[str]) -> list[list[int]]:
        backend = self.backend
        if not hasattr(backend, "encode_batch"):
            return backend(texts, add_special_tokens=False, verbose=False)["input_ids"]
        encode = getattr(backend, "encode_batch_fast", backend.encode_batch)
        return [encoding.ids for encoding in encode(texts, add_special_tokens=False)]

    def token_id(self, token: str) -> int | None:
        return self.backend.get_vocab().get(token)

    def fingerprint(self) -> list[int]:
        """Tells tokenizers apart in a saved state, where an offset in tokens means nothing under another."""
        return self.encode(["Shards, 42 of them."])[0]


def load_tokenizer(given: Any) -> Tokenizer:
    if isinstance(given, Tokenizer):
        return given
    named_end = None
    if isinstance(given, str | Path):
        given, named_end = _by_name(str(given))
    backend = getattr(given, "backend_tokenizer", given)
    if hasattr(backend, "encode_batch"):
        if backend.truncation or backend.padding:
            backend = copy.deepcopy(backend)
            backend.no_truncation()
            backend.no_padding()
    elif not hasattr(given, "eos_token_id"):
        raise TypeError(f"tokenizer= takes a tokenizers or transformers tokenizer, or a name, not {type(given)}")
    eos = getattr(given, "eos_token_id", None)
    if eos is None:
        vocabulary = backend.get_vocab()
        eos = next((vocabulary[token] for token in (named_end, *_USUAL_ENDS) if token in vocabulary), None)
    return Tokenizer(backend, eos)


def _by_name(name: str) -> tuple[Any, str | None]:
    try:
        import tokenizers
    except ImportError:
        raise ImportError('a tokenizer given by name needs: pip install "hf_reshard[tokenizers]"') from None

    def find(file: str) -> Path:
        if Path(name).is_file():
            return Path(name) if file == "tokenizer.json" else Path(name).with_name(file)
        return Path(name, file) if Path(name).is_dir() else Path(huggingface_hub.hf_hub_download(name, file))

    try:
        tokenizer = tokenizers.Tokenizer.from_file(str(find("tokenizer.json")))
    except Exception as error:  # tokenizers raises plain Exception
        raise ValueError(f"tokenizer {name!r} can't be loaded: {str(error).strip().splitlines()[0]}") from error
    end = None
    with contextlib.suppress(OSError, ValueError, huggingface_hub.errors.EntryNotFoundError):
        end = json.loads(find("tokenizer_config.json").read_text("utf-8")).get("eos_token")
    return tokenizer, end.get("content") if isinstance(end, dict) else end
