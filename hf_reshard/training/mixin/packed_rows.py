"""Batches of packed rows, so that a transformers model has the loss that it has on the documents one by one.

Such a model shifts `labels` itself, and takes targets that are shifted already as `shift_labels`. It keeps documents
apart by `position_ids`, but only with no `attention_mask` and no cache.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from transformers import DataCollatorWithFlattening, DataCollatorWithPadding, PreTrainedModel, default_data_collator

from hf_reshard.chain.op import Op
from hf_reshard.stages.pack.row_shape import IGNORED_LABEL
from hf_reshard.training.collating import packs_of
from hf_reshard.training.mixin import _compat

Row = dict[str, Any]


def collator_for(trainer: Any, op: Op) -> Callable[[list[Any]], Any]:
    """The trainer's own collator, with what the rows of `op` need if they are packed."""
    collator, packs = trainer.data_collator, [pack for pack, _ in packs_of(op)]
    if not packs:
        return _compat.without_unused_columns(trainer, collator)
    if isinstance(collator, DataCollatorWithPadding) and collator.tokenizer.pad_token_id is None:
        collator = default_data_collator  # the rows are padded for it
    is_stock = collator.__module__.startswith("transformers.") and not isinstance(collator, DataCollatorWithFlattening)
    model = language_model(trainer.model)
    has_own_loss = _has_own_loss(trainer, model)
    takes_options = model is not None and _takes(trainer.model, "any_option")
    return PackedCollator(
        _compat.without_unused_columns(trainer, collator),
        pads_first=is_stock,
        pad_id=getattr(trainer.processing_class, "pad_token_id", None) or 0,
        by_document=frozenset(["seq_lengths", *(name for pack in packs for name in pack.keep)]),
        is_shifted=any(pack.shift_labels for pack in packs),
        model_shifts=model is not None and not has_own_loss,
        gives_shift_labels=takes_options and trainer.label_smoother is None,
        separates=model is not None and any(pack.boundaries for pack in packs),
        takes_options=takes_options,
    )


def language_model(model: Any) -> Any:
    """The causal language model of transformers that `model` is, or wraps; None if there is none."""
    found = next((module for module in model.modules() if isinstance(module, PreTrainedModel)), None)
    return found if found is not None and found.can_generate() and not found.config.is_encoder_decoder else None


def _takes(model: Any, name: str) -> bool:
    parameters = inspect.signature(model.forward).parameters
    return name in parameters or any(one.kind is one.VAR_KEYWORD for one in parameters.values())


def _has_own_loss(trainer: Any, model: Any) -> bool:
    """Whether the user's code sees the labels. It gets them as the user packed them."""
    is_wrapped = trainer.model is not model and not type(trainer.model).__module__.startswith(("peft.", "torch."))
    is_overridden = not trainer.compute_loss.__module__.startswith(("transformers.", "trl."))
    return is_wrapped or is_overridden or trainer.compute_loss_func is not None


@dataclass(frozen=True)
class PackedCollator:
    collate: Callable[[list[Row]], Any]
    pads_first: bool  # transformers' collators pad no `labels` or `position_ids`
    pad_id: int
    by_document: frozenset[str]  # columns that have a value for each document, and not for each token
    is_shifted: bool  # whether the rows' `labels` are the next tokens
    model_shifts: bool
    gives_shift_labels: bool
    separates: bool
    takes_options: bool  # whether the model's `forward` has `**kwargs`

    def __call__(self, rows: list[Row]) -> Any:
        if "input_ids" not in rows[0]:
            return self.collate(rows)
        given = list(map(self._with_labels, rows)) if self.model_shifts else rows
        batch = self.collate(self._padded(given) if self.pads_first else given)
        is_shifted = self.is_shifted and self.gives_shift_labels and "labels" in rows[0]
        is_separated = self.separates and "position_ids" in rows[0]
        if not is_shifted and not is_separated:
            return batch
        batch, places = dict(batch), _places(batch, [len(row["input_ids"]) for row in rows])
        if is_shifted:
            targets = torch.full_like(batch["input_ids"], IGNORED_LABEL)
            batch["shift_labels"] = _written(targets, places, [row["labels"] for row in rows])
        if is_separated:
            self._separate(batch, places, rows)
        return batch

    def _with_labels(self, row: Row) -> Row:
        """As the model expects them: each token's own."""
        if "labels" not in row:
            labels, mask = _listed(row["input_ids"]), row.get("attention_mask")
            if mask is not None:
                labels = [token if kept else IGNORED_LABEL for token, kept in zip(labels, mask, strict=True)]
            return {**row, "labels": labels}
        return {**row, "labels": [IGNORED_LABEL, *_listed(row["labels"])[:-1]]} if self.is_shifted else row

    def _padded(self, rows: list[Row]) -> list[Row]:
        rows = [{name: value for name, value in row.items() if name not in self.by_document} for row in rows]
        lengths = [len(row["input_ids"]) for row in rows]
        if min(lengths) == max(lengths):
            return rows
        fillers = {"input_ids": self.pad_id, "labels": IGNORED_LABEL}
        for row, length in zip(rows, lengths, strict=True):
            row.setdefault("attention_mask", [1] * length)
            for name, value in row.items():
                if _is_sequence(value) and len(value) == length:
                    row[name] = _listed(value) + [fillers.get(name, 0)] * (max(lengths) - length)
        return rows

    def _separate(self, batch: Row, places: list[tuple[int, slice]], rows: list[Row]) -> None:
        """Padding becomes a document of its own."""
        is_first = torch.zeros_like(batch["input_ids"], dtype=torch.bool)
        is_first[:, 0] = True
        for line, place in places:
            is_first[line, place.stop : place.stop + 1] = True
        _written(is_first, places, [torch.as_tensor(row["position_ids"]) == 0 for row in rows])
        if "labels" in batch and (self.model_shifts or not self.is_shifted):
            batch["labels"] = batch["labels"].masked_fill(is_first, IGNORED_LABEL)
        batch.pop("attention_mask", None)
        inputs = separating_inputs(is_first)
        if not self.takes_options:
            batch["position_ids"] = inputs["position_ids"]
        elif "cu_seq_lens_q" not in batch or not torch.equal(batch["position_ids"], inputs["position_ids"]):
            batch |= inputs  # TRL's collator has made its own


def separating_inputs(is_first: torch.Tensor) -> Row:
    """The model's arguments for documents that begin where `is_first`. All but two are for flash attention."""
    starts = is_first.flatten().nonzero().flatten()
    edges = torch.cat([starts, starts.new_tensor([is_first.numel()])]).int()
    documents = is_first.flatten().cumsum(0) - 1
    longest = int(edges.diff().max())
    positions = torch.arange(is_first.numel(), device=is_first.device) - starts[documents]
    return {
        "position_ids": positions.view_as(is_first),
        "use_cache": False,
        "seq_idx": documents.int().view_as(is_first),
        "cu_seq_lens_q": edges,
        "cu_seq_lens_k": edges,
        "max_length_q": longest,
        "max_length_k": longest,
    }


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list) or getattr(value, "ndim", 0) == 1


def _listed(values: Any) -> list[Any]:
    return values.tolist() if hasattr(values, "tolist") else list(values)


def _places(batch: Any, lengths: list[int]) -> list[tuple[int, slice]]:
    """Where the collator has put each row: in a line of its own, padded on either side, or all in one line."""
    (lines, width), mask = batch["input_ids"].shape, batch.get("attention_mask")
    if lines == len(lengths) and max(lengths) <= width:
        starts = mask.int().argmax(1).tolist() if mask is not None and mask.ndim == 2 else [0] * lines
        return [(line, slice(starts[line], starts[line] + lengths[line])) for line in range(lines)]
    if lines == 1 and sum(lengths) <= width:
        return [(0, slice(sum(lengths[:number]), sum(lengths[: number + 1]))) for number in range(len(lengths))]
    raise ValueError(
        f"the data collator made input_ids of shape {(lines, width)} from packed rows of {lengths} tokens; it may pad "
        "or join them, but not cut them"
    )


def _written(tensor: torch.Tensor, places: list[tuple[int, slice]], values: list[Any]) -> torch.Tensor:
    """A `map` after `pack` may have cut or padded the tokens, and not these values."""
    for (line, place), own in zip(places, values, strict=True):
        count = min(len(own), place.stop - place.start)
        tensor[line, place.start : place.start + count] = torch.as_tensor(own[:count])
    return tensor


def require_separable(trainer: Any, ops: list[Op]) -> None:
    """Refuse a model that would join the documents which `boundaries=True` keeps apart."""
    if not any(pack.boundaries for op in ops for pack, _ in packs_of(op)):
        return
    model = language_model(trainer.model)
    if model is None:
        return
    if trainer.get_cp_size() > 1:
        cause = "context parallelism attends over whole rows"
    elif "position_ids" not in inspect.signature(model.forward).parameters or not _takes(trainer.model, "position_ids"):
        cause = f"{type(trainer.model).__name__} takes no position_ids"
    elif trainer.place_model_on_device and _compat.attention_of(model) in ("eager", "sdpa") and _joins(model):
        cause = f"{type(model).__name__} attends across documents whatever its position_ids"
    else:
        return
    raise ValueError(f"the documents of a packed row can't be kept apart: {cause}. Pack without boundaries=True")


def _joins(model: Any) -> bool:
    """Tries it: the document "5 6" must give the same after "1 2" as after "3 4"."""
    tokens = torch.tensor([[1, 2, 5, 6, 3, 4, 5, 6]], device=model.device) % model.get_input_embeddings().num_embeddings
    inputs = separating_inputs(torch.tensor([[True, False] * 4], device=model.device))
    body, modes = model.base_model, [(module, module.training) for module in model.modules()]
    try:
        with torch.no_grad():
            body.eval()
            hidden = body.forward(input_ids=tokens, **{name: inputs[name] for name in inputs if _takes(body, name)})[0]
    finally:
        for module, mode in modes:
            module.training = mode
    one, after_one, other, after_other = hidden[0].float().split(2)
    rounding = max(4 * torch.finfo(hidden.dtype).eps, 1e-4)
    return bool((after_one - after_other).norm() > rounding * (one - other).norm())
