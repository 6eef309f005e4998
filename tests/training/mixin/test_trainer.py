"""`Trainer` under the mixin: which rows it trains on, in what order, and how it resumes."""

import json
import os
import random
import shutil
from collections import Counter
from functools import partial
from statistics import fmean
from types import SimpleNamespace

import pytest
import torch
from transformers import Trainer, TrainerCallback

import hf_reshard
from hf_reshard import StateError, TrainerMixin, blend
from hf_reshard.training.mixin import shuffling
from hf_reshard.training.mixin.trainer import STATE_FILE
from tests.helpers import numbered
from tests.training.mixin.tiny import Numbers, arguments, both, by_step, flat, logged, mixed_in, same_weights
from tests.training.ranks import gathered, rank, rank_count, shared

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture
def data(folder):
    return shared(folder / "data.jsonl", numbered(101))


@pytest.fixture
def uncounted(monkeypatch):
    """As if the files were too large to count."""
    monkeypatch.setattr("hf_reshard.hf.iteration._QUICKLY_COUNTED_BYTES", 0)


class Epochs(TrainerCallback):
    def __init__(self):
        self.ends = [0]

    def on_epoch_end(self, *_, model, **__):
        self.ends.append(len(model.batches))


def trained(folder, dataset, trainer=None, checkpoint=None, **options):
    """The steps of each epoch."""
    model, epochs = Numbers(), Epochs()
    options = {"per_device_train_batch_size": 4, "num_train_epochs": 1} | options
    run = (trainer or mixed_in())(model, arguments(folder, **options), train_dataset=dataset, callbacks=[epochs])
    run.train(checkpoint and str(folder / "run" / f"checkpoint-{checkpoint}"))
    gathered(None)  # the first rank has written its checkpoints
    steps = by_step(model.batches)
    return [steps[start:stop] for start, stop in zip(epochs.ends, epochs.ends[1:], strict=False)]


@pytest.mark.ranks
def test_it_shuffles_with_the_trainers_seed_and_leaves_no_row_out(folder, data):
    first, second = map(flat, trained(folder, data, num_train_epochs=2))
    for epoch in first, second:
        assert set(epoch) == set(range(101)) and len(epoch) < 101 + rank_count()
        assert sum(abs(a - b) == 1 for a, b in zip(epoch, epoch[1:], strict=False)) < 20
    assert first != second and flat(*trained(folder, data)) == first
    other = flat(*trained(folder, data, seed=7))
    assert first != other == flat(*trained(folder, data, data_seed=7))


def test_it_takes_as_many_steps_as_with_a_dataset(folder):
    for options in {}, {"dataloader_drop_last": True}, {"num_train_epochs": 1.5, "gradient_accumulation_steps": 3}:
        ours, stock = (trained(folder, rows, **options) for rows in both(folder, numbered(101)))
        assert [[len(step[0]) for step in epoch] for epoch in ours] == [[len(s[0]) for s in epoch] for epoch in stock]


def test_data_that_is_shuffled_already_keeps_its_order(folder, data):
    for own in data.shuffle(seed=3), blend([data, data], seed=3), blend([data.shuffle(seed=3), data.shuffle(seed=4)]):
        assert flat(*trained(folder, own, seed=1)) == flat(*trained(folder, own, seed=2, data_seed=3))
    partly = blend([data.shuffle(seed=3), data])
    assert flat(*trained(folder, partly, seed=1)) != flat(*trained(folder, partly, seed=2))


@pytest.mark.ranks
@pytest.mark.parametrize("workers", [0, 2])
def test_file_order_gives_the_batches_of_a_dataset(folder, workers):
    options = {"train_sampling_strategy": "sequential", "dataloader_num_workers": workers, "num_train_epochs": 2}
    ours, stock = (trained(folder, rows, **options) for rows in both(folder, numbered(101)))
    for own, expected in zip(ours, stock, strict=True):
        assert own[:-1] == expected[:-1]  # accelerate fills the last batches, where fewer rows will do
        assert flat(own)[:101] == list(range(101)) and len(flat(own)) < 101 + rank_count()


def test_a_blend_is_shuffled_within_its_weights_and_schedule(folder, data):
    other = data.map(lambda row: {"id": row["id"] + 1000})
    mix = blend([data, other], [1, 0], schedule={40: [1, 3]}, sizes=80)
    [steps] = trained(folder, mix)
    assert [sum(i >= 1000 for i in batch) for [batch] in steps] == [0] * 10 + [3] * 10
    assert flat(steps)[:40] != sorted(flat(steps)[:40])


def test_large_data_is_shuffled_before_it_is_packed_but_not_before_a_selection(folder, monkeypatch):
    monkeypatch.setattr(shuffling, "_SMALL_BYTES", 0)
    monkeypatch.setattr("hf_reshard.work.shuffling._MOST_BUFFER_ROWS", 50)
    source = shared(folder / "many.jsonl", numbered(20_000))
    packed = source.map(lambda row: {"input_ids": [row["id"]]}).pack(1).map(lambda row: {"id": row["input_ids"][0]})
    seen = flat(*trained(folder, packed, max_steps=100))
    assert max(seen) - min(seen) > 10_000
    assert min(flat(*trained(folder, packed.skip(19_000), max_steps=100))) >= 19_000


@pytest.mark.ranks
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("order", ["random", "sequential"])
def test_rows_that_are_not_counted_all_come_however_they_lie(folder, uncounted, workers, order):
    rows = [{"id": n, "text": "x" * (1 if n < 150 else 2000)} for n in range(163)]
    options = {"max_steps": 100, "dataloader_num_workers": workers, "train_sampling_strategy": order}
    for epoch in map(flat, trained(folder, shared(folder / "skewed.jsonl", rows), **options)[:2]):
        assert set(epoch) == set(range(163)) and len(epoch) < 163 + 4 * rank_count()


@pytest.mark.ranks
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_batched_map_makes_the_same_rows_in_every_epoch_and_little_more_than_once(folder, is_shuffled):
    source, calls = shared(folder / "many.jsonl", numbered(12_001)), []

    def some(batch):
        calls.append(len(batch["id"]))
        return {"id": [i for i, later in zip(batch["id"], batch["id"][1:], strict=False) if (i + later) % 7]}

    made = (source.shuffle(seed=0) if is_shuffled else source).map(some, batched=True, remove_columns=["id", "text"])
    options = {"num_train_epochs": 2, "per_device_train_batch_size": 500, "save_strategy": "steps", "save_steps": 3}
    first, second = trained(folder, made, **options)
    assert sum(gathered(sum(calls))) < 12_001 * 10
    assert set(flat(first)) == set(flat(second)) == set(made.split_by_node(0, 1)["id"]) and first != second
    assert trained(folder, made, checkpoint=3, **options) == [first[3:], second]


@pytest.mark.ranks
def test_lockstep_is_still_a_choice(folder, data):
    first = flat(trained(folder, data, mixed_in(even="lockstep"), max_steps=40)[0])
    assert 80 < len(set(first)) <= 101


class Random(torch.nn.Linear):
    """Its weights depend on its rows, on dropout, and on random numbers that are drawn as the rows are made."""

    def __init__(self):
        torch.manual_seed(0)
        super().__init__(2, 1)

    def forward(self, input_ids, noise):
        return {"loss": super().forward(torch.dropout(input_ids / 100 + noise, 0.5, True)).square().mean()}


def with_noise(rows):
    return {"input_ids": torch.tensor([row["input_ids"] for row in rows]), "noise": torch.rand(()) + random.random()}


@pytest.mark.ranks
@pytest.mark.parametrize("kind", ["counted", "packed", "endless", "in order"])
@pytest.mark.release
def test_a_resumed_run_has_the_weights_of_the_unbroken_one(folder, kind):
    tokens = shared(folder / "data.jsonl", numbered(48 * rank_count())).map(lambda row: {"input_ids": [row["id"]] * 2})
    dataset = {"packed": tokens.pack(2), "endless": tokens.repeat(None)}.get(kind, tokens)
    options = {"max_steps": 15, "save_strategy": "steps", "save_steps": 3, "gradient_accumulation_steps": 2}
    options |= {"per_device_train_batch_size": 4, "train_sampling_strategy": "sequential" if " " in kind else "random"}

    def run(checkpoint=None):
        model = Random()
        mixed_in()(model, arguments(folder, learning_rate=0.1, **options), with_noise, dataset).train(checkpoint)
        gathered(None)
        return model

    whole = run()
    assert not same_weights(whole, Random())
    for step in (12, 9, 6, 3):  # inside epochs, and at their ends
        assert same_weights(run(f"{folder}/run/checkpoint-{step}"), whole), step


@pytest.mark.ranks
def test_a_resume_among_lent_batches_gives_the_rows_left(folder, uncounted):
    dataset = shared(folder / "skewed.jsonl", [{"id": n, "text": "x" * (1 if n < 150 else 2000)} for n in range(163)])
    options = {"max_steps": 60, "save_strategy": "steps", "save_steps": 10}
    first = trained(folder, dataset.shuffle(seed=0).take(10**9), **options)[0]
    assert trained(folder, dataset.shuffle(seed=0).take(10**9), checkpoint=10, **options)[0] == first[10:]


@pytest.mark.parametrize(
    ("chain", "saved_with", "options"),
    [
        (lambda d: d, {"even": "drop", "num_workers": 2}, {}),
        (lambda d: d, {}, {}),
        (lambda d: d, {"even": "drop", "lanes": 2}, {"lanes": 2}),
        (lambda d: d.map(dict, batched=True, batch_size=7), {"even": "drop"}, {}),
        (lambda d: blend([d.take(50), d.skip(50)]), {"even": "drop"}, {}),
    ],
)
@pytest.mark.release
def test_a_run_that_was_not_shuffled_goes_on_with_the_rows_that_it_had_left(folder, data, chain, saved_with, options):
    """Such are the checkpoints of 0.2.0."""
    data, settings = data.skip(1), {"max_steps": 40, "save_strategy": "steps", "save_steps": 5}
    trained(folder, data, **settings)
    loader = chain(data).loader(4, **saved_with)
    before = [i for _, batch in zip(range(5), loader, strict=False) for i in batch["id"].tolist()]
    (folder / "run" / "checkpoint-5" / STATE_FILE).write_text(json.dumps(loader.state_dict()))
    rest, following = trained(folder, chain(data), mixed_in(**options), 5, **settings)
    assert sorted(before + flat(rest)) == list(range(1, 101))
    assert trained(folder, chain(data), mixed_in(**options), 10, **settings) == [rest[5:], following]


def test_a_checkpoint_that_cannot_say_where_the_data_was_names_the_cause(folder):
    data, stock = both(folder, numbered(101))
    options = {"max_steps": 4, "save_strategy": "steps", "save_steps": 2}
    for dataset, cause, extra in [
        (data, "save_only_model=True", {"save_only_model": True}),
        (stock, "without TrainerMixin", {}),
        (data.skip(1), "another chain", {}),
    ]:
        shutil.rmtree(folder / "run", ignore_errors=True)
        trained(folder, dataset, **options, **extra)
        with pytest.raises(StateError, match=f"{cause}.*ignore_data_skip"):
            trained(folder, data, checkpoint=2, **options)
        assert len(trained(folder, data, checkpoint=2, ignore_data_skip=True, **options)[0]) == 2


def test_ignore_data_skip_begins_the_epoch_again(folder, data):
    options = {"max_steps": 40, "save_strategy": "steps", "save_steps": 30}
    second = trained(folder, data, **options)[1]
    assert trained(folder, data, checkpoint=30, ignore_data_skip=True, **options) == [second[:10]]


@pytest.mark.parametrize(
    "options",
    [
        {"train_sampling_strategy": "batch_rebalance"},
        {"dataloader_in_order": False},
        {"eval_use_gather_object": True},
        {"data_seed": 5},
        {"accelerator_config": {"split_batches": True}},
        {"accelerator_config": {"dispatch_batches": True}},
        {"accelerator_config": {"even_batches": False}},
        {"accelerator_config": {"use_seedable_sampler": False}},
    ],
    ids=str,
)
def test_an_argument_that_would_be_ignored_is_refused(folder, options):
    data, stock = both(folder, numbered(10))
    [(name, value)] = options.get("accelerator_config", options).items()
    with pytest.raises(ValueError, match=f"{name}={value!r}"):
        mixed_in()(Numbers(), arguments(folder, **options), train_dataset=data.shuffle(seed=1))
    mixed_in()(Numbers(), arguments(folder, **options), train_dataset=stock)


@pytest.mark.parametrize("method", ["get_train_dataloader", "_get_train_sampler", "_get_dataloader"])
def test_a_subclass_that_makes_its_own_loaders_is_refused(folder, method):
    data, stock = both(folder, numbered(10))
    own = type("Weighted", (Trainer,), {method: getattr(Trainer, method)})
    with pytest.raises(TypeError, match=f"Weighted overrides {method}"):
        mixed_in(own)(Numbers(), arguments(folder), train_dataset=data)
    mixed_in(own)(Numbers(), arguments(folder), train_dataset=stock)


def test_a_class_before_the_mixin_may_wrap_its_loader_but_not_choose_a_sampler(folder, data):
    class Wrapping(TrainerMixin, Trainer):
        def get_train_dataloader(self):
            return list(super().get_train_dataloader())[:3]

    class Sampling(TrainerMixin, Trainer):
        def _get_train_sampler(self, dataset=None):
            return [0]

    assert len(trained(folder, data, Wrapping)[0]) == 3
    with pytest.raises(TypeError, match="Sampling overrides _get_train_sampler"):
        trained(folder, data, Sampling)
    with pytest.raises(TypeError, match="put it first"):
        type("Backwards", (Trainer, hf_reshard.TrainerMixin), {})


def test_ulysses_is_refused(folder, data):
    """DeepSpeed itself needs GPUs for it, so only the size that `Trainer` would report is set."""
    own = type("Ulysses", (Trainer,), {"get_sp_size": lambda _: 2})
    with pytest.raises(ValueError, match="Ulysses"):
        mixed_in(own)(Numbers(), arguments(folder), train_dataset=data)


@pytest.mark.ranks
@pytest.mark.skipif("TORCHELASTIC_RUN_ID" not in os.environ, reason="it needs several ranks")
def test_under_autotp_neighbouring_ranks_get_the_same_rows(folder, data):
    """accelerate has no mesh yet when the loader is made; only DeepSpeed's configuration tells."""
    peers = 2 if rank_count() % 2 == 0 else rank_count()
    args = arguments(folder, per_device_train_batch_size=4, per_device_eval_batch_size=4)
    run = mixed_in()(Numbers(), args, train_dataset=data)
    run.is_deepspeed_enabled = True
    args.hf_deepspeed_config = SimpleNamespace(config={"tensor_parallel": {"autotp_size": peers}})
    found = gathered([i for batch in run.get_train_dataloader() for i in batch["id"].tolist()])
    run.is_deepspeed_enabled = False
    assert found[rank()] == found[rank() // peers * peers]
    assert Counter(sum(found[::peers], [])).keys() == set(range(101)) and sum(map(len, found[::peers])) <= 102
    assert run.predict(data.map(lambda row: {"labels": 0})).predictions.tolist() == list(range(101))


def padded_ids(rows):
    return {"id": torch.tensor([row["id"] for row in rows])}


@pytest.mark.ranks
@pytest.mark.parametrize("column", ["length", "input_ids"])
def test_group_by_length(folder, column):
    rows = [{"id": n, column: n % 10 if column == "length" else [1] * (n % 10)} for n in range(1000, 3000)]
    trainer = partial(mixed_in(), data_collator=padded_ids)
    [steps] = trained(
        folder,
        shared(folder / "a.jsonl", rows),
        trainer,
        train_sampling_strategy="group_by_length",
        per_device_train_batch_size=10,
    )
    kinds = [len({id % 10 for id in batch}) for step in steps for batch in step]
    assert set(flat(steps)) == set(range(1000, 3000)) and max(kinds) <= 2 and kinds.count(1) > 0.8 * len(kinds)


@pytest.mark.ranks
def test_under_max_tokens_a_mean_loss_is_weighed_by_its_rows(folder):
    rows = [{"id": n, "length": 30 if n % 7 == 0 else 3} for n in range(70)]
    model, options = Numbers(), {"max_steps": 2, "gradient_accumulation_steps": 7}
    trainer = mixed_in(max_tokens=30, length_column="length")
    run = trainer(model, arguments(folder, **options), train_dataset=shared(folder / "a.jsonl", rows))
    run.train()
    first_update = [batch for own in gathered(model.batches[:7]) for batch in own]
    assert len(set(map(len, first_update))) > 1
    assert logged(run)[0] == pytest.approx(fmean(sum(first_update, [])), rel=1e-4)


@pytest.mark.ranks
def test_an_indexed_dataset_needs_no_mixin_and_takes_a_distributed_sampler(folder, data):
    indexed = data.filter(lambda row: row["id"]).indexed()
    assert set(flat(*trained(folder, indexed, Trainer))) == set(range(1, 101))
    sampler = torch.utils.data.DistributedSampler(indexed, rank_count(), rank())
    own = torch.cat([batch["id"] for batch in torch.utils.data.DataLoader(indexed, 8, sampler=sampler, num_workers=2)])
    assert own.tolist() == [number + 1 for number in sampler] and set(sum(gathered(own.tolist()), [])) == set(
        range(1, 101)
    )


@pytest.mark.ranks
def test_it_logs_the_jobs_progress(folder, data):
    mix = blend({"web": data, "code": data.take(50)}, [3, 1], seed=0).repeat(None)
    options = arguments(folder, max_steps=3, per_device_train_batch_size=4)
    (trainer := mixed_in()(Numbers(), options, train_dataset=mix)).train()
    assert logged(trainer, "data/web/rows") == [3 * step * rank_count() for step in (1, 2, 3)]
    assert [0 < share < 1 for share in logged(trainer, "data/waiting_share")] == [True] * 3
    assert len(logged(trainer, "data/seconds/decoding")) == 3
