"""The server at work: who may use it, load, starting and stopping."""

import http.client
import json
import re
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openai
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

import asr
from asr import serve
from tests.fixtures.clients import (
    HEADERS,
    begin_upload,
    encoded,
    final_text,
    form,
    open_stream,
    refusal,
    transcribe,
    vosk_client,
)
from tests.fixtures.serving import KEY, Server, until

pytestmark = pytest.mark.slow


def ask(server, method, body=None, **headers):
    connection = http.client.HTTPConnection(*server.address)
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    connection.request(method, "/v1/audio/transcriptions", body, HEADERS | named)
    with connection.getresponse() as answer:
        connection.close()
        return answer.status, answer.getheader("Access-Control-Allow-Origin")


def test_only_the_servers_own_and_the_allowed_pages_may_use_it(keyless):
    body, friend = form(encoded(np.zeros(999, np.int16))), "https://friend.example"
    rebound = f"other.example:{keyless.address[1]}"
    assert ask(keyless, "POST", body) == (200, None)
    assert ask(keyless, "POST", body, Origin=keyless.url) == (200, None)
    assert ask(keyless, "POST", body, Origin=friend) == (200, friend)
    assert ask(keyless, "POST", form(b"junk"), Origin=friend) == (400, friend)
    preflight = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-any"}
    assert ask(keyless, "OPTIONS", Origin=friend, **preflight) == (200, friend)
    assert ask(keyless, "POST", body, Origin="https://other.example") == (403, None)
    assert ask(keyless, "POST", body, Origin=f"http://{rebound}", Host=rebound) == (403, None)
    assert ask(keyless, "POST", body, Host=rebound) == (403, None)

    for origin in (keyless.url, friend):
        with open_stream(keyless, origin=origin) as websocket:
            websocket.send('{"eof" : 1}')
            assert json.loads(websocket.recv()) == {"text": ""}
    with pytest.raises(InvalidStatus, match="403"), open_stream(keyless, origin="null"):
        pass


@pytest.mark.parametrize("before", [b"", b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"])
def test_headers_that_never_end_are_cut_off(keyless, before):
    with socket.create_connection(keyless.address) as connection:
        connection.sendall(before + b"GET / HTTP/1.1\r\nHost: localhost\r\nX: ")
        with pytest.raises(ConnectionError):
            for _ in range(300):
                connection.sendall(b"x")
                time.sleep(0.1)


def test_the_header_timeout_spares_a_slow_upload_and_a_stream(keyless):
    body = form(encoded(np.zeros(40_000, np.int16)))
    upload = begin_upload(keyless, body, 10_000)
    with open_stream(keyless) as websocket:
        for start in range(10_000, len(body), 10_000):
            time.sleep(0.4)
            upload.send(body[start : start + 10_000])
            websocket.send(bytes(2))
            assert json.loads(websocket.recv()) == {"partial": ""}
    assert json.load(upload.getresponse()) == {"text": ""}
    upload.close()


def test_a_killed_server_leaves_no_upload(exported, clips, tmp_path):
    body = form(encoded(np.tile(clips[0][0], 100)))
    with Server(exported, tmp_path) as server:
        uploads = [begin_upload(server, body, sent) for sent in (None, len(body) // 2)]
        server.wait_for(files=2)
        time.sleep(0.5)
    assert not list(server.temporary.iterdir())
    for upload in uploads:
        upload.close()


def test_the_key_is_needed_and_never_logged(server, clips):
    assert refusal(server, encoded(clips[0][0]), key="wrong")[0] == 401
    with open_stream(server, "wr%C3%B6ng") as websocket:
        assert "key" in json.loads(websocket.recv())["error"]
    assert server.health()["status"] == "ok"
    assert KEY not in server.log.read_text()


def test_a_full_server_refuses_at_once_and_hang_ups_free_it(server, clips):
    wav = encoded(clips[0][0])
    server.wait_for(files=0, streams=0)
    held = [begin_upload(server, form(wav), 999) for _ in range(8)]
    held += [open_stream(server).__enter__() for _ in range(4)]
    server.wait_for(files=8, streams=4)
    assert refusal(server, wav) == (503, "the server is at its limit of 8 files; try later")
    with open_stream(server) as websocket:
        assert "limit of 4 streams" in json.loads(websocket.recv())["error"]
    for connection in held:
        connection.close()
    server.wait_for(files=0, streams=0)
    assert transcribe(server, wav).text == clips[0][1]


def one_of_a_crowd(server, clips, number):
    """What became of this client. A wrong answer fails."""
    samples, text, live = clips[number // 8 % len(clips)]
    wav, kind = encoded(samples), number % 8
    if kind in (0, 1):
        begin_upload(server, form(wav), 999 if kind else None).close()
        return "hung up"
    try:
        if kind == 2:
            with open_stream(server) as websocket:
                websocket.send(np.random.default_rng(number).bytes(30001))
                websocket.socket.shutdown(socket.SHUT_RDWR)
            return "hung up"
        if kind == 3:
            answers = vosk_client(server, samples)
            assert final_text(answers) == live
            return "live words"
        data = np.random.default_rng(number).bytes(9999) if kind == 4 else wav
        assert transcribe(server, data).text == text
        return "words"
    except ConnectionClosed as closed:
        assert closed.rcvd.code == 1013 and "limit" in closed.rcvd.reason
    except openai.APIStatusError as error:
        assert error.status_code == 503 or (kind, error.status_code) == (4, 400)
    return "refused"


@pytest.mark.skipif(sys.platform != "linux", reason="reads the memory from /proc")
def test_32_clients_get_the_right_words_or_a_refusal_in_flat_memory(server, clips):
    outcomes, megabytes = set(), []
    for _ in range(6):
        with ThreadPoolExecutor(32) as pool:
            outcomes |= set(pool.map(lambda n: one_of_a_crowd(server, clips, n), range(32)))
        server.wait_for(files=0, streams=0)
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        megabytes.append(int(re.search(r"RssAnon:\s*(\d+)", status)[1]) / 1024)
    assert outcomes == {"words", "live words", "refused", "hung up"}
    assert megabytes[-1] - max(megabytes[:3]) < 25, megabytes
    assert not list(server.temporary.iterdir())


def test_sigterm_finishes_what_is_in_hand(exported, clips, tmp_path):
    samples, text, live = clips[0]
    body = form(encoded(samples))
    with Server(exported, tmp_path) as server, open_stream(server) as websocket:
        upload = begin_upload(server, body, 999)
        websocket.send('{"config": {"sample_rate": 16000}}')
        websocket.send(samples[: 3 * len(samples) // 4].tobytes())
        assert json.loads(websocket.recv())["partial"]
        server.wait_for(files=1, streams=1)
        server.process.send_signal(signal.SIGTERM)
        until(lambda: "stopping" in server.log.read_text())
        upload.send(body[999:])
        assert json.load(upload.getresponse()) == {"text": text}
        upload.close()
        assert json.loads(websocket.recv())["text"].split()[:2] == live.split()[:2]
        assert server.process.wait(60) == 0


def test_onnx_runtimes_telemetry_is_off(server):
    assert not (server.temporary / ".ses").exists()  # which its uploader writes when it starts


def test_a_port_in_use_is_named(exported, server):
    with pytest.raises(asr.AsrError, match="choose another --host or --port"):
        serve.main(["--model", str(exported), "--port", str(server.address[1])])
