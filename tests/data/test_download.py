import hashlib
import http.server
import random
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from nstorm import InputError
from nstorm.data import download

CONTENT = random.Random(0).randbytes(100_000)
PATH = Path("data/file.bin")


class FaultyHandler(http.server.BaseHTTPRequestHandler):
    """Serves ``server.content``. Each request takes the next of ``server.faults``, if any is left.

    A fault is an HTTP status, "reset", "stall", or the share of the file at which the body stops.
    """

    def do_GET(self):
        server = self.server
        offset = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=")[:-1])
        server.offsets.append(offset)
        fault = server.faults.pop(0) if server.faults else 1.0
        size = len(server.content)
        offset *= server.supports_range
        if fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        elif fault == "stall":
            self.connection.recv(1)  # returns when the client disconnects
        elif isinstance(fault, int) or offset >= size:
            self.send_error(416 if offset >= size else fault)
        else:
            self.send_response(206 if offset else 200)
            self.send_header("Content-Range", f"bytes {offset}-{size - 1}/{size}")
            self.send_header("Content-Length", str(size - offset))
            self.end_headers()
            self.wfile.write(server.content[offset : int(fault * size)])

    def log_message(self, *_):
        pass


@pytest.fixture
def host(monkeypatch):
    monkeypatch.setattr(download, "BACKOFF_SECONDS", 0)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), FaultyHandler) as server:
        server.content = CONTENT
        server.supports_range = True
        server.faults = []
        server.offsets = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def download_from(host):
    checksum = f"sha256:{hashlib.sha256(CONTENT).hexdigest()}"
    url = f"http://127.0.0.1:{host.server_port}/file.bin"
    path = download.download_file(url, PATH, lambda file: download.verify_checksum(file, checksum))
    return path.read_bytes()


def list_data_files():
    return [path.name for path in PATH.parent.iterdir() if path.suffix != ".lock"]


@pytest.mark.parametrize(
    ("faults", "offsets"),
    [
        ([0.99], [0, 99_000]),
        (["reset", 0.5, "reset", 503, 429], [0, 0, 50_000, 50_000, 50_000, 50_000]),
        ([step / 16 for step in range(1, 16)], list(range(0, 100_000, 6250))),
    ],
    ids=["cut_at_99_percent", "resets_and_server_errors", "more_cuts_than_attempt_limit"],
)
def test_download_resumes_at_last_byte(host, faults, offsets):
    host.faults = list(faults)
    assert download_from(host) == CONTENT
    assert host.offsets == offsets
    assert list_data_files() == [PATH.name]


def test_download_retries_after_timeout(host, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.3)
    host.faults = ["stall"]
    assert download_from(host) == CONTENT


def test_download_restarts_without_range_support(host):
    host.supports_range = False
    host.faults = [0.99, 0.3]
    assert download_from(host) == CONTENT
    assert host.offsets == [0, 99_000, 30_000]


@pytest.mark.parametrize("supports_range", [True, False])
def test_exhausted_retries_keep_partial_file_for_next_call(host, supports_range):
    host.supports_range = supports_range
    host.faults = [0.5] * (1 + download.MAX_STALLED_ATTEMPTS)
    with pytest.raises(InputError, match="again to resume"):
        download_from(host)
    assert not PATH.exists()
    assert not host.faults
    assert download_from(host) == CONTENT
    assert host.offsets[-1] == 50_000


@pytest.mark.parametrize(("fault", "count"), [(404, 1), ("reset", download.MAX_INITIAL_ATTEMPTS)])
def test_unavailable_file_fails_quickly(host, fault, count):
    host.faults = [fault] * 20
    with pytest.raises(InputError, match=r"Fetch it by hand and save it as data/file\.bin"):
        download_from(host)
    assert len(host.offsets) == count


@pytest.mark.parametrize("faults", [[], [0.5]])
def test_wrong_checksum_leaves_no_file(host, faults):
    host.content = CONTENT[::-1]
    host.faults = list(faults)
    with pytest.raises(InputError, match="sha256 checksum"):
        download_from(host)
    assert list_data_files() == []


@pytest.mark.parametrize(
    ("partial", "offsets"),
    [(CONTENT, [100_000]), (b"stale", [5, 0]), (2 * CONTENT, [200_000, 0])],
    ids=["complete", "other_version", "too_long"],
)
def test_existing_partial_file_is_verified(host, partial, offsets):
    PATH.parent.mkdir()
    PATH.with_name(".file.bin.part").write_bytes(partial)
    assert download_from(host) == CONTENT
    assert host.offsets == offsets


def test_concurrent_calls_download_once(host):
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(download_from, [host] * 3)) == {CONTENT}
    assert host.offsets == [0]


def test_progress_bar_reports_total_size(host, capsys):
    download_from(host)
    assert "/100k" in capsys.readouterr().err
