"""The private names of torchdata, accelerate and transformers that we use."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


def dataset_states(loader_state: dict[str, Any]) -> tuple[list[dict[str, Any]], int]:
    """From a `StatefulDataLoader`'s state: each worker's dataset state, and the worker that gave the last batch."""
    if "_snapshot" not in loader_state:
        return [loader_state["dataset_state"]], 0
    snapshot = loader_state["_snapshot"]
    states = [worker["dataset_state"] for worker in snapshot["_worker_snapshots"].values()]
    return states, snapshot["_last_yielded_worker_id"]


class PreparedForAccelerate:
    """`accelerator.prepare` gives such a loader back as it is, and doesn't split it again."""

    _is_accelerate_prepared = True


@contextmanager
def as_active_loader(accelerator: Any, loader: Any) -> Iterator[None]:
    """Inside the block, accelerate reads `end_of_dataloader` and `remainder` from `loader`."""
    accelerator.gradient_state._add_dataloader(loader)
    try:
        yield
    finally:
        accelerator.gradient_state._remove_dataloader(loader)


class TrainerSteps:
    """Gives names of ours to the private steps of `Trainer`."""

    args: Any
    can_count_steps: Callable[[], bool]
    save_data_state: Callable[[str], None]
    place_in_data: Callable[[], tuple[int, int] | None]

    def _validate_args(self) -> None:
        """It refuses a dataset without `len()` unless `max_steps` is set, though the loader has one."""
        stated = self.args.max_steps
        self.args.max_steps = stated if stated > 0 or not self.can_count_steps() else 1
        try:
            super()._validate_args()  # type: ignore[misc]
        finally:
            self.args.max_steps = stated

    def _save_rng_state(self, output_dir: str) -> None:
        """Every rank calls this, before a checkpoint is pushed or older ones are removed."""
        super()._save_rng_state(output_dir)  # type: ignore[misc]
        self.save_data_state(output_dir)

    def _init_training_state(self, *arguments: Any, **named: Any) -> tuple[int, int]:
        """The epoch to begin with, and how many of its batches are done."""
        stock = super()._init_training_state(*arguments, **named)  # type: ignore[misc]
        return self.place_in_data() or stock


def collator(trainer: Any, description: str) -> Any:
    """The trainer's own, which first drops the columns that the model doesn't take."""
    return trainer._get_collator_with_removed_columns(trainer.data_collator, description=description)


def train_batch_size(trainer: Any) -> int:
    return trainer._train_batch_size


def device_mesh(trainer: Any) -> Any:
    return trainer.accelerator._prepare_device_mesh()
