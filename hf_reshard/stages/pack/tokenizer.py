"""Tokenizers as `pack` uses them: a `tokenizers` or `transformers` tokenizer, a file, or a name on the Hub."""

import copy
import json
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError

from hf_reshard.stages.pack.tokens import Tokens, lengths_of

_CONFIG = "tokenizer_config.json"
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
        # From tokenizers 1.0 on, ids can be had as an array. Narrowing them as they are joined saves three passes.
        if hasattr(encodings[0], "ids_dlpack"):
            arrays = [np.from_dlpack(encoding.ids_dlpack) for encoding in encodings]
            return Tokens(np.concatenate(arrays, dtype=np.int32), lengths_of(arrays))
        return Tokens.of_lists([encoding.ids for encoding in encodings])

    def token_id(self, *tokens: str | None) -> int | None:
        """Of the first of `tokens` that is in the vocabulary."""
        vocabulary = self._backend.get_vocab()
        return next((vocabulary[token] for token in tokens if token in vocabulary), None)

    def fingerprint(self) -> list[int]:
        """Tells tokenizers apart in a saved state, where an offset in tokens means nothing under another."""
        return self.encode(["Shards, 42 of them."]).ids.tolist()


def load_tokenizer(given: Any, token: str | bool | None = None, needs_end: bool = True) -> Tokenizer:
    """From what the user gave as `tokenizer=`. Truncation and padding are off. `token` is for the Hub."""
    if isinstance(given, Tokenizer):
        return given
    named_end = None
    if isinstance(given, str | Path):
        given, named_end = _by_name(str(given), token), _named_end(str(given), token) if needs_end else None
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


def _by_name(name: str, token: str | bool | None) -> Any:
    try:
        import tokenizers
    except ImportError:
        raise ImportError('a tokenizer given by name needs: pip install "hf_reshard[tokenizers]"') from None
    try:
        return tokenizers.Tokenizer.from_file(str(_find(name, "tokenizer.json", token)))
    except Exception as error:  # tokenizers raises plain Exception
        raise ValueError(f"tokenizer {name!r} can't be loaded: {_first_line(error)}") from error


def _named_end(name: str, token: str | bool | None) -> str | None:
    """The end token in the tokenizer's config. Only a config that is known not to exist may be done without."""
    try:
        end = json.loads(_find(name, _CONFIG, token).read_text("utf-8")).get("eos_token")
    except RemoteEntryNotFoundError:
        return None
    except LocalEntryNotFoundError as error:
        # The Hub didn't answer. The cache gives a marker, not a path, for a file that an earlier answer ruled out.
        if not isinstance(huggingface_hub.try_to_load_from_cache(name, _CONFIG), str | None):
            return None
        raise ConnectionError(
            f"tokenizer {name!r}: {_CONFIG}, which names its end token, can't be fetched "
            f"({_first_line(error.__cause__ or error)}); try again, or pass eos="
        ) from error
    except FileNotFoundError:
        return None
    except (ValueError, AttributeError) as error:
        raise ValueError(f"tokenizer {name!r}: its {_CONFIG} is damaged ({error}); mend it, or pass eos=") from error
    return end.get("content") if isinstance(end, dict) else end


def _find(name: str, file: str, token: str | bool | None) -> Path:
    if Path(name).is_file():
        return Path(name) if file == "tokenizer.json" else Path(name).with_name(file)
    return Path(name, file) if Path(name).is_dir() else Path(huggingface_hub.hf_hub_download(name, file, token=token))


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]
