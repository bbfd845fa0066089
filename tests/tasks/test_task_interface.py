from typing import ClassVar

import torch
from support import run_training

from nstorm.tasks.toy import Toy, ToyTrial


class AutogradToyTrial(ToyTrial):
    def outer(self, u, y, zeta, role):
        assert len(u) == 2
        u = u.detach().requires_grad_()
        y = y.detach().requires_grad_()
        return torch.autograd.grad((-2 * u**2 + 2 * u * y - y**2 / 2).sum(), (u, y))


class AutogradToy(Toy):
    inference_mode: ClassVar[bool] = False

    def build(self, context):
        return AutogradToyTrial(self, context)


def test_task_that_uses_autograd_can_carry_seeds_on_run_axis():
    overrides = "task=toy task.sigma=0 trainer.steps=5 seeds=[0,1]"
    expected_runs = run_training(f"{overrides} output_dir=expected")
    actual_runs = run_training(f"{overrides} task._target_={__name__}.AutogradToy")
    assert [run.result["status"] for run in actual_runs] == ["finished", "finished"]
    torch.testing.assert_close(actual_runs[1].result["metrics"], expected_runs[1].result["metrics"])
