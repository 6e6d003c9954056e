"""A job that uses PyTorch Lightning validates, saves and tests, however long it is."""

import pytest

from tests.support.dry_runs import dry_run, write
from tests.support.stacks import stack

pytestmark = pytest.mark.slow

JOB = """\
import lightning, torch
from torch.utils.data import DataLoader, TensorDataset

class Net(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 2)
    def training_step(self, batch, _):
        return torch.nn.functional.cross_entropy(self.layer(batch[0]), batch[1])
    def validation_step(self, batch, _):
        self.log("val_loss", self.training_step(batch, _))
    test_step = validation_step
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

def loader(count):
    return DataLoader(TensorDataset(torch.ones(count, 4), torch.zeros(count).long()), batch_size=4)

best = lightning.pytorch.callbacks.ModelCheckpoint(monitor="{metric}", every_n_epochs=5)
trainer = lightning.Trainer(
    min_epochs=50, max_epochs=100, check_val_every_n_epoch=5, accumulate_grad_batches=32, callbacks=[best]
)
trainer.fit(Net(), loader(20_000), loader(40))
trainer.test(dataloaders=loader(12), ckpt_path="best")
"""


def run_job(folder, metric):
    write(folder, "train.py", JOB.format(metric=metric))
    return dry_run(folder, "python", "train.py", python=stack("lightning"))


def test_a_long_job_reaches_its_end(tmp_path):
    summary = run_job(tmp_path, "val_loss")["dry_run"]
    assert summary["completed"]
    assert summary["rows"] == {"checked": 20_052, "total": 20_052}
    assert {"train", "evaluate", "checkpoint", "after-training"} <= set(summary["stages"])


def test_a_checkpoint_that_monitors_no_logged_metric_is_an_error(tmp_path):
    found = run_job(tmp_path, "val_accuracy")["findings"][0]
    assert found["severity"] == "error"
    assert "val_accuracy" in found["title"]
