"""What the mixin can't honour: subclasses that make their own loaders, and arguments that would be ignored."""

from collections.abc import Iterator, Sequence
from typing import Any

# Their samplers repeat prompts, which `Repeats` does in their place.
_REPEATING = ("GRPOTrainer", "RLOOTrainer", "DistillationTrainer")
_AXOLOTL_SAMPLING = ("sample_packing", "curriculum_sampling", "balance_labels")
_OR_IN_MEMORY = "or load a Dataset, without streaming=True"


def _repeats_prompts(cls: type) -> bool:
    return cls.__name__ in _REPEATING and cls.__module__.startswith("trl.")


def _is_axolotls(cls: type) -> bool:
    """Its loaders are the stock ones, but under the arguments in `_AXOLOTL_SAMPLING`."""
    return cls.__name__ == "AxolotlTrainer" and cls.__module__.startswith("axolotl.")


def repeats_prompts(trainer: Any) -> bool:
    return any(map(_repeats_prompts, type(trainer).__mro__))


def require_stock_loaders(trainer: Any, mixin: type, methods: Sequence[str]) -> None:
    """The `mixin` replaces the first of `methods`, so only a class before it can override that one to any effect."""
    classes = type(trainer).__mro__
    for number, cls in enumerate(classes):
        if cls is mixin or cls.__module__ == "transformers.trainer" or _repeats_prompts(cls) or _is_axolotls(cls):
            continue
        ignored = methods[1:] if number < classes.index(mixin) else methods
        if name := next((name for name in ignored if name in vars(cls)), None):
            raise TypeError(
                f"{cls.__name__} overrides {name}(), which TrainerMixin would bypass, so it would get other batches "
                f"than it expects; use it without the mixin, {_OR_IN_MEMORY}"
            )


def require_usable_arguments(trainer: Any) -> None:
    for stated, reason in _unusable(trainer):
        raise ValueError(f"TrainerMixin can't honour {stated}: {reason}. Leave it out, {_OR_IN_MEMORY}")


def _unusable(trainer: Any) -> Iterator[tuple[str, str]]:
    args, dealing = trainer.args, trainer.args.accelerator_config
    if args.train_sampling_strategy not in ("random", "sequential", "group_by_length"):
        yield f"train_sampling_strategy={args.train_sampling_strategy!r}", "it needs the length of every row first"
    for name in (name for name in _AXOLOTL_SAMPLING if getattr(args, name, False)):
        yield f"{name}=True", "axolotl's samplers need rows by number; pack() and shuffle() stand in for them"
    has_max_tokens = trainer.loader_options.get("max_tokens") is not None
    if repeats_prompts(trainer) and (has_max_tokens or args.train_sampling_strategy == "group_by_length"):
        yield "batches by length in this trainer", "it deals each prompt's copies to the ranks in one order"
    of_trl = [cls.__name__ for cls in type(trainer).__mro__ if cls.__module__.startswith("trl.")]
    if has_max_tokens and of_trl and "SFTTrainer" not in of_trl:
        yield "max_tokens in this trainer", "it gathers a value for each row, so ranks need batches of one size"
    if not getattr(args, "dataloader_in_order", True):
        yield "dataloader_in_order=False", "a resumed run must give the same batches"
    if args.eval_use_gather_object:
        yield "eval_use_gather_object=True", "only tensors can be cut to the rows that count"
    if dealing.split_batches:
        yield "split_batches=True", "each rank makes a batch of the per-device size"
    if dealing.dispatch_batches:
        yield "dispatch_batches=True", "each rank reads its own rows"
    if not dealing.even_batches:
        yield "even_batches=False", "all ranks get batches of one size"
    if not dealing.use_seedable_sampler:
        yield "use_seedable_sampler=False", "the order always follows from the seed"
    if trainer.get_sp_size() > 1:
        # DeepSpeed's adapter takes one batch from each rank, and then gives them out over as many steps.
        yield "sp_size above 1 (Ulysses sequence parallelism)", "a checkpoint would lose the batches that it holds"
    if repeats_prompts(trainer) and trainer.get_tp_size() * trainer.get_cp_size() > 1:
        yield "tensor or context parallelism in this trainer", "it takes every rank to have prompts of its own"
