"""The methods of `ShardedDataset` that give one rank its share."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any, Self

from hf_reshard.chain.layout import EVEN_WORKERS, Lanes, Split
from hf_reshard.chain.op import Op, trunk
from hf_reshard.errors import StateError
from hf_reshard.hf.advice import warn_of_stages_by_rank
from hf_reshard.hf.distributed import SPLIT_TWICE, node_of
from hf_reshard.hf.steps import Steps
from hf_reshard.reading.plan import ReadPlan
from hf_reshard.sizes import whole_number
from hf_reshard.state.collect import layout_of
from hf_reshard.state.job import JOB_KEY, JobOptions, JobState
from hf_reshard.training.replay import replay
from hf_reshard.work.shares import Rank, lanes_of, share


class ByRank(Steps):
    def split_by_node(
        self,
        rank: int | None = None,
        world_size: int | None = None,
        *,
        even: str | bool | None = None,
        lanes: int | None = None,
        batch_size: int = 1,
        group: Any = None,
    ) -> Self:
        """This rank's share of the rows. For training, `loader()` does this and more.

        Args:
            rank: Which share. By default from `group` or `torch.distributed`, and else from the variable RANK.
            world_size: How many shares there are. By default found as `rank` is, or from WORLD_SIZE.
            even: Shares are equal in bytes. "drop" and "pad" count the rows and make them equal in rows, by leaving out
                or repeating fewer than there are ranks. False says that uneven shares are intended.
            lanes: Deal the rows to this many fixed lanes, so that batches are the same on any number of ranks and
                workers that divides it.
            batch_size: With `lanes`, the DataLoader's batch size: a worker takes so many rows from each lane in turn.
            group: The data-parallel process group, or a `DeviceMesh` of one dimension. By default, all ranks.
        """
        if self._op.per_rank:
            raise ValueError(SPLIT_TWICE)
        node = node_of(rank, world_size, even, group)
        batch_size = whole_number(batch_size, "batch_size", 1)
        self._require_countable(bool(node.even))
        if node.world_size > 1:
            warn_of_stages_by_rank(self._op, bool(node.even))
        op: Op = Split(self._op)
        if lanes is not None:
            op = Lanes(op, whole_number(lanes, "lanes", 1), batch_size)
            lanes_of(op.lanes, share(node[:2]))  # it refuses ranks that don't divide them
        return self._with(self._plan.then(op, node=node))

    def loader(
        self,
        batch_size: int | None = 1,
        *,
        num_workers: int = 0,
        even: str | bool = "rebalance",
        lanes: int | None = None,
        group: Any = None,
        allow_changes: bool = False,
        length_column: str | None = None,
        max_tokens: int | None = None,
        **options: Any,
    ) -> Any:
        """This rank's DataLoader. It splits the rows, starts each epoch by itself, and saves the whole job's state.

        Args:
            batch_size: Rows in a batch.
            num_workers: DataLoader processes of this rank.
            even: How ranks get equal steps. Under "rebalance" those that run out take over others' work, and every row
                comes. "drop" and "pad" count the rows, and leave out or repeat fewer than there are ranks. "lockstep"
                stops all when the first runs out. With False, the steps may differ.
            lanes: As for `split_by_node`: the same batches on any number of ranks and workers that divides it.
            group: The data-parallel process group, or a `DeviceMesh` of one dimension. By default, all ranks.
            allow_changes: Whether `load_state_dict` takes a state that had other filters or maps, or another mix.
            length_column: Put rows of like length together, by this column of lists, text or lengths.
            max_tokens: A batch holds as many rows as fit in this when padded to its longest, or at most a
                `batch_size` above 1. `length_column` is then "input_ids" by default.
            options: Those of `torch.utils.data.DataLoader`, such as `collate_fn`, `drop_last` and `pin_memory`.
        """
        if even is not False and even not in ("rebalance", "drop", "pad", "lockstep"):
            raise ValueError(f'even={even!r} must be "rebalance", "drop", "pad", "lockstep" or False')
        if self._op.per_rank and (lanes is not None or (even in ("drop", "pad") and even != self._plan.node.even)):
            raise ValueError(
                "this dataset is already split by node; leave that to loader(), or pass even and lanes there"
            )
        batch_size = None if batch_size is None else whole_number(batch_size, "batch_size", 1)
        by_length = self._by_length(length_column, max_tokens, batch_size, even, lanes)
        steps = JobOptions(even, lanes and whole_number(lanes, "lanes", 1), bool(options.get("drop_last")), *by_length)
        batch_size = 1 if max_tokens else batch_size
        options |= {"batch_size": batch_size, "num_workers": whole_number(num_workers, "num_workers")}
        counted = even if even in ("drop", "pad") else False
        split = partial(self._plan_of_rank, counted, lanes, batch_size or 1, num_workers, group)
        self._require_countable(bool(counted))
        try:
            from hf_reshard.training.collating import Collate
            from hf_reshard.training.loader import Loader
        except ModuleNotFoundError as error:
            raise ImportError(f'loader() needs {error.name}: pip install "hf_reshard[torch]"') from None
        if batch_size and not options.get("collate_fn"):
            options["collate_fn"] = Collate.of(self._op, keeps_lists=bool(by_length))
        return Loader(
            self,
            split,
            self._formatter,
            steps=steps,
            group=group,
            allow_changes=bool(allow_changes),
            options=options,
        )

    def replay(self, state: Any, steps: int = 1, *, origins: bool = False) -> list[list[list[Any]]]:
        """For each of a job's next steps, a list with each rank's rows. It runs in this process alone.

        Args:
            state: The `state_dict()` of a `loader()` of this dataset.
            steps: How many. At an epoch's end they go on with the next.
            origins: Give each row `__origins__`, a list of its documents' "file" and "place".
        """
        if not isinstance(state, Mapping) or JOB_KEY not in state:
            raise StateError("replay() takes the state_dict() of a loader(), which says how the steps were made")
        job, op = JobState.load(state), self._op
        ranks, _, even, _ = layout_of(job)
        if not op.per_rank:
            op = Lanes(Split(op), job.options.lanes, job.batch_size or 1) if job.options.lanes else Split(op)
        plan = self._plan.then(op, node=Rank(0, ranks, even))
        return replay(plan, self._formatter, job, whole_number(steps, "steps"), bool(origins))

    def _by_length(self, column: Any, max_tokens: Any, size: int | None, even: Any, lanes: Any) -> tuple[Any, ...]:
        """The last three of `JobOptions`, checked."""
        if column is None and max_tokens is None:
            return ()
        [column] = self._known(column or "input_ids", "length_column")
        if lanes is not None or any(isinstance(step, Lanes) for step in trunk(self._op)):
            raise ValueError("batches by length depend on the layout, so they don't go with lanes=; leave one out")
        if max_tokens is None:
            if size is None:
                raise ValueError("length_column= needs a batch_size or max_tokens")
            return column, size, None
        if even in ("drop", "pad"):
            raise ValueError(
                f"even={even!r} gives ranks equal rows, which under max_tokens aren't equal steps; leave it out"
            )
        return column, None if size == 1 else size, whole_number(max_tokens, "max_tokens", 1)

    def _plan_of_rank(self, even: Any, lanes: int | None, batch_size: int, workers: int, group: Any) -> ReadPlan:
        if self._op.per_rank:
            return self._plan.then(self._op)  # ranks that scan together must begin with the same, empty, cache
        plan = self.split_by_node(even=even, lanes=lanes, batch_size=batch_size, group=group)._plan
        is_alone = even and plan.node.world_size == 1 and workers > 1 and lanes is None
        return plan.then(plan.op, node=plan.node._replace(even=EVEN_WORKERS)) if is_alone else plan

    def _require_countable(self, is_even: bool) -> None:
        if is_even and self._op.counting_packs_all:
            raise ValueError(
                "even= after pack() would tokenise everything to count it; use loader() without it, or take(n) first"
            )
