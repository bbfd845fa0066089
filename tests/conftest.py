import functools
import http.server
import os
import threading

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# Two tests run in parallel, each on one thread. No test reads the user's W&B credentials.
torch.set_num_threads(1)
for name in [name for name in os.environ if name.startswith("WANDB_")]:
    del os.environ[name]
os.environ |= {
    "OMP_NUM_THREADS": "1",
    "NETRC": os.devnull,
    "WANDB_CONFIG_DIR": os.devnull,
    "WANDB_ERROR_REPORTING": "false",
}


@pytest.fixture(autouse=True)
def use_temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture
def server(tmp_path):
    """Yield a directory and the loopback URL that serves it."""
    directory = tmp_path / "served"
    directory.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=directory)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield directory, f"http://127.0.0.1:{httpd.server_port}/"
        httpd.shutdown()
