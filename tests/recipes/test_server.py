"""The server, as its clients meet it."""

import http.client
import io
import json
import re
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
import openai
import pytest
import soundfile
import soxr
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

import asr
from asr import export, serve
from tests.fixtures.serving import KEY, Server, until

pytestmark = pytest.mark.slow
RATE = 16000
LIMITS = ["--jobs=2", "--max-queue=6", "--max-streams=4", "--max-upload-mb=2", "--max-minutes=1"]


@pytest.fixture(scope="module")
def exported(model, tmp_path_factory):
    out = tmp_path_factory.mktemp("exported") / "model"
    export.main(["--model", str(model), "--out", str(out)])
    return out


@pytest.fixture(scope="module")
def server(exported, tmp_path_factory):
    with Server(exported, tmp_path_factory.mktemp("server"), *LIMITS) as running:
        yield running


@pytest.fixture(scope="module")
def keyless(exported, tmp_path_factory):
    flags = [
        "--allow-origin=https://Friend.example:443/",
        "--idle-seconds=2",
        "--sample-rate=16000",
    ]
    with Server(exported, tmp_path_factory.mktemp("keyless"), *flags, key=None) as running:
        yield running


@pytest.fixture(scope="module")
def clips(exported, sample):
    """Samples, and their words from a file and from a stream."""
    recognizer, clips = asr.Recognizer.load(exported), []
    for utterance in sample["test-sample"][:4]:
        samples, stream = (
            soundfile.read(utterance.recording.source, dtype="int16")[0],
            recognizer.stream(RATE),
        )
        live = " ".join(final.text for final in stream.accept(samples) + stream.finish())
        clips.append((samples, recognizer.transcribe(samples, RATE).written, live))
    assert all(text and live for _, text, live in clips)
    return clips


def encoded(samples, format="WAV"):
    file = io.BytesIO()
    soundfile.write(file, samples, RATE, format=format)
    return file.getvalue()


def openai_client(server, key=KEY):
    direct = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(
        base_url=f"{server.url}/v1", api_key=key, max_retries=0, http_client=direct
    )


def transcribe(server, data, name="a.wav", key=KEY, **options):
    with openai_client(server, key) as client:
        answer = client.audio.transcriptions.create(model="whisper-1", file=(name, data), **options)
        return list(answer) if options.get("stream") else answer


def refusal(server, data, **options):
    with pytest.raises(openai.APIStatusError) as caught:
        transcribe(server, data, **options)
    return caught.value.status_code, caught.value.body["message"]


def open_stream(server, key=KEY, **options):
    return connect(f"ws{server.url[4:]}/?key={key}", proxy=None, open_timeout=60, **options)


def vosk_client(server, samples, rate=RATE, **config):
    """What Vosk's example client does: a configuration, 0.2 s at a time, and one answer to each."""
    with open_stream(server) as websocket:
        websocket.send(json.dumps({"config": {"sample_rate": rate, **config}}))
        answers = []
        for start in range(0, len(samples), rate // 5):
            websocket.send(samples[start : start + rate // 5].tobytes())
            answers.append(json.loads(websocket.recv()))
        websocket.send('{"eof" : 1}')
        return [*answers, *map(json.loads, websocket)]


def final_text(answers):
    return " ".join(answer["text"] for answer in answers if answer.get("text"))


def form(data):
    head = b'--B\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    return head + data + b"\r\n--B--\r\n"


HEADERS = {"Authorization": f"Bearer {KEY}", "Content-Type": "multipart/form-data; boundary=B"}


def begin_upload(server, body, sent):
    connection = http.client.HTTPConnection(*server.address)
    headers = HEADERS | {"Content-Length": str(len(body))}
    connection.request("POST", "/v1/audio/transcriptions", body[:sent], headers)
    return connection


def test_the_openai_package_gets_every_format(server, clips):
    samples, text, _ = clips[0]
    wav = encoded(samples)
    assert (
        transcribe(server, encoded(samples, "FLAC"), "../../a b|.mp3", language="en").text == text
    )
    assert transcribe(server, wav, response_format="text", temperature=0) == text + "\n"
    assert re.match(r"1\n00:00:0\d,\d+ --> ", transcribe(server, wav, response_format="srt"))
    vtt = transcribe(server, wav, response_format="vtt")
    assert vtt.startswith("WEBVTT") and text.split()[-1] in vtt
    assert transcribe(server, wav, stream=True)[-1].text == text
    scored = transcribe(server, wav, extra_body={"original_spelling": False}).text
    assert scored.isupper() and not text.isupper()
    assert scored == text.upper().rstrip(".")

    twice = encoded(np.concatenate([samples, np.zeros(RATE, np.int16), samples]))
    both = {"response_format": "verbose_json", "timestamp_granularities": ["word", "segment"]}
    verbose = transcribe(server, twice, **both)
    type(verbose).model_validate(verbose.to_dict(), strict=True)
    assert [word.word for word in verbose.words] == verbose.text.split()
    assert len(verbose.segments) == 2
    assert 0 < verbose.words[0].start < verbose.words[-1].end == verbose.segments[1].end
    assert transcribe(server, encoded(0 * samples), **both).words == []


def test_the_answer_says_that_a_file_was_truncated(server, clips):
    wav = encoded(clips[0][0])
    assert transcribe(server, wav[: len(wav) // 2]).to_dict()["truncated"] is True
    assert "truncated" not in transcribe(server, wav).to_dict()


def test_a_vosk_client_gets_partial_and_final_words(server, clips):
    samples, _, text = clips[0]
    answers = vosk_client(server, samples)
    assert len(answers) == 1 + -(-len(samples) // 3200)
    assert any(answer.get("partial") for answer in answers)
    assert final_text(answers) == text
    (words,) = [answer["result"] for answer in answers if "result" in answer]
    assert [sorted(word) for word in words] == [["conf", "end", "start", "word"]] * len(
        text.split()
    )

    fast = vosk_client(server, soxr.resample(samples, RATE, 44100), 44100, words=0)
    assert final_text(fast) == text
    assert not any("result" in answer for answer in fast)
    lists = [
        a["alternatives"]
        for a in vosk_client(server, samples, max_alternatives=3)
        if "alternatives" in a
    ]
    assert lists[0][0]["text"] == text
    assert vosk_client(server, samples[:0]) == [{"text": ""}]


def test_vosks_reset_gives_the_words_and_goes_on(server, clips):
    samples, _, text = clips[0]
    with open_stream(server) as websocket:
        websocket.send('{"config": {"sample_rate": 16000}}')
        for last in ('{"reset" : 1}', '{"eof":1}'):
            websocket.send(samples.tobytes())
            websocket.send(last)
            assert final_text([json.loads(websocket.recv()) for _ in range(2)]) == text


@pytest.mark.parametrize(
    "message",
    ["hello", "{}", "[[]]", '{"config": {"sample_rate": 1e9}}', '{"config": {"words": []}}'],
    ids=range(5),
)
def test_junk_on_a_stream_is_refused(server, message):
    with open_stream(server) as websocket:
        websocket.send(message)
        assert "error" in json.loads(websocket.recv())
        with pytest.raises(ConnectionClosed, match="1003"):
            websocket.recv()


def without_config(server, data):
    with open_stream(server) as websocket:
        for start in range(0, len(data), 3200):
            websocket.send(data[start : start + 3200])
        websocket.send('{"eof" : 1}')
        return list(map(json.loads, websocket))


def test_a_stream_that_states_no_rate_is_8_khz_or_the_flags_or_its_wav_headers(
    server, keyless, clips
):
    samples, _, text = clips[0]
    telephone = soxr.resample(samples, RATE, 8000)
    stated = vosk_client(server, telephone, 8000)
    assert final_text(stated)
    assert without_config(server, telephone.tobytes()) == stated
    assert final_text(without_config(keyless, samples.tobytes())) == text
    assert final_text(without_config(server, encoded(samples))) == text
    with open_stream(server) as websocket:
        websocket.send(encoded(np.zeros((99, 2), np.int16)))
        assert "mono 16-bit" in json.loads(websocket.recv())["error"]


def test_a_stream_may_be_silent_for_the_idle_time(server, keyless):
    assert server.health()["limits"]["idle_seconds"] == 1800
    with open_stream(server) as patient, open_stream(keyless) as hasty:
        assert json.loads(hasty.recv(30)) == {"error": "nothing came for 2 s; connect again"}
        patient.send(bytes(3200))
        assert json.loads(patient.recv()) == {"partial": ""}


def test_the_client_is_told_that_its_phrase_list_is_ignored(server, clips):
    answers = vosk_client(server, clips[0][0][:3200], phrase_list=["yes", "[unk]"])
    assert ["phrase_list is ignored" in answer["warning"] for answer in answers] == [True] * 2


@pytest.mark.parametrize("start", ["", '{"config": {"other": '])
@pytest.mark.parametrize("level", ["[", '{"a":'])
def test_deeply_nested_json_is_refused_with_the_limit(server, start, level):
    with open_stream(server) as websocket:
        websocket.send(start + level * 500_000)
        assert "the limit is 100 opening" in json.loads(websocket.recv())["error"]


def test_the_model_is_listed(server, exported):
    with openai_client(server) as client:
        (model,) = client.models.list()
        type(model).model_validate(model.to_dict(), strict=True)
        assert model.id == exported.parent.name
        assert client.models.retrieve(model.id) == model
    with openai_client(server, "wrong") as client, pytest.raises(openai.AuthenticationError):
        client.models.list()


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


def test_bad_and_oversized_files_are_refused_with_the_reason(server, clips):
    wav, silence = encoded(clips[0][0]), np.zeros(61 * RATE, np.int16)
    for data in (b"", b"not audio" * 99, wav[:30]):
        status, message = refusal(server, data)
        assert status == 400
        assert "the file" in message and str(server.temporary) not in message
    assert refusal(server, wav, response_format="diarized_json")[0] == 400
    assert refusal(server, bytes(3 << 20)) == (
        413,
        "the file is over the limit of 2 MB; compress it",
    )
    understated = bytearray(encoded(silence))
    understated[40:44] = (2 * RATE).to_bytes(4, "little")
    for data in (encoded(silence, "FLAC"), bytes(understated)):
        assert refusal(server, data)[1].startswith("the audio is longer than the limit of 1 ")
    assert not list(server.temporary.iterdir())


@pytest.mark.parametrize(
    ("body", "status"),
    [(b"junk", 400), (form(b"x")[:-9], 400), (b"--B--\r\n", 400), ([form(bytes(3 << 20))], 413)],
    ids=range(4),
)
def test_a_broken_form_or_one_of_no_stated_length_is_refused(server, body, status):
    connection = http.client.HTTPConnection(*server.address)
    connection.request("POST", "/v1/audio/transcriptions", body, HEADERS)
    answer = connection.getresponse()
    assert answer.status == status
    assert json.load(answer)["error"]["message"]
    connection.close()


def test_webm_of_no_stated_length_as_browsers_record_it(server, clips):
    def webm(samples):
        file = io.BytesIO()
        with av.open(file, "w", "webm", options={"live": "1"}) as container:
            track = container.add_stream("libopus", RATE, layout="mono")
            frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
            frame.sample_rate = RATE
            container.mux([*track.encode(frame), *track.encode()])
        return file.getvalue()

    assert transcribe(server, webm(clips[0][0])).text == clips[0][1]
    assert refusal(server, webm(np.zeros(70 * RATE, np.int16)))[0] == 413


def test_an_upload_cannot_name_another_file_or_an_address(server, clips, tmp_path):
    secret = tmp_path / "secret.mp3"
    soundfile.write(secret, clips[0][0], RATE)
    with socket.create_server(("127.0.0.1", 0)) as ours:
        address = f"http://127.0.0.1:{ours.getsockname()[1]}/a.mp3"
        for target in (secret, f"file://{secret}", address):
            hls = f"#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\n{target}\n#EXT-X-ENDLIST\n"
            lists = {"a.m3u8": hls, "a.ffconcat": f"ffconcat version 1.0\nfile '{target}'\n"}
            for name, text in (lists | {str(target): str(target)}).items():
                assert refusal(server, text.encode(), name=name)[0] == 400
        ours.setblocking(False)
        with pytest.raises(BlockingIOError):
            ours.accept()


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
