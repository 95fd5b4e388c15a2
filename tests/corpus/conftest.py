import codecs
import logging
import shutil
import subprocess
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import soundfile

from asr.console import log

SAVED_AS = {
    "plain": str.encode,
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "blank-lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "trailing-spaces": lambda text: text.replace("\n", "  \n").encode(),
    "no-final-newline": lambda text: text.rstrip("\n").encode(),
}


@pytest.fixture(params=SAVED_AS)
def save(request):
    """Writes text in one of the ways that editors do."""

    def write(path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(SAVED_AS[request.param](text))
        return path

    return write


@pytest.fixture
def write_audio():
    """Writes noise, which differs from one file name to the next."""

    def write(path, seconds=1.0, rate=16000, channels=1):
        generator = np.random.default_rng(zlib.crc32(ascii(path.name).encode()))
        samples = generator.integers(-8000, 8000, (round(seconds * rate), channels), np.int16)
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(bytes(path), samples, rate)
        return path

    return write


@pytest.fixture
def ffmpeg():
    if shutil.which("ffmpeg") is None:
        pytest.skip("needs ffmpeg")

    def convert(source, *options):
        command = ["ffmpeg", "-nostdin", "-v", "error", "-i", source, *options]
        return subprocess.run(command, check=True, capture_output=True).stdout

    return convert


@pytest.fixture
def logged():
    messages = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: messages.append(record.getMessage())
    log.addHandler(handler)
    yield messages
    log.removeHandler(handler)


class Mirror(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), MirrorHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.requests = []  # (path, first byte)
        self.honours_ranges = True
        self.hangs_up_after = None  # bytes of each answer


class MirrorHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        mirror = self.server
        first = int(self.headers.get("Range", "bytes=0-")[6:-1]) if mirror.honours_ranges else 0
        mirror.requests.append((self.path, first))
        if self.path not in mirror.files:
            return self.send_error(404)
        body = mirror.files[self.path][first:]
        if first and not body:
            return self.send_error(416)
        self.send_response(206 if first else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: mirror.hangs_up_after])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def mirror(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("asr.corpus.fetch.RETRY_PAUSES", (0, 0))
    with Mirror() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
