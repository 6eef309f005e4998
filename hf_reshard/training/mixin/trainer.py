"""`TrainerMixin`: a `transformers.Trainer` that trains and evaluates through the loader."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from hf_reshard.errors import StateError
from hf_reshard.training import _compat
from hf_reshard.training.group import Group, data_parallel_group

STATE_FILE = "hf_reshard_state.json"
_LOADER_OPTIONS = ("num_workers", "pin_memory", "persistent_workers", "prefetch_factor", "multiprocessing_context")


class TrainerMixin(_compat.TrainerSteps):
    """Put it first: `class MyTrainer(hf_reshard.TrainerMixin, Trainer)`, or with any subclass of `Trainer`.

    Pass `ShardedDataset`s as they are, without `split_by_node`. Each checkpoint then holds the loader's state, and
    `train(resume_from_checkpoint=…)` seeks to it on any number of ranks. Other datasets are left to `Trainer`.

    `loader_options` are arguments of `ShardedDataset.loader` for training, such as `even` or `allow_changes`. By
    default `even` is "drop" where the rows are quick to count or `max_steps` isn't set, and else "lockstep".
    """

    loader_options: Mapping[str, Any] = {}
    train_loader: Any = None  # once training has begun, such as for `progress()` in a callback

    accelerator: Any
    train_dataset: Any
    eval_dataset: Any
    _checkpoint: Path | None = None
    _data_group: list[Any] | None = None

    def _options(self) -> dict[str, Any]:
        if self._data_group is None:
            self._data_group = [self.loader_options.get("group") or data_parallel_group(_compat.device_mesh(self))]
        found = {name: getattr(self.args, f"dataloader_{name}", None) for name in _LOADER_OPTIONS}
        return {**found, "group": self._data_group[0]}

    # Training.

    def can_count_steps(self) -> bool:
        return hasattr(self.train_dataset, "loader") and self.train_dataset._can_be_even()

    def train(self, resume_from_checkpoint: Any = None, *arguments: Any, **named: Any) -> Any:
        from transformers.trainer_utils import get_last_checkpoint

        folder = get_last_checkpoint(self.args.output_dir) if resume_from_checkpoint is True else resume_from_checkpoint
        self._checkpoint = Path(folder) if folder else None
        return super().train(resume_from_checkpoint, *arguments, **named)  # type: ignore[misc]

    def get_train_dataloader(self) -> Any:
        from transformers.trainer_utils import seed_worker

        dataset, args = self.train_dataset, self.args
        if not hasattr(dataset, "loader"):
            self.train_loader = None
            return super().get_train_dataloader()  # type: ignore[misc]
        options = self._options()
        group = Group.of(options["group"])
        options |= {
            "even": "drop" if args.max_steps <= 0 or dataset._is_quick_to_count() else "lockstep",
            "collate_fn": _compat.collator(self, "Training"),
            "drop_last": args.dataloader_drop_last,
            "worker_init_fn": partial(seed_worker, num_workers=options["num_workers"], rank=group.rank if group else 0),
        }
        self.train_loader = dataset.loader(_compat.train_batch_size(self), **options | dict(self.loader_options))
        self._first_epoch = self.train_loader.epoch
        if self._checkpoint:
            self._load_data_state(self._checkpoint / STATE_FILE)
        return _Batches(self.train_loader)

    def _load_data_state(self, path: Path) -> None:
        try:
            if not path.exists():
                raise StateError(f"{path.parent} was saved without TrainerMixin, so it doesn't say where the data was")
            try:
                saved = json.loads(path.read_text())
            except ValueError as error:
                raise StateError(f"{path} is damaged ({error})") from None
            self.train_loader.load_state_dict(saved)
        except StateError as error:
            if not self.args.ignore_data_skip:
                raise StateError(f"{error}. With ignore_data_skip=True the data begins anew") from None

    def save_data_state(self, folder: str) -> None:
        if self.train_loader is not None:
            self.train_loader.look_ahead()  # so that a state at an epoch's last step is that of the next epoch
            state = self.train_loader.state_dict()
            if self.args.should_save:
                Path(folder, STATE_FILE).write_text(json.dumps(state))

    def _updates(self, steps: int) -> int:
        return math.ceil(steps / self.args.gradient_accumulation_steps)

    def set_initial_training_values(self, args: Any, dataloader: Any) -> tuple[Any, ...]:
        """The steps that were made no longer tell the epoch once the number of ranks has changed; the loader does."""
        from transformers import TrainerState

        values = super().set_initial_training_values(args, dataloader)  # type: ignore[misc]
        if not self._is_resuming() or not _has_length(dataloader):
            return values
        epochs, each, *others, max_steps = values
        done = TrainerState.load_from_json(f"{self._checkpoint}/trainer_state.json").global_step
        at_epoch_end = done + self._updates(self.train_loader.steps_left())
        epoch = self.train_loader.epoch - self._first_epoch
        if args.max_steps > 0:
            epochs = epoch + 2 + max(max_steps - at_epoch_end, 0) // each
        else:
            max_steps = at_epoch_end + math.ceil((args.num_train_epochs - epoch - 1) * each)
        return epochs, each, *others, max_steps

    def _is_resuming(self) -> bool:
        return self.train_loader is not None and self._checkpoint is not None

    def place_in_data(self) -> tuple[int, int] | None:
        if not self._is_resuming():
            return None
        loader, step, done = self.train_loader, self.args.gradient_accumulation_steps, 0
        # That number only keeps the logged epoch right. Older releases would pass over as many batches.
        if _has_length(loader) and hasattr(super(), "get_resumed_dataloader"):
            done = max(self._updates(len(loader)) - self._updates(loader.steps_left()) - 1, 0) * step
        return loader.epoch - self._first_epoch, done

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if isinstance(dataloader, _Batches):
            return dataloader
        return super().get_resumed_dataloader(dataloader, num_batches)  # type: ignore[misc]

    # Evaluation.

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        from hf_reshard.training.evaluation import Evaluation, counted

        dataset = self.eval_dataset[eval_dataset] if isinstance(eval_dataset, str) else eval_dataset
        dataset = self.eval_dataset if dataset is None else dataset
        if not hasattr(dataset, "loader"):
            return super().get_eval_dataloader(eval_dataset)  # type: ignore[misc]
        collate, options = _compat.collator(self, "Evaluation"), self._options() | {"persistent_workers": False}
        loader = dataset.loader(self.args.eval_batch_size, even=False, collate_fn=partial(counted, collate), **options)
        group = Group.of(options["group"])
        return Evaluation(loader, lambda: collate(list(dataset.take(1).shard(1, 0))), group.rank if group else 0)

    def evaluation_loop(self, dataloader: Any, *arguments: Any, **named: Any) -> Any:
        from hf_reshard.training.evaluation import Evaluation

        loop = partial(super().evaluation_loop, dataloader, *arguments, **named)  # type: ignore[misc]
        if not isinstance(dataloader, Evaluation):
            return loop()
        self.gather_function = partial(dataloader.gather, self.accelerator)
        # A loss must be that of its own batch: another rank's may be a stand-in.
        averaged, self.args.average_tokens_across_devices = self.args.average_tokens_across_devices, False
        try:
            with _compat.as_active_loader(self.accelerator, dataloader):
                return loop()._replace(num_samples=dataloader.rows)
        finally:
            self.args.average_tokens_across_devices = averaged
            self.gather_function = self.accelerator.gather_for_metrics


class _Batches:
    """A loader without `set_epoch`, since it keeps the epoch itself."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __iter__(self) -> Iterator[Any]:
        return iter(self._loader)

    def __len__(self) -> int:
        return len(self._loader)


def _has_length(loader: Any) -> bool:
    try:
        return len(loader) > 0
    except TypeError:
        return False
