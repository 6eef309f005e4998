"""`ShardedDataset.pack`."""

from __future__ import annotations

from typing import Any, Self

from hf_reshard.chain.pack import pack
from hf_reshard.hf.chaining import Chaining


class Packing(Chaining):
    def pack(
        self,
        seq_len: int,
        *,
        tokenizer: Any = None,
        column: str | None = None,
        eos: int | str | bool | None = None,
        shift_labels: bool = False,
        columns: str | list[str] | None = None,
        strategy: str = "wrap",
        overflow: str | None = None,
        boundaries: bool = False,
        bos: int | str | None = None,
        keep: str | list[str] | None = None,
    ) -> Self:
        """Rows of `seq_len` `input_ids`, each made of several documents.

        Args:
            seq_len: Tokens in a row: exactly so many under "wrap", and at most so many under "best_fit".
            tokenizer: A `tokenizers` or `transformers` object, a file, a folder or a Hub name, if the rows are text.
            column: The text or token ids; by default "text" with a tokenizer, and "input_ids" without.
            eos: A token or id to end each document with, or False. By default the tokenizer's, for text.
            shift_labels: Whether to add `labels`: the token that follows each one.
            columns: Lists with a value for each token, such as ["input_ids", "labels"], to be packed in step.
            strategy: "wrap" cuts documents where a row ends. "best_fit" keeps them whole.
            overflow: Under "best_fit", "split", "truncate" or "drop" a longer document. By default it is an error.
            boundaries: Whether to add `position_ids`, which restart at each document, and `seq_lengths`. No label is
                then learnt from another document.
            bos: A token or id to begin each document with.
            keep: Other columns, whose values are listed for the documents in each row.
        """
        options = {name: value for name, value in locals().items() if name != "self"}
        return self._then(pack(self._op, **options))
