import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from modellens.data import downloads

BODY = b"the real file" * 100
CHECKSUM = f"sha256:{hashlib.sha256(BODY).hexdigest()}"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = {"/html": b"<html>Quota exceeded</html>", "/empty": b""}.get(
            self.path, BODY
        )
        self.send_response({"/missing": 404, "/broken": 500}.get(self.path, 200))
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:50] if self.path == "/half" else body)

    def log_message(self, *args):
        pass


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setenv("MODELLENS_DATA", str(tmp_path / "own"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(downloads, "cache_folder", lambda: tmp_path / "cache")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("failure", ["html", "empty", "missing", "broken", "half"])
def test_a_failed_download_leaves_nothing_and_says_what_to_do(host, tmp_path, failure):
    with pytest.raises(OSError, match=r"save a copy as .*own.set.a\.zip"):
        downloads.fetch("set/a.zip", f"{host}/{failure}", CHECKSUM)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    assert downloads.fetch("set/a.zip", f"{host}/good", CHECKSUM).read_bytes() == BODY


def test_a_warm_cache_needs_no_host(host, tmp_path):
    for path in ("good", "missing"):
        found = downloads.fetch("a.zip", f"{host}/{path}", CHECKSUM)
        assert found == tmp_path / "cache/a.zip"


def test_a_users_copy_comes_first_and_is_checked(host, tmp_path):
    own = tmp_path / "own/a.zip"
    own.parent.mkdir()
    own.write_bytes(BODY)
    assert downloads.fetch("a.zip", f"{host}/missing", CHECKSUM) == own
    own.write_bytes(BODY[:9])
    with pytest.raises(OSError, match="fails its checksum"):
        downloads.fetch("a.zip", f"{host}/good", CHECKSUM)
