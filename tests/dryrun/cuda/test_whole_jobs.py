"""Jobs that are written for a GPU, through the whole dry run."""

import pytest

from tests.support.cli import problems
from tests.support.dry_runs import changes, dry_run, write
from tests.support.stacks import stack

pytestmark = pytest.mark.slow


def test_a_fault_that_only_cuda_has_is_an_error(tmp_path):
    script = """
        import torch
        model, scaler = torch.nn.Linear(4, 1).cuda().half(), torch.cuda.amp.GradScaler()
        scaler.scale(model(torch.ones(4).cuda().half()).sum()).backward()
        scaler.step(torch.optim.SGD(model.parameters(), lr=0.1))
    """
    answer = dry_run(tmp_path, "python", write(tmp_path, "train.py", script))
    assert answer["dry_run"]["device"] == "simulated-cuda"
    assert sorted(problems(answer).values()) == ["error", "warning"]


def test_lightning_trains_on_the_gpus_that_it_asks_for(tmp_path):
    script = """
        import lightning, torch

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(4, 1)

            def training_step(self, batch):
                assert batch.is_cuda and self.trainer.world_size == 2
                return self.layer(batch).sum()

            def configure_optimizers(self):
                return torch.optim.AdamW(self.parameters())

        trainer = lightning.Trainer(accelerator="gpu", devices=[2, 3], precision="16-mixed", max_epochs=1)
        trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(8, 4), 2))
    """
    answer = dry_run(tmp_path, "python", write(tmp_path, "train.py", script), python=stack("lightning"))
    assert answer["dry_run"]["completed"]
    assert "gloo stands in for NCCL" in changes(answer, "cuda")
