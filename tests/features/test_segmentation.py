import numpy as np
import pytest
import soundfile

from asr.features.fbank import FeatureSettings, fbank
from asr.features.segmentation import MAX_FRAMES, segment
from asr.pipeline.config import bundled

WIDE = FeatureSettings(16000)


@pytest.fixture(scope="module")
def utterances():
    paths = sorted(bundled("data").rglob("*.flac"))[:30]
    return [fbank(soundfile.read(path, dtype="float32")[0], WIDE) for path in paths]


def noise(seconds, level):
    return fbank(level * np.random.default_rng(0).standard_normal(16000 * seconds), WIDE)


def test_a_short_utterance_stays_whole(utterances):
    ((start, frames),) = segment([utterances[0]])
    assert start == 0
    np.testing.assert_array_equal(frames, utterances[0])


def test_continuous_speech_is_cut_in_pauses_and_loses_no_frame(utterances):
    recording = np.concatenate(utterances)
    pieces = list(segment(np.array_split(recording, 13)))
    assert len(pieces) > 2
    assert max(len(piece.frames) for piece in pieces) <= MAX_FRAMES
    np.testing.assert_array_equal(np.concatenate([piece.frames for piece in pieces]), recording)
    level = recording.max(axis=1)
    assert all(level[piece.start] < np.percentile(level, 25) for piece in pieces[1:])


def test_cuts_do_not_depend_on_the_blocks(utterances):
    recording = np.concatenate(utterances)
    starts = [[p.start for p in segment(np.array_split(recording, n))] for n in (1, 7, 100)]
    assert starts[0] == starts[1] == starts[2]


@pytest.mark.parametrize("level", [0, 1e-3, 0.3])
def test_silence_and_steady_noise_give_nothing(level):
    assert list(segment([noise(70, level)])) == []


def test_a_step_in_gain_is_not_speech():
    assert list(segment([noise(10, 1e-3), noise(10, 0.1)])) == []


def test_speech_between_long_noises_is_found_where_it_is(utterances):
    gap = noise(40, 0.01)
    ((start, frames),) = segment([gap, utterances[0], gap])
    assert len(gap) - 50 < start <= len(gap)
    assert len(utterances[0]) <= len(frames) < len(utterances[0]) + 100


def test_no_frames_give_nothing():
    assert list(segment([])) == list(segment([np.empty((0, 40), np.float32)])) == []
