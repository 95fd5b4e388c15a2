"""Running servers, and speech to send them."""

import pytest
import soundfile

import asr
from asr import export
from tests.fixtures.clients import RATE
from tests.fixtures.serving import Server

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
