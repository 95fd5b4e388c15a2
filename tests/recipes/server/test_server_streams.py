"""The server, as Vosk's clients meet it."""

import json

import numpy as np
import pytest
import soxr
from websockets.exceptions import ConnectionClosed

from tests.fixtures.clients import (
    RATE,
    encoded,
    final_text,
    open_stream,
    vosk_client,
)

pytestmark = pytest.mark.slow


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
