"""Evaluation and prediction: every row once and in order, from one reader or from all workers."""

import pytest

from hf_reshard import blend
from hf_reshard.training.mixin import shuffling
from tests.helpers import ids, numbered
from tests.training.mixin.tiny import Numbers, arguments, by_step, mixed_in
from tests.training.ranks import shared

pytestmark = [pytest.mark.ranks, pytest.mark.filterwarnings("ignore:This DataLoader will create")]


class Evaluated(Numbers):
    def forward(self, id, labels=None):
        self.batches.append(id.tolist())
        return super().forward(id)


@pytest.fixture(params=["small", "large"])
def data(folder, request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(shuffling, "_SMALL_BYTES", 0)
    return shared(folder / "data.jsonl", numbered(200)).map(lambda row: {"labels": -row["id"]})


def trainer(folder, compute_metrics=None, **options):
    args = arguments(folder, per_device_eval_batch_size=7, label_names=["labels"], **options)
    return mixed_in()(Evaluated(), args, compute_metrics=compute_metrics)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("kept", [[3], range(7), range(28), [*range(45), 199], range(200)], ids=len)
def test_every_row_counts_once_and_in_order(folder, data, kept, workers):
    dataset, seen = data.filter(lambda row: row["id"] in kept), []

    def metrics(found):
        seen.append((found.predictions.tolist(), found.label_ids.tolist(), len(found.losses)))
        return {}

    run = trainer(folder, metrics, dataloader_num_workers=workers, include_for_metrics=["loss"])
    assert run.evaluate(dataset)["eval_loss"] == pytest.approx(sum(kept) / len(kept))
    found = run.predict(dataset)
    assert seen == [(list(kept), [-i for i in kept], len(kept))] * 2
    assert (found.predictions.tolist(), found.label_ids.tolist()) == seen[0][:2]
    by_step(run.model.batches)


def test_predictions_follow_the_order_of_any_chain(folder, data):
    for dataset in data.shuffle(seed=1, buffer_size=10), blend([data, data.skip(100)], [2, 1]), data.repeat(2):
        assert trainer(folder).predict(dataset).predictions.tolist() == ids(dataset.split_by_node(0, 1))
    batches = trainer(folder, eval_do_concat_batches=False).predict(data).predictions
    assert [i for batch in batches for i in batch.tolist()] == list(range(200))


def test_metrics_by_batch_learn_of_the_last(folder, data):
    seen = []

    def metrics(found, compute_result):
        seen.extend(found.predictions.tolist())
        return {"rows": len(seen)} if compute_result else None

    found = trainer(folder, metrics, batch_eval_metrics=True).evaluate(data)
    assert found["eval_rows"] == 200 and sorted(seen) == list(range(200))


def test_an_endless_dataset_is_refused(folder, data):
    with pytest.raises(ValueError, match="endless"):
        trainer(folder).evaluate(data.repeat(None))
