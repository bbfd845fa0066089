"""W&B logging, offline and against a mock server on the loopback interface."""

import gzip
import http.server
import json
import os
import re
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support import TINY_AUC, read_csv, run_command, run_main, run_training, run_until_interrupted

from nstorm.tracking import tracker
from nstorm.tracking.client import resolve_mode

wandb = pytest.importorskip("wandb")

TOY = "task=toy trainer.steps=20"
API_KEY = "k" * 40


class MockWandbHandler(http.server.BaseHTTPRequestHandler):
    """Records each request, and answers the GraphQL operations that a run needs."""

    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        self.server.requests.append((self.path, body.decode(errors="replace")))
        variables = json.loads(body).get("variables") if self.path == "/graphql" else None
        run_id = (variables or {}).get("name")
        project = {"id": "p", "name": "nstorm", "entity": {"id": "e", "name": "team"}}
        data = {
            "viewer": {"id": "u", "username": "user", "entity": "team", "teams": {"edges": []}},
            "serverInfo": {"features": []},
            "model": {"id": "p", **project, "bucket": None},
            "upsertBucket": {"bucket": {"id": "b", "name": run_id, "project": project}},
            "createRunFiles": {"runID": "b", "uploadHeaders": [], "files": []},
        }
        response = json.dumps({"data": data}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(response)))
        self.end_headers()
        self.wfile.write(response)

    do_GET = do_POST = do_PUT = respond

    def log_message(self, *_):
        pass


def reset_wandb():
    wandb.teardown()
    resolve_mode.cache_clear()


@pytest.fixture(autouse=True)
def mock_server(monkeypatch, tmp_path):
    """Yield a server that is wandb's host. wandb's files are in the temporary directory."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), MockWandbHandler) as server:
        server.requests = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        for name in ("NETRC", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
            monkeypatch.setenv(name, str(tmp_path / name.lower()))
        reset_wandb()
        yield server
        reset_wandb()
        server.shutdown()


def run_wandb(*arguments):
    return subprocess.check_output([sys.executable, "-m", "wandb", *arguments], text=True)


def test_nothing_is_sent_after_wandb_offline(mock_server, monkeypatch):
    run_wandb("offline")
    monkeypatch.setenv("WANDB_API_KEY", API_KEY)
    environment = {key: os.environ[key] for key in os.environ if key != "WANDB_ERROR_REPORTING"}
    environment.pop("WANDB_SILENT", None)
    process = run_command("train", TOY, "seeds=[0]", env=environment)
    assert mock_server.requests == []
    assert list(Path("outputs").glob("toy/*/wandb/offline-run-*"))
    assert all(line.startswith("toy ") for line in process.stderr.strip().splitlines())


@pytest.mark.parametrize(
    ("environment", "requested_mode", "expected_mode"),
    [
        ({"WANDB_MODE": "dryrun"}, "auto", "offline"),
        ({"WANDB_MODE": "disabled"}, "auto", "disabled"),
        ({"WANDB_MODE": "offline"}, "online", "online"),
        ({"WANDB_API_KEY": ""}, "online", "offline"),
        ({"WANDB_API_KEY": "too short"}, "auto", "offline"),
    ],
)
def test_mode_follows_wandb_settings(
    mock_server, monkeypatch, environment, requested_mode, expected_mode
):
    for name, value in ({"WANDB_API_KEY": API_KEY} | environment).items():
        monkeypatch.setenv(name, value)
    assert resolve_mode(requested_mode) == expected_mode
    assert bool(mock_server.requests) == (expected_mode == "online")


def test_unreachable_server_gives_offline_mode(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", API_KEY)
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{unused_socket.getsockname()[1]}")
        assert resolve_mode("auto") == "offline"


def test_sweep_is_uploaded_after_wandb_login_with_host(mock_server, monkeypatch):
    monkeypatch.delenv("WANDB_BASE_URL")
    run_wandb("login", "--host", mock_server.url, "--no-verify", API_KEY)
    assert mock_server.url in Path("wandb_config_dir/settings").read_text()
    monkeypatch.setattr("nstorm.tracking.client._get_git_commit", lambda: "abc123")
    run_main(f"-m {TOY} seeds=0 label=mine method.m=7,8 wandb.mode=auto")
    upserts = [
        json.loads(body)["variables"] for _, body in mock_server.requests if "upsertBucket(" in body
    ]
    runs = {upsert["name"]: upsert for upsert in upserts if upsert.get("groupName")}
    groups = sorted(run["groupName"].rpartition("_")[0] for run in runs.values())
    assert groups == ["toy_ada_nstorm_method.m=7", "toy_ada_nstorm_method.m=8"]
    for directory in Path("outputs/toy").iterdir():
        run_id = json.loads((directory / "wandb.json").read_text())["id"]
        assert runs[run_id]["tags"] == ["toy", "ada_nstorm", "mine"]
        assert runs[run_id]["commit"] == "abc123"
        gaps = [
            json.loads(line)["gap"]
            for path, body in mock_server.requests
            if path.endswith(f"{run_id}/file_stream")
            for line in json.loads(body)
            .get("files", {})
            .get("wandb-history.jsonl", {})
            .get("content", [])
        ]
        assert gaps == [float(row["gap"]) for row in read_csv(directory / "metrics.csv")]
    assert not any(
        API_KEY.encode() in path.read_bytes()
        for path in Path("outputs").rglob("*")
        if path.is_file()
    )


def test_run_that_trains_model_logs_system_statistics(mock_server, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", API_KEY)
    monkeypatch.setenv("WANDB__STATS_SAMPLING_INTERVAL", "0.1")
    run_training(f"{TINY_AUC} trainer.steps=8 trainer.checkpoint_seconds=0 wandb.mode=auto")
    assert any("system.memory" in body for _, body in mock_server.requests)


def test_resumed_offline_run_continues_its_steps(mock_server):
    overrides = f"{TOY} wandb.mode=auto seeds=[0,1]"
    run_until_interrupted(overrides, step=5)
    runs = run_training(overrides)
    assert mock_server.requests == []
    parts = sorted(runs[1].path.glob("wandb/offline-run-*"))
    history = [
        row
        for part in parts
        for row in json.loads(run_wandb("leet", "history", "--keys", "gap", part))["rows"]
    ]
    expected_gaps = [float(row["gap"]) for row in read_csv(runs[1].path / "metrics.csv")]
    assert len(parts) == 2
    assert [row["_step"] for row in history] == list(range(len(expected_gaps)))
    assert [row["gap"] for row in history] == pytest.approx(expected_gaps)
    summary = json.loads(run_wandb("leet", "summary", parts[-1]))
    assert summary["config"]["seed"] == 1
    assert summary["summary"]["gap"] == pytest.approx(runs[1].result["metrics"]["gap"])
    records = b"".join(path.read_bytes() for path in Path("outputs").rglob("*.wandb"))
    assert len(set(re.findall(rb"toy_ada_nstorm_\w{10}", records))) == 1


def test_wandb_error_does_not_fail_run(monkeypatch, caplog):
    monkeypatch.setattr(tracker, "open_run", lambda *_, **__: 1 / 0)
    assert run_training(f"{TOY} wandb.mode=offline")[0].status == "finished"
    assert caplog.text.count("W&B failed") == 1


def test_dashboard_has_expected_panels():
    pytest.importorskip("wandb_workspaces")
    from nstorm.tracking.dashboard import create_workspace

    specification = create_workspace("team", "nstorm")._to_model().model_dump_json()
    assert all(word in specification for word in ("minmax", "val_auc", "gamma", "tau", "method"))
