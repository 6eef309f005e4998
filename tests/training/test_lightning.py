"""The loader under Lightning, on one rank. test_jobs.py has several."""

import lightning
import pytest
import torch

from tests.helpers import load, numbered, write


@pytest.fixture
def dataset(tmp_path):
    return load(write(tmp_path / "data.jsonl", numbered(200))).shuffle(seed=1, buffer_size=20)


class Module(lightning.LightningModule):
    def __init__(self, make_loader):
        super().__init__()
        self.layer, self.seen, self.make_loader = torch.nn.Linear(1, 1), [], make_loader

    def train_dataloader(self):
        return self.make_loader()

    def training_step(self, batch, _):
        self.seen.append(batch["id"].tolist())
        return self.layer.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def fit(folder, make_loader, epochs, checkpoint=None, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    runner = lightning.Trainer(max_epochs=epochs, accelerator="cpu", default_root_dir=folder, **quiet, **options)
    runner.fit(module := Module(make_loader), ckpt_path=checkpoint)
    return module.seen


@pytest.mark.parametrize("even", ["drop", "rebalance"])
@pytest.mark.parametrize("reloads", [0, 1, 2])
@pytest.mark.parametrize("limit", [None, 3])
def test_every_epoch_has_its_own_order_also_after_a_resume(dataset, tmp_path, even, reloads, limit):
    loader = dataset.loader(8)
    expected = [batch["id"].tolist() for _ in range(4) for batch in list(loader)[:limit]]
    options = {"limit_train_batches": limit, "reload_dataloaders_every_n_epochs": reloads}
    seen = fit(tmp_path, lambda: dataset.loader(8, even=even), 1, **options)
    seen += fit(tmp_path, lambda: dataset.loader(8, even=even), 4, next(tmp_path.rglob("*.ckpt")), **options)
    assert seen == expected


def test_an_endless_dataset_goes_on_from_epoch_to_epoch(dataset, tmp_path):
    seen = fit(tmp_path, lambda: dataset.repeat(None).loader(8), 3, limit_train_batches=5)
    assert seen == [batch["id"].tolist() for _, batch in zip(range(15), dataset.loader(8), strict=False)]
