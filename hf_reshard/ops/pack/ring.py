"""Some documents' tokens, going round and round."""

from collections.abc import Callable, Iterator

from hf_reshard.ops.pack.tokens import Tokens
from hf_reshard.plan.seeds import derive, permutation
from hf_reshard.rows import Rows, concat


class Ring:
    """Documents are tokenised only as far as is asked for. With a `seed`, each round has them in another order."""

    def __init__(self, documents: list[Rows], tokenise: Callable[[Rows], Tokens], seed: int | None) -> None:
        self._seed, self._length = seed, 0
        self._done = [Tokens.joined([])]
        self._waiting = map(tokenise, _batches(concat(documents), seed) if documents else ())
        self._later_round = 0, self._done[0]

    def is_shorter_than(self, length: int) -> bool:
        while self._length < length and (tokens := next(self._waiting, None)) is not None:
            self._done.append(tokens)
            self._length += len(tokens.ids)
        return self._length < length

    def is_empty(self) -> bool:
        return self.is_shorter_than(1)

    def tokens(self, start: int, stop: int) -> Tokens:
        if not self.is_shorter_than(stop):
            return self._round(0).between(start, stop)
        length = self._length
        rounds = range(start // length, -(-stop // length))
        return Tokens.joined([self._round(n).between(max(start - n * length, 0), stop - n * length) for n in rounds])

    def _round(self, number: int) -> Tokens:
        [tokens] = self._done = [Tokens.joined(self._done)]
        if not number or self._seed is None:
            return tokens
        if self._later_round[0] != number:
            self._later_round = number, tokens.take(permutation(derive(self._seed, number), len(tokens.lengths)))
        return self._later_round[1]


def _batches(documents: Rows, seed: int | None) -> Iterator[Rows]:
    if seed is not None:
        documents = documents.take(permutation(seed, len(documents)))
    start, size = 0, 8
    while start < len(documents):
        yield documents.slice(start, min(start + size, len(documents)))
        start, size = start + size, min(2 * size, 1024)
