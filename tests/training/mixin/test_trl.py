"""TRL's trainers under the mixin, beside the same runs on a stock Dataset."""

import random
from collections import Counter
from functools import partial

import pytest
import trl
from transformers import LlamaForSequenceClassification

from tests.training.mixin.tiny import arguments, both, by_step, flat, llama, logged, mixed_in, same_weights, tokenizer
from tests.training.ranks import gathered, rank_count, shared

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def texts(count):
    return [{"text": f"<{n}>" + "ab"[n % 2] * (n * 7 % 23)} for n in range(count)]


def pairs(count):
    return [{"prompt": f"<{n}>", "chosen": "yes" * (1 + n % 3), "rejected": "no" * (1 + n % 5)} for n in range(count)]


def prompts(count):
    return [{"prompt": f"<{n}>", "id": n} for n in range(count)]


def sft(base, folder, data, held_out=None, **options):
    args = arguments(folder, trl.SFTConfig, **{"pad_to_multiple_of": None, "learning_rate": 0.1} | options)
    return base(trl.SFTTrainer)(llama(), args, train_dataset=data, eval_dataset=held_out, processing_class=tokenizer())


def dpo(base, folder, data, held_out=None, **options):
    args = arguments(folder, trl.DPOConfig, learning_rate=0.1, **options)
    return base(trl.DPOTrainer)(
        llama(), llama(seed=1), args, train_dataset=data, eval_dataset=held_out, processing_class=tokenizer()
    )


def reward(base, folder, data, held_out=None, **options):
    model = llama(LlamaForSequenceClassification, num_labels=1)
    args = arguments(folder, trl.RewardConfig, learning_rate=0.1, **options)
    return base(trl.RewardTrainer)(model, args, train_dataset=data, eval_dataset=held_out, processing_class=tokenizer())


def stock(base):
    return base


SUPERVISED = pytest.mark.parametrize(("make", "rows"), [(sft, texts), (dpo, pairs), (reward, pairs)])


@pytest.mark.ranks
@SUPERVISED
def test_a_run_in_file_order_has_the_losses_and_weights_of_a_dataset(folder, make, rows):
    options = {"train_sampling_strategy": "sequential", "per_device_train_batch_size": 2, "num_train_epochs": 2}
    data = both(folder, rows(10 * rank_count()))
    runs = [
        make(base, folder, own, gradient_accumulation_steps=2, **options)
        for base, own in zip((mixed_in, stock), data, strict=True)
    ]
    for run in runs:
        run.train()
    assert len(logged(runs[0])) == 6 and logged(runs[0]) == pytest.approx(logged(runs[1]))
    assert same_weights(runs[0].model, runs[1].model)


@pytest.mark.ranks
@SUPERVISED
def test_a_shuffled_epoch_in_one_update_has_the_loss_of_a_dataset(folder, make, rows):
    options = {"per_device_train_batch_size": 3, "gradient_accumulation_steps": 4, "num_train_epochs": 2}
    data = both(folder, rows(12 * rank_count()))
    runs = [make(base, folder, own, **options) for base, own in zip((mixed_in, stock), data, strict=True)]
    for run in runs:
        run.train()
    assert logged(runs[0]) == pytest.approx(logged(runs[1]), rel=1e-4) and same_weights(runs[0].model, runs[1].model)


@pytest.mark.ranks
@pytest.mark.parametrize("is_counted", [True, False])
@pytest.mark.parametrize("make", [dpo, reward])
def test_an_epoch_ends_with_batches_of_one_size(folder, make, is_counted, monkeypatch):
    monkeypatch.setattr("hf_reshard.hf.iteration._QUICKLY_COUNTED_BYTES", 10**9 * is_counted)
    run = make(mixed_in, folder, shared(folder / "data.jsonl", pairs(23)), per_device_train_batch_size=4, max_steps=8)
    run.train()
    assert len(logged(run)) == 8


@pytest.mark.ranks
@pytest.mark.parametrize("count", [1, 13, 24])
@pytest.mark.parametrize(
    ("make", "rows", "names"),
    [
        (sft, texts, ["loss"]),
        (dpo, pairs, ["loss", "rewards/margins", "rewards/accuracies", "logps/chosen"]),
        (reward, pairs, ["loss", "accuracy", "margin", "mean_reward"]),
    ],
)
def test_evaluation_has_the_metrics_of_one_process(folder, make, rows, names, count):
    ours, in_memory = both(folder, rows(count))
    found = make(mixed_in, folder, ours, ours, per_device_eval_batch_size=4).evaluate()
    # With every batch given to all ranks, a stock trainer has the results of one process.
    batches = [in_memory.select(list(range(at, min(at + 4, count))) * rank_count()) for at in range(0, count, 4)]
    sizes = [len(batch) // rank_count() for batch in batches]
    run = make(stock, folder, in_memory)
    by_batch = []
    for batch, size in zip(batches, sizes, strict=True):
        run.args.per_device_eval_batch_size = size
        by_batch.append(run.evaluate(batch))
    for name in names:
        weights = sizes if name == "loss" else [1] * len(sizes)
        expected = sum(one[f"eval_{name}"] * weight for one, weight in zip(by_batch, weights, strict=True))
        assert found[f"eval_{name}"] == pytest.approx(expected / sum(weights), rel=1e-4, abs=1e-5), name


@pytest.mark.ranks
@pytest.mark.parametrize("options", [{}, {"dataloader_num_workers": 2}, {"shuffle_dataset": True}], ids=str)
@pytest.mark.release
def test_trls_own_packing_leaves_no_chat_out_and_fills_its_rows(folder, options):
    options = {"packing": True, "max_length": 128, "num_train_epochs": 3, "per_device_train_batch_size": 2} | options
    seen = []
    for base, data in zip((mixed_in, stock), both(folder, texts(101)), strict=True):
        run, batches = sft(base, folder, data, **options), []
        run.model.register_forward_pre_hook(
            lambda _, __, inputs, batches=batches: batches.append(tokenizer().batch_decode(inputs["input_ids"])),
            with_kwargs=True,
        )
        run.train()
        seen.append(flat(by_step(batches)))
    uses = Counter(part.partition(">")[0] for row in seen[0] for part in row.split("<")[1:])
    assert uses.keys() == set(map(str, range(101))) and min(uses.values()) >= 3
    assert len(seen[0]) <= len(seen[1]) + 3 * rank_count()


GENERATING = {
    "GRPO": (trl.GRPOTrainer, trl.GRPOConfig),
    "RLOO": (trl.RLOOTrainer, trl.RLOOConfig),
}


def generating(base, kind, folder, data, held_out=None, **options):
    """The trainer, and the prompts' ids in each batch that it scores."""
    trainer, config = GENERATING[kind]
    scored = []

    def score(completions, id, **_):
        scored.append(id)
        return [float(sum(map(ord, text)) % 7) for text in completions]

    settings = {"num_generations": 4, "max_completion_length": 4, "beta": 0.0, "learning_rate": 0.1}
    args = arguments(folder, config, **settings | {"per_device_train_batch_size": 4} | options)
    run = base(trainer)(llama(), score, args, train_dataset=data, eval_dataset=held_out, processing_class=tokenizer())
    return run, scored


def groups(steps):
    """The prompts, each of which must come four times running."""
    rows = flat(steps)
    assert rows == [prompt for prompt in rows[::4] for _ in range(4)]
    return rows[::4]


@pytest.mark.ranks
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("GRPO", {}),
        ("GRPO", {"gradient_accumulation_steps": 3}),
        ("GRPO", {"per_device_train_batch_size": 2, "steps_per_generation": 2, "num_iterations": 2}),
        ("RLOO", {"gradient_accumulation_steps": 2}),
    ],
    ids=str,
)
@pytest.mark.release
def test_generating_trainers_get_the_prompts_and_the_losses_of_a_dataset(folder, kind, options):
    runs = []
    for base, data in zip((mixed_in, stock), both(folder, prompts(13)), strict=True):
        run, scored = generating(base, kind, folder, data, shuffle_dataset=False, num_train_epochs=2, **options)
        run.train()
        runs.append((run, by_step(scored)))
    (ours, own_steps), (expected, steps) = runs
    assert own_steps == steps and len(groups(steps)) > 15
    assert logged(ours, "reward") == logged(expected, "reward") and same_weights(ours.model, expected.model)
    assert not same_weights(ours.model, llama())


@pytest.mark.ranks
def test_prompts_are_shuffled_and_each_is_used_once_an_epoch(folder):
    data = shared(folder / "data.jsonl", prompts(24))
    run, scored = generating(mixed_in, "GRPO", folder, data, gradient_accumulation_steps=2, num_train_epochs=2)
    run.train()
    found = groups(by_step(scored))
    assert sorted(found[:24]) == sorted(found[24:]) == list(range(24)) != found[:24] != found[24:]


@pytest.mark.ranks
@pytest.mark.parametrize("kind", GENERATING)
def test_every_held_out_prompt_is_evaluated_in_a_whole_group(folder, kind):
    data = shared(folder / "data.jsonl", prompts(7))
    run, scored = generating(mixed_in, kind, folder, data, data, per_device_eval_batch_size=8)
    assert "eval_reward" in run.evaluate()
    found = groups(by_step(scored))
    assert sorted(set(found)) == list(range(7)) and (len(found) == 7 or 4 % rank_count())


@pytest.mark.ranks
@pytest.mark.parametrize("kind", GENERATING)
def test_a_generating_trainer_resumes_by_seeking(folder, kind):
    read = []
    data = shared(folder / "data.jsonl", prompts(600)).shuffle(seed=0).map(lambda row: read.append(row["id"]))
    options = {"max_steps": 8, "num_iterations": 2, "save_strategy": "steps", "save_steps": 1}
    whole, scored = generating(mixed_in, kind, folder, data, **options)
    whole.train()
    steps = by_step(scored)
    for step in (5, 4):  # between a generation's two uses, and after them
        run, scored = generating(mixed_in, kind, folder, data, **options)
        read.clear()
        run.train(f"{folder}/run/checkpoint-{step}")
        assert by_step(scored) == steps[2:] and not set(sum(gathered(read), [])) & set(groups(steps[:2]))
    assert same_weights(run.model, whole.model)


@pytest.mark.ranks
def test_distillation_gets_the_prompts_and_the_losses_of_a_dataset(folder):
    options = {"max_completion_length": 4, "per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
    runs = []
    for base, data in zip((mixed_in, stock), both(folder, prompts(13)), strict=True):
        args = arguments(folder, trl.DistillationConfig, shuffle_dataset=False, num_train_epochs=1, **options)
        run = base(trl.DistillationTrainer)(
            model=llama(), teacher_model=llama(seed=1), args=args, train_dataset=data, processing_class=tokenizer()
        )
        run.train()
        runs.append(logged(run))
    assert runs[0] == pytest.approx(runs[1]) and len(runs[0]) == 13 // (4 * rank_count())


def test_a_trainer_with_a_sampler_that_we_do_not_know_is_refused(folder):
    data = shared(folder / "data.jsonl", [{"prompt": "a", "completion": "b", "label": True}] * 4)
    with pytest.raises(TypeError, match="KTOTrainer overrides _get_train_sampler"):
        args = arguments(folder, trl.KTOConfig)
        mixed_in(trl.KTOTrainer)(llama(), llama(), args, train_dataset=data, processing_class=tokenizer())
    with pytest.raises(ValueError, match="leave out split_by_node"):
        generating(mixed_in, "GRPO", folder, data.split_by_node(0, 1))


@pytest.mark.ranks
def test_batches_by_tokens_have_the_loss_of_all_their_rows_together(folder):
    """One update holds a whole epoch: under the mixin in batches that differ in size, and in stock as one batch."""
    r, lengths = random.Random(0), ([7] * 8 + [15] * 4 + [31] * 2 + [63]) * rank_count()
    ours, theirs = both(folder, [{"text": "".join(r.choices("abc", k=length))} for length in lengths])
    options = {"max_steps": 2, "per_device_train_batch_size": 15}
    runs = [
        sft(
            partial(mixed_in, max_tokens=64),
            folder,
            ours,
            gradient_accumulation_steps=4,
            train_sampling_strategy="sequential",
            **options,
        ),
        sft(stock, folder, theirs, **options),
    ]
    shapes = []
    runs[0].model.register_forward_pre_hook(
        lambda _, __, given: shapes.append(given["input_ids"].shape), with_kwargs=True
    )
    for run in runs:
        run.train()
    assert len(set(shapes)) == 4 and all(shape.numel() <= 64 for shape in shapes)
    assert logged(runs[0]) == pytest.approx(logged(runs[1]), rel=1e-4) and same_weights(runs[0].model, runs[1].model)


def test_max_tokens_is_refused_where_ranks_need_batches_of_one_size(folder):
    with pytest.raises(ValueError, match="max_tokens in this trainer"):
        dpo(partial(mixed_in, max_tokens=64), folder, both(folder, pairs(4))[0], max_steps=1)
