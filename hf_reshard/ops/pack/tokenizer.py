"""Tokenizers as `pack` uses them: a `tokenizers` or `transformers` tokenizer, a file, or a name on the Hub."""

import contextlib
import copy
import json
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np

from hf_reshard.ops.pack.tokens import Tokens

_USUAL_ENDS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "<|eos|>", "[EOS]", "<EOS>", "[SEP]")


@dataclass(frozen=True, eq=False)
class Tokenizer:
    """One interface to every kind of tokenizer, which can be pickled."""

    source: Any  # a tokenizer object; or from tokenizers 1.0 on, its JSON, since compiled ones can't be pickled
    eos: int | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Tokenizer, (self.source, self.eos)

    @cached_property
    def _backend(self) -> Any:
        if not isinstance(self.source, str):
            return self.source
        import tokenizers

        return tokenizers.Tokenizer.from_str(self.source).compile()

    def encode(self, texts: list[str]) -> Tokens:
        backend = self._backend
        if not hasattr(backend, "encode_batch"):
            return Tokens.of_lists(backend(texts, add_special_tokens=False, verbose=False)["input_ids"])
        encode = getattr(backend, "encode_batch_fast", backend.encode_batch)
        if hasattr(backend, "decode_tokens"):
            encode = partial(encode, padding=None, truncation=None)
        encodings = encode(texts, add_special_tokens=False)
        # From tokenizers 1.0 on, ids can be had as an array.
        if hasattr(encodings[0], "ids_dlpack"):
            return Tokens.of_arrays([np.from_dlpack(encoding.ids_dlpack) for encoding in encodings])
        return Tokens.of_lists([encoding.ids for encoding in encodings])

    def token_id(self, *tokens: str | None) -> int | None:
        """Of the first of `tokens` that is in the vocabulary."""
        vocabulary = self._backend.get_vocab()
        return next((vocabulary[token] for token in tokens if token in vocabulary), None)

    def fingerprint(self) -> list[int]:
        """Tells tokenizers apart in a saved state, where an offset in tokens means nothing under another."""
        return self.encode(["Shards, 42 of them."]).ids.tolist()


def load_tokenizer(given: Any) -> Tokenizer:
    """From what the user gave as `tokenizer=`. Truncation and padding are off."""
    if isinstance(given, Tokenizer):
        return given
    named_end = None
    if isinstance(given, str | Path):
        given, named_end = _by_name(str(given))
    source = getattr(given, "backend_tokenizer", given)
    if hasattr(source, "compile"):
        source = source.to_str()
    elif hasattr(source, "no_truncation"):
        if source.truncation or source.padding:
            source = copy.deepcopy(source)
            source.no_truncation()
            source.no_padding()
    elif not hasattr(source, "encode_batch") and not hasattr(given, "eos_token_id"):
        raise TypeError(f"tokenizer= takes a tokenizers or transformers tokenizer, or a name, not {type(given)}")
    eos = getattr(given, "eos_token_id", None)
    return Tokenizer(source, Tokenizer(source).token_id(named_end, *_USUAL_ENDS) if eos is None else eos)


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
