"""Some documents' tokens, going round and round."""

from collections.abc import Callable, Iterator

import numpy as np

from hf_reshard.ops.pack.tokens import Tokens
from hf_reshard.plan.seeds import derive, permutation
from hf_reshard.rows import Rows, concat


class Ring:
    """Documents are tokenised only as far as is asked for. With a `seed`, each round has them in another order."""

    def __init__(self, documents: list[Rows], tokenise: Callable[[Rows], Tokens], seed: int | None) -> None:
        self._seed, self._length = seed, 0
        self._done = [Tokens(np.empty(0, np.int32), np.empty(0, np.int64))]
        self._waiting = map(tokenise, _batches(concat(documents), seed) if documents else ())
        self._later_round = 0, self._done[0].ids

    def is_shorter_than(self, length: int) -> bool:
        while self._length < length and (tokens := next(self._waiting, None)) is not None:
            self._done.append(tokens)
            self._length += len(tokens.ids)
        return self._length < length

    def is_empty(self) -> bool:
        return self.is_shorter_than(1)

    def tokens(self, start: int, stop: int) -> np.ndarray:
        if not self.is_shorter_than(stop):
            return self._round(0)[start:stop]
        length = self._length
        rounds = range(start // length, -(-stop // length))
        return np.concatenate([self._round(n)[max(start - n * length, 0) : stop - n * length] for n in rounds])

    def _round(self, number: int) -> np.ndarray:
        if len(self._done) > 1:
            self._done = [Tokens(*map(np.concatenate, zip(*self._done, strict=True)))]
        [(ids, lengths)] = self._done
        if not number or self._seed is None:
            return ids
        if self._later_round[0] != number:
            order = permutation(derive(self._seed, number), len(lengths))
            moves = (np.cumsum(lengths) - lengths)[order] - (np.cumsum(lengths[order]) - lengths[order])
            self._later_round = number, ids[np.arange(len(ids)) + np.repeat(moves, lengths[order])]
        return self._later_round[1]


def _batches(documents: Rows, seed: int | None) -> Iterator[Rows]:
    if seed is not None:
        documents = documents.take(permutation(seed, len(documents)))
    start, size = 0, 8
    while start < len(documents):
        yield documents.slice(start, min(start + size, len(documents)))
        start, size = start + size, min(2 * size, 1024)
