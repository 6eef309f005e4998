"""The private names of dependencies that the compat modules use are still there, and no other module uses one."""

import inspect
import pkgutil
import re
from pathlib import Path

import datasets
import pyarrow.compute as pc
import pytest
from torchdata.stateful_dataloader import StatefulDataLoader

import hf_reshard
from hf_reshard.source._compat import value_sets
from hf_reshard.state._compat import STEPS_SINCE_SNAPSHOT
from hf_reshard.training._compat_callers import called_by_stateful_loader

NAMES = [
    "accelerate.data_loader:DataLoaderDispatcher",
    "accelerate.data_loader:IterableDatasetShard",
    "accelerate.state:GradientState._add_dataloader",
    "accelerate.state:GradientState._remove_dataloader",
    "datasets.builder:ArrowBasedBuilder._prepare_split_single",
    "datasets.builder:DatasetBuilder._as_dataset",
    "datasets.builder:DatasetBuilder._download_and_prepare",
    "datasets.combine:_concatenate_iterable_datasets",
    "datasets.combine:_interleave_iterable_datasets",
    "datasets.data_files:_get_data_files_patterns",
    "datasets.distributed:_split_by_node_iterable_dataset",
    "datasets.features.features:_fix_for_backward_compatible_features",
    "datasets.features.features:_visit",
    "datasets.iterable_dataset:_BaseExamplesIterable._init_state_dict",
    "datasets.iterable_dataset:_maybe_add_torch_iterable_dataset_parent_class",
    "datasets.iterable_dataset:_maybe_share_with_torch_persistent_workers",
    "datasets.iterable_dataset:IterableDataset._resolve_features",
    "datasets.packaged_modules:_MODULE_TO_EXTENSIONS",
    "datasets.packaged_modules:_PACKAGED_DATASETS_MODULES",
    "fsspec:AbstractFileSystem._get_kwargs_from_urls",
    "fsspec:AbstractFileSystem._strip_protocol",
    "huggingface_hub.utils._http:_GLOBAL_CLIENT_FACTORY",
    "torch.distributed:ProcessGroup._device_types",
    "torch.distributed:ProcessGroup._get_backend",
    "transformers:Trainer._get_collator_with_removed_columns",
    "transformers:Trainer._get_dataloader",
    "transformers:Trainer._get_eval_sampler",
    "transformers:Trainer._get_train_sampler",
    "transformers:Trainer._init_training_state",
    "transformers:Trainer._load_rng_state",
    "transformers:Trainer._save_rng_state",
    "transformers:Trainer._validate_args",
]
STOCK_ATTRIBUTES = [
    "_distributed",
    "_ex_iterable",
    "_formatting",
    "_split",
    "_starting_state_dict",
    "_token_per_repo_id",
]


@pytest.mark.parametrize("name", NAMES)
def test_the_name_is_there(name):
    assert pkgutil.resolve_name(name)


def test_the_attributes_are_there():
    assert vars(datasets.Dataset.from_dict({"n": [1]}).to_iterable_dataset()).keys() >= set(STOCK_ATTRIBUTES)
    assert datasets.ReadInstruction("train")._relative_instructions[0].splitname == "train"


def test_an_expression_gives_up_its_long_lists():
    expression = pc.field("a").isin(range(50)) & (pc.field("b") == "x") & pc.field("c").is_null()
    assert value_sets(expression) == [list(range(50))]


def test_a_stateful_loader_shows_itself_and_its_steps():
    assert STEPS_SINCE_SNAPSHOT in StatefulDataLoader([1, 2], num_workers=1).state_dict()
    assert next(iter(StatefulDataLoader([1], collate_fn=lambda _: called_by_stateful_loader())))
    assert not called_by_stateful_loader()


def test_only_compat_modules_use_them_or_walk_the_stack():
    private = [name for name in re.findall(r"\w+", " ".join(NAMES)) if name.startswith("_") and name != "_http"]
    private += [name for name in STOCK_ATTRIBUTES if name != "_split"]  # the CSV reader has a `_split` of its own
    pattern = re.compile(rf"\b({'|'.join(private)}|f_back|f_locals|{STEPS_SINCE_SNAPSHOT})\b")
    files = list(Path(inspect.getfile(hf_reshard)).parent.rglob("*.py"))
    using = {file.name for file in files if pattern.search(file.read_text())}
    assert using == {"_compat.py", "_compat_callers.py", "_compat_mixing.py"}
