"""The server, as clients of the OpenAI API meet it."""

import http.client
import io
import json
import re
import socket

import av
import numpy as np
import openai
import pytest
import soundfile

from tests.fixtures.clients import (
    HEADERS,
    RATE,
    encoded,
    form,
    openai_client,
    refusal,
    transcribe,
)

pytestmark = pytest.mark.slow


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


def test_the_model_is_listed(server, exported):
    with openai_client(server) as client:
        (model,) = client.models.list()
        type(model).model_validate(model.to_dict(), strict=True)
        assert model.id == exported.parent.name
        assert client.models.retrieve(model.id) == model
    with openai_client(server, "wrong") as client, pytest.raises(openai.AuthenticationError):
        client.models.list()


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
