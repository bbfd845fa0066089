"""``AUCTrainer`` on several processes."""

import runpy
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from trainer_support import create_model, train_model

from nstorm import InputError
from nstorm.library.communicator import Communicator

SCRIPT = """
import sys, torch, nstorm
import torch.distributed as dist

rank = int(sys.argv[1]) if __name__ == "__main__" else None
if rank is not None:
    dist.init_process_group("gloo", store=dist.FileStore("store", 2), rank=rank, world_size=2)
rows = {0: slice(0, 21), 1: slice(21, None), None: slice(None)}[rank]
torch.manual_seed(rank or 0)
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1)).double()
trainer = nstorm.AUCTrainer(model, steps=15, positive_rate=0.25)
torch.manual_seed(7)
for _ in range(15):
    x = torch.randn(50, 4).double()
    y = x[:, 0] + torch.randn(50) > 1
    trainer.step(x[rows], y[rows])
torch.save([model.state_dict(), trainer.auc([(x[rows], y[rows])])], f"{rank}.pt")
if rank is not None:
    dist.destroy_process_group()
"""


def test_two_ranks_match_one_process_on_joined_batch(monkeypatch):
    Path("ranks.py").write_text(SCRIPT)
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", loopback)
    processes = [subprocess.Popen([sys.executable, "ranks.py", rank]) for rank in "01"]
    try:
        assert [process.wait(timeout=120) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    runpy.run_path("ranks.py")
    for rank in (0, 1):
        torch.testing.assert_close(
            torch.load(f"{rank}.pt"), torch.load("None.pt"), rtol=1e-9, atol=1e-9
        )


def test_launcher_without_process_group_raises(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(InputError, match="init_process_group"):
        train_model(create_model())
    assert train_model(create_model(), distributed=False).steps_taken == 6


def test_all_gather_runs_on_model_device():
    device = torch.device("cuda:3")
    communicator = Communicator(device, enabled=False)
    communicator.world_size = 2
    with (
        mock.patch("torch.cuda.device") as select_device,
        mock.patch("torch.distributed.all_gather_object", select_device.gather),
    ):
        communicator.all_gather(0)
    assert select_device.call_args == mock.call(device)
    assert [call[0] for call in select_device.mock_calls[1:]] == [
        "().__enter__",
        "gather",
        "().__exit__",
    ]
