"""The private names of transformers, TRL and accelerate that the mixin uses."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

# The methods that make loaders. The mixin replaces the first of each, and the others are then never called.
MAKE_TRAINING_LOADERS = ("get_train_dataloader", "_get_train_sampler", "_get_dataloader")
MAKE_EVALUATION_LOADERS = ("get_eval_dataloader", "_get_eval_sampler", "_get_dataloader")
MAKE_TEST_LOADERS = ("get_test_dataloader", "_get_eval_sampler", "_get_dataloader")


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
    control: Any
    note_progress: Callable[[], None]
    check_data: Callable[[], None]
    can_count_steps: Callable[[], bool]
    save_data_state: Callable[[str], None]
    place_in_data: Callable[[int], tuple[int, int] | None]
    arguments_to_prepare: Callable[[Any, Any, bool], Any]
    has_loaded_random_state = False

    def _validate_args(self) -> None:
        """It refuses a dataset without `len()` unless `max_steps` is set, though the loader has one."""
        self.check_data()
        stated = self.args.max_steps
        self.args.max_steps = stated if stated > 0 or not self.can_count_steps() else 1
        try:
            super()._validate_args()  # type: ignore[misc]
        finally:
            self.args.max_steps = stated

    def _prepare_dataset(self, dataset: Any, *arguments: Any, **named: Any) -> Any:
        """TRL's trainers tokenise here. Only `SFTTrainer` has `packing`, which follows the processor and `args`."""
        if len(arguments) > 2 and hasattr(arguments[1], "packing"):
            processor, args, packing, *others = arguments
            arguments = (processor, self.arguments_to_prepare(dataset, args, packing), packing, *others)
        return super()._prepare_dataset(dataset, *arguments, **named)  # type: ignore[misc]

    def _maybe_log_save_evaluate(self, *arguments: Any, **named: Any) -> Any:
        """Every rank calls this after each update. A callback may call `log` on one rank alone."""
        if self.control.should_log:
            self.note_progress()
        return super()._maybe_log_save_evaluate(*arguments, **named)  # type: ignore[misc]

    def _save_rng_state(self, output_dir: str) -> None:
        """Every rank calls this, before a checkpoint is pushed or older ones are removed."""
        super()._save_rng_state(output_dir)  # type: ignore[misc]
        self.save_data_state(output_dir)

    def _load_rng_state(self, checkpoint: str | None) -> None:
        """Only once: `Trainer` would do it after the first batch, which may have taken random numbers."""
        if not self.has_loaded_random_state:
            super()._load_rng_state(checkpoint)  # type: ignore[misc]

    def load_random_state(self, checkpoint: str) -> None:
        self._load_rng_state(checkpoint)
        self.has_loaded_random_state = True

    def _init_training_state(self, *arguments: Any, **named: Any) -> tuple[int, int]:
        """The epoch to begin with, and how many of its batches are done."""
        self.has_loaded_random_state = False
        stock = super()._init_training_state(*arguments, **named)  # type: ignore[misc]
        return self.place_in_data(stock[0]) or stock


def without_unused_columns(trainer: Any, collator: Any) -> Any:
    """`collator`, which first drops the columns that the model doesn't take."""
    return trainer._get_collator_with_removed_columns(collator, description="training or evaluation")


def train_batch_size(trainer: Any) -> int:
    return trainer._train_batch_size


def samplers(trainer: Any) -> tuple[Any, Any]:
    """Those for training and evaluation, over no rows."""
    return trainer._get_train_sampler([]), trainer._get_eval_sampler([])


def attention_of(model: Any) -> str:
    return model.config._attn_implementation


def weigh_logged_steps(trainer: Any, weights: Sequence[int]) -> None:
    """TRL notes its own metrics once an evaluation step, and then logs their plain mean."""
    for values in getattr(trainer, "_metrics", {}).get("eval", {}).values():
        if len(values) == len(weights):
            values[:] = [value for value, weight in zip(values, weights, strict=True) for _ in range(weight)]
