"""`TrainerMixin`: the methods of `transformers.Trainer` that make loaders, and save and restore their place."""

from __future__ import annotations

import copy
import json
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from hf_reshard.chain.selections import MadeOnce
from hf_reshard.errors import StateError
from hf_reshard.state.collect import complete_set
from hf_reshard.training.group import Group, running
from hf_reshard.training.mixin import _compat, refusals
from hf_reshard.training.mixin.feeds import (
    BatchesFromShares,
    BatchesInOrder,
    CollateFunction,
    Repeats,
    TrainingBatches,
    targets_in,
)
from hf_reshard.training.mixin.readers import OneReader
from hf_reshard.training.mixin.shuffling import has_batched_steps, is_small, own_seeds, shuffled

STATE_FILE = "hf_reshard_state.json"
_WORKER_OPTIONS = ("num_workers", "pin_memory", "persistent_workers", "prefetch_factor", "multiprocessing_context")
_OPTIONS_OF_SHARES = ("even", "lanes", "length_column", "max_tokens")


def _is_ours(dataset: Any) -> bool:
    return hasattr(dataset, "loader")


class TrainerMixin(_compat.TrainerSteps):
    """Put it first: `class MyTrainer(hf_reshard.TrainerMixin, Trainer)`, or with any subclass of `Trainer`.

    Pass `ShardedDataset`s as they are, without `split_by_node`. The trainer then shuffles, batches and evaluates them
    as it would a `Dataset` in memory, or refuses with the reason. Each checkpoint holds the loader's state, and
    `train(resume_from_checkpoint=…)` seeks to it on any number of ranks. Other datasets are left to `Trainer`.

    `loader_options` are arguments of `ShardedDataset.loader` for training, such as `lanes` or `allow_changes`.
    """

    loader_options: Mapping[str, Any] = {}
    train_loader: Any = None  # once training has begun, such as for `progress()` in a callback

    accelerator: Any
    compute_metrics: Any
    train_dataset: Any
    eval_dataset: Any
    get_tp_size: Callable[[], int]
    get_cp_size: Callable[[], int]
    _checkpoint: Path | None = None
    _feed: TrainingBatches | None = None
    _progress: Mapping[str, float] = {}
    _loss_divisors: Sequence[float] = ()  # for the batches that are left of this update

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        earlier = cls.__mro__[: cls.__mro__.index(TrainerMixin)]
        if any(base.__module__ == "transformers.trainer" for base in earlier):
            raise TypeError(f"TrainerMixin has no effect after Trainer; put it first among {cls.__name__}'s bases")

    # What it can honour.

    def check_data(self) -> None:
        if _is_ours(self.train_dataset):
            self._check(self.train_dataset, _compat.MAKE_TRAINING_LOADERS)
            self._seed_to_shuffle_with()
        held_out = self.eval_dataset.values() if isinstance(self.eval_dataset, dict) else [self.eval_dataset]
        for dataset in filter(_is_ours, held_out):
            self._check(dataset, _compat.MAKE_EVALUATION_LOADERS)
        if sharded := [dataset for dataset in (self.train_dataset, *held_out) if _is_ours(dataset)]:
            from hf_reshard.training.mixin.packed_rows import require_separable

            require_separable(self, [dataset._op for dataset in sharded])

    def _check(self, dataset: Any, methods: Sequence[str]) -> None:
        refusals.require_stock_loaders(self, TrainerMixin, methods)
        refusals.require_usable_arguments(self)
        if methods is not _compat.MAKE_TRAINING_LOADERS and dataset._op.endless:
            raise ValueError("an endless dataset can't be evaluated; take(n) rows of it")
        if refusals.repeats_prompts(self) and (dataset._op.per_rank or self._asks_for_shares()):
            raise ValueError(
                f"{type(self).__name__} deals each prompt's copies to the ranks in one order; leave out "
                "split_by_node(), and even and lanes in loader_options"
            )

    def arguments_to_prepare(self, dataset: Any, args: Any, packing: bool) -> Any:
        """For `SFTTrainer`, which cuts rows to `max_length`: by default, to half of a `pack(2048)`."""
        from hf_reshard.training.collating import packs_of

        packs = [pack for pack, _ in packs_of(dataset._op)] if _is_ours(dataset) else []
        if packs and packing:
            raise ValueError("the dataset is packed already, and packing=True would join its documents; leave one out")
        longest = max((pack.seq_len for pack in packs), default=0)
        if args.max_length is None or args.max_length >= longest:
            return args
        if args.max_length != type(args).max_length:
            raise ValueError(f"max_length={args.max_length} would cut the rows of pack({longest}); leave it out")
        args = copy.copy(args)
        args.max_length = longest
        return args

    # Who reads.

    @property
    def _peers(self) -> int:
        """Neighbouring ranks that get the same batches. It goes by sizes, as DeepSpeed makes its mesh only later."""
        return self.get_tp_size() * self.get_cp_size()

    @cached_property
    def _process_group(self) -> Any:
        """The ranks that get other rows than this one. None if that is all of them."""
        if self.loader_options.get("group") is not None or self._peers == 1 or not running():
            return self.loader_options.get("group")
        everyone = range(running().get_world_size())
        groups = [list(everyone[first :: self._peers]) for first in range(self._peers)]
        return running().new_subgroups_by_enumeration(groups)[0]

    @cached_property
    def _ranks(self) -> Group | None:
        """None if this rank reads alone."""
        group = Group.of(self._process_group, "trainer")
        return group if group and group.size > 1 else None

    @property
    def _rank_count(self) -> int:
        return self._ranks.size if self._ranks else 1

    def _worker_options(self) -> dict[str, Any]:
        return {name: getattr(self.args, f"dataloader_{name}", None) for name in _WORKER_OPTIONS}

    def _collator(self, dataset: Any) -> CollateFunction:
        from hf_reshard.training.mixin.packed_rows import collator_for

        return collator_for(self, dataset._op)

    def _to_device(self, batch: Any) -> Any:
        from accelerate.utils import send_to_device

        return send_to_device(batch, self.args.device, self.args.accelerator_config.non_blocking)

    # Training.

    @property
    def _has_max_tokens(self) -> bool:
        return self.loader_options.get("max_tokens") is not None

    def can_count_steps(self) -> bool:
        return _is_ours(self.train_dataset) and self.train_dataset._can_be_even() and not self._has_max_tokens

    def _counts_rows(self) -> bool:
        """Where the steps depend on it, or where it is quick: the trainer then knows how long an epoch is."""
        if self._has_max_tokens:
            return False
        op = self.train_dataset._op
        is_quick = self.train_dataset._is_quick_to_count() and (is_small(op) or not has_batched_steps(op))
        return is_quick or self.args.max_steps <= 0 or self.loader_options.get("even") in ("drop", "pad")

    def _asks_for_shares(self) -> bool:
        return any(self.loader_options.get(name) is not None for name in _OPTIONS_OF_SHARES)

    def _seed_to_shuffle_with(self) -> int | None:
        """None if the rows are shuffled already, or are wanted in their order."""
        args = self.args
        wants_order = args.train_sampling_strategy == "sequential"
        if refusals.repeats_prompts(self):
            wants_order |= not args.shuffle_dataset
        seeds = own_seeds(self.train_dataset._op)
        if seeds and not wants_order and args.data_seed not in (None, *seeds):
            raise ValueError(
                f"data_seed={args.data_seed} would be ignored, since the dataset is shuffled already; leave it out, or "
                "shuffle with that seed"
            )
        if seeds or wants_order:
            return None
        return args.seed if args.data_seed is None else args.data_seed

    def train(self, resume_from_checkpoint: Any = None, *arguments: Any, **named: Any) -> Any:
        from transformers.trainer_utils import get_last_checkpoint

        folder = get_last_checkpoint(self.args.output_dir) if resume_from_checkpoint is True else resume_from_checkpoint
        self._checkpoint = Path(folder) if folder and not self.args.ignore_data_skip else None
        try:
            return super().train(resume_from_checkpoint, *arguments, **named)  # type: ignore[misc]
        finally:
            if self.train_loader is not None:
                self.train_loader.stop_workers()

    def get_train_dataloader(self) -> Any:
        dataset, self._feed, self.train_loader = self.train_dataset, None, None
        if not _is_ours(dataset):
            return super().get_train_dataloader()  # type: ignore[misc]
        self._check(dataset, _compat.MAKE_TRAINING_LOADERS)
        op, seed = dataset._op, self._seed_to_shuffle_with()
        if self._counts_rows() and has_batched_steps(op):
            op = MadeOnce(op)
        mixed = dataset._with(dataset._plan.then(op if seed is None else shuffled(op, seed)))
        self._first_epoch = dataset.epoch
        self._feed = self._resumed_feed(mixed, self._checkpoint) if self._checkpoint else self._new_feed(mixed)
        self.train_loader = self._feed.loader
        return self._feed

    def _new_feed(self, dataset: Any, **chosen: Any) -> TrainingBatches:
        """`chosen` are options of the loader that replace the defaults."""
        from transformers.trainer_utils import seed_worker

        args, ranks, size = self.args, self._ranks, _compat.train_batch_size(self)
        options = self._worker_options()
        seed_workers = partial(seed_worker, num_workers=options["num_workers"], rank=ranks.rank if ranks else 0)
        options |= {"drop_last": args.dataloader_drop_last, "worker_init_fn": seed_workers}
        if args.train_sampling_strategy == "group_by_length" and "length_column" not in self.loader_options:
            options["length_column"] = self._length_column(dataset)
        options |= {**chosen, **self.loader_options, "group": self._process_group}
        is_counted = self._counts_rows()
        wants_order = args.train_sampling_strategy == "sequential" and not own_seeds(dataset._op)
        if refusals.repeats_prompts(self):
            sampler = _compat.samplers(self)[0]
            repeats = Repeats(sampler.batch_size, sampler.mini_repeat_count, sampler.repeat_count)
            options["drop_last"] = True  # it can generate only for a full step
        elif wants_order and not self._asks_for_shares() and not dataset._op.per_rank:
            repeats = Repeats(size * self._rank_count)
        else:
            options.setdefault("even", is_counted and ("drop" if options["drop_last"] else "pad"))
            size = 1 if self._has_max_tokens else size
            return BatchesFromShares(dataset, size, ranks, self._collator(dataset), self._to_device, options)
        collate = options.pop("collate_fn", None) or self._collator(dataset)
        del options["group"]
        reader = OneReader(dataset, repeats.prompts, ranks, is_counted, **options)
        return BatchesInOrder(reader, repeats, ranks, collate, self._to_device)

    def _length_column(self, dataset: Any) -> str:
        """As `Trainer` chooses it."""
        if self.args.length_column_name in (dataset._with_features().features or ()):
            return self.args.length_column_name
        return getattr(getattr(self, "processing_class", None), "model_input_names", ["input_ids"])[0]

    def get_batch_samples(self, *arguments: Any, **named: Any) -> Any:
        """Under `max_tokens`, batches differ in size. A model that takes the mean of each needs them weighed."""
        batches, counted = super().get_batch_samples(*arguments, **named)  # type: ignore[misc]
        if self._feed is not None and self._has_max_tokens and counted is None and batches:
            targets = list(map(targets_in, batches))
            total = self._ranks.total(sum(targets)) if self._ranks else sum(targets)
            self._loss_divisors = [total / self._rank_count / count if count else math.inf for count in targets]
        return batches, counted

    def training_step(self, *arguments: Any, **named: Any) -> Any:
        if self._loss_divisors:
            self.current_gradient_accumulation_steps, *self._loss_divisors = self._loss_divisors
        return super().training_step(*arguments, **named)  # type: ignore[misc]

    def note_progress(self) -> None:
        self._progress = {} if self.train_loader is None else self.train_loader.progress().to_logs()

    def log(self, logs: dict[str, float], *arguments: Any, **named: Any) -> None:
        if "loss" in logs:
            logs.update(self._progress)
        super().log(logs, *arguments, **named)  # type: ignore[misc]

    # Checkpoints.

    def save_data_state(self, folder: str) -> None:
        if self._feed is not None:
            state = self._feed.state()
            if self.args.should_save:
                Path(folder, STATE_FILE).write_text(json.dumps(state))

    def _resumed_feed(self, mixed: Any, checkpoint: Path) -> TrainingBatches:
        """`mixed` is the training set with our shuffle. A run whose state has no place for that goes on without it."""
        try:
            state = _read_state(checkpoint)
            layout = complete_set(state)[0].layout
            chosen = {"even": layout.even or False} if self.loader_options.get("lanes") else {}  # lanes must keep it
            batches_done = _steps_done(checkpoint) * self.args.gradient_accumulation_steps
            try:
                return self._new_feed(mixed, **chosen).loaded(state, batches_done)
            except StateError:
                with suppress(StateError):
                    return self._new_feed(self.train_dataset, **chosen).loaded(state, batches_done)
                raise
        except StateError as error:
            raise StateError(f"{error}. With ignore_data_skip=True the data begins anew") from None

    def _updates(self, steps: int) -> int:
        return math.ceil(steps / self.args.gradient_accumulation_steps)

    def set_initial_training_values(self, args: Any, dataloader: Any) -> tuple[Any, ...]:
        """The steps that were made no longer tell the epoch once the number of ranks has changed; the loader does."""
        values = super().set_initial_training_values(args, dataloader)  # type: ignore[misc]
        if self._feed is None or not self._checkpoint or not _has_length(dataloader):
            return values
        epochs, each, *others, max_steps = values
        at_epoch_end = _steps_done(self._checkpoint) + self._updates(self._feed.steps_left())
        epoch = self.train_loader.epoch - self._first_epoch
        if args.max_steps > 0:
            epochs = epoch + 2 + max(max_steps - at_epoch_end, 0) // each
        else:
            max_steps = at_epoch_end + math.ceil((args.num_train_epochs - epoch - 1) * each)
        return epochs, each, *others, max_steps

    def place_in_data(self, epoch_by_steps: int) -> tuple[int, int] | None:
        feed, done = self._feed, 0
        if feed is None:
            return None
        if not self._checkpoint:
            feed.loader.set_epoch(self._first_epoch + epoch_by_steps)  # not 0 under `ignore_data_skip`
            return None
        # That number only keeps the logged epoch right. Older releases would pass over as many batches.
        if _has_length(feed) and hasattr(super(), "get_resumed_dataloader"):
            done = max(self._updates(len(feed)) - self._updates(feed.steps_left()) - 1, 0)
        return feed.loader.epoch - self._first_epoch, done * self.args.gradient_accumulation_steps

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if not isinstance(dataloader, TrainingBatches):
            return super().get_resumed_dataloader(dataloader, num_batches)  # type: ignore[misc]
        self.load_random_state(str(self._checkpoint))
        return dataloader

    # Evaluation.

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        dataset = self.eval_dataset[eval_dataset] if isinstance(eval_dataset, str) else eval_dataset
        dataset = self.eval_dataset if dataset is None else dataset
        if not _is_ours(dataset):
            return super().get_eval_dataloader(eval_dataset)  # type: ignore[misc]
        self._check(dataset, _compat.MAKE_EVALUATION_LOADERS)
        return self._evaluation(dataset, self.compute_metrics is not None and not self.args.prediction_loss_only)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if not _is_ours(test_dataset):
            return super().get_test_dataloader(test_dataset)  # type: ignore[misc]
        self._check(test_dataset, _compat.MAKE_TEST_LOADERS)
        return self._evaluation(test_dataset, True)

    def _evaluation(self, dataset: Any, needs_order: bool) -> Any:
        from hf_reshard.training.mixin import evaluation

        op, ranks, size = dataset._op, self._ranks, self.args.eval_batch_size
        options = self._worker_options() | {"persistent_workers": False, "pin_memory": False}
        can_be_ordered = op.ordered and not op.counting_packs_all and self.args.eval_do_concat_batches
        if refusals.repeats_prompts(self):
            copies = _compat.samplers(self)[1].mini_repeat_count
            repeats = Repeats(size * self._rank_count // copies, copies)
            reader = OneReader(dataset, repeats.prompts, ranks, False, **options)
            steps = partial(evaluation.steps_of_prompts, reader, repeats, ranks)
        elif op.per_rank or (not is_small(op) and (can_be_ordered or not needs_order)):
            options |= {"even": False, "group": self._process_group, "collate_fn": evaluation.with_worker}
            steps = partial(evaluation.steps_from_shares, dataset.loader(size, **options), size, ranks)
        else:
            reader = OneReader(dataset, size * self._rank_count, ranks, False, **options)
            steps = partial(evaluation.steps_in_order, reader, size, ranks)
        collate = self._collator(dataset)
        return evaluation.Evaluation(steps, size, ranks, lambda rows: self._to_device(collate(rows)))

    def evaluation_loop(self, dataloader: Any, *arguments: Any, **named: Any) -> Any:
        from hf_reshard.training.mixin.evaluation import Evaluation

        loop = partial(super().evaluation_loop, dataloader, *arguments, **named)  # type: ignore[misc]
        if not isinstance(dataloader, Evaluation):
            return loop()
        with dataloader.steering(self):
            output = loop()
        _compat.weigh_logged_steps(self, dataloader.batches_by_step)
        if output.predictions is not None or output.label_ids is not None:
            predictions, labels = dataloader.in_order((output.predictions, output.label_ids))
            output = output._replace(predictions=predictions, label_ids=labels)
        return output._replace(num_samples=sum(dataloader.rows_by_step))


def _read_state(checkpoint: Path) -> Any:
    path = checkpoint / STATE_FILE
    if not path.exists():
        is_whole = any(checkpoint.glob("rng_state*"))
        cause = "without TrainerMixin" if is_whole else "with save_only_model=True"
        raise StateError(f"{checkpoint} was saved {cause}, so it doesn't say where the data was")
    try:
        return json.loads(path.read_text())
    except ValueError as error:
        raise StateError(f"{path} is damaged ({error})") from None


def _steps_done(checkpoint: Path) -> int:
    return json.loads((checkpoint / "trainer_state.json").read_text())["global_step"]


def _has_length(loader: Any) -> bool:
    try:
        return len(loader) > 0
    except TypeError:
        return False
