"""The methods of `ShardedDataset` that draw samples, make splits, and give rows by number."""

from __future__ import annotations

from fractions import Fraction
from typing import Any, Self

from hf_reshard.chain import splits
from hf_reshard.chain.blend.operation import Blend
from hf_reshard.chain.op import Op, stacked, unstacked
from hf_reshard.chain.sample.operation import Sample
from hf_reshard.chain.split_steps import Key
from hf_reshard.hf import _compat
from hf_reshard.hf.dataset_dict import ShardedDatasetDict
from hf_reshard.hf.indexed import IndexedDataset
from hf_reshard.hf.steps import Steps
from hf_reshard.sizes import parse_size, whole_number


class Subsets(Steps):
    def sample(
        self, n: int | None = None, *, seed: int = 0, per_file: int | None = None, max_bytes: int | str | None = "1GB"
    ) -> Self:
        """Distinct rows in random order, drawn from all files. They are the same for a seed in any layout.

        Args:
            n: How many rows, each with the same chance. A smaller dataset gives all of its rows.
            seed: Chooses the sample.
            per_file: Take this many rows from every file instead, which finds odd files but isn't fair.
            max_bytes: About the most to read, such as "1GB". With None the sample is exactly uniform at any cost.
        """
        if n is None and per_file is None:
            raise ValueError("sample() needs n, or per_file")
        n = None if n is None else whole_number(n, "n")
        per_file = None if per_file is None else whole_number(per_file, "per_file", 1)
        budget = None if max_bytes is None else parse_size(max_bytes, "max_bytes")
        return self.take(0) if n == 0 else self._then(Sample(self._op, n, whole_number(seed, "seed"), per_file, budget))

    def indexed(self) -> IndexedDataset:
        """A map-style dataset over the same files, with no copy: `len()`, and `[i]`, slices and lists of numbers.

        Row `i` is the `i`th row of iterating this epoch. Finding the rows takes a scan, which the index keeps.
        """
        return IndexedDataset(self._plan, self.epoch, self._formatter)

    def make_splits(
        self, weights: Any, *, by: str = "blocks", key: Key | None = None, seed: int = 0
    ) -> ShardedDatasetDict:
        """Disjoint splits, as a `ShardedDatasetDict`.

        Args:
            weights: A dict from names to weights, or text such as "98,1,1" for train, validation and test.
            by: "blocks" takes random stretches of each file, with no scan, so sizes are approximate. "rows" cuts
                the dataset in order, and counts it first. "hash" keeps rows with one `key` together.
            key: For "hash": a column, a list of columns, or a function of a row.
            seed: Chooses the blocks, or the hash.
        """
        return self._splits(splits.make_splits(self._op, weights, by, key, whole_number(seed, "seed")))

    def train_test_split(self, test_size: float | int, seed: int = 0) -> ShardedDatasetDict:
        """The splits "train" and "test".

        Args:
            test_size: A fraction, which is met approximately by random blocks, or an exact number of shuffled rows.
            seed: Chooses the rows.
        """
        if isinstance(test_size, float):
            if not 0 < test_size < 1:
                raise ValueError(f"test_size={test_size} must be a fraction between 0 and 1, or a number of rows")
            part = Fraction(str(test_size))
            return self.make_splits({"train": 1 - part, "test": part}, seed=seed)
        rows = whole_number(test_size, "test_size", 1)
        return self._splits(splits.split_by_count(self._op, rows, whole_number(seed, "seed")))

    def by_source(self) -> ShardedDatasetDict:
        """A dataset for each source of a blend, as for a loss by source. `Trainer` takes them as its `eval_dataset`.

        Of a blend with `sizes`, each has the rows that its source gives to that. Otherwise it has all of them, once.
        """
        blend, steps = unstacked(self._op, lambda step: step.passes_splits and not step.shares_rows_out)
        if not isinstance(blend, Blend):
            raise ValueError("by_source() is for a blend; call it before take(), skip(), pack() or split_by_node()")
        alone = blend.by_source(self._plan.context(0).quietly())
        return self._splits({name: stacked(op, steps) for name, op in alone.items()})

    def _splits(self, ops: dict[str, Op]) -> ShardedDatasetDict:
        if self._plan.resumes:
            raise ValueError("make splits before resume_from(), and resume each one from its own states")
        found = ShardedDatasetDict({name: self._with(self._plan.then(op)) for name, op in ops.items()})
        for name, dataset in found.items():
            _compat.name_split(dataset, name)
        return found
