import numpy as np
import pytest
import soundfile

from asr.experiment.config import bundled
from asr.features.fbank import FeatureSettings, fbank
from asr.features.segmentation import MAX_FRAMES, segment

WIDE = FeatureSettings(16000)


@pytest.fixture(scope="module")
def utterances():
    paths = sorted(bundled("data").rglob("*.flac"))[:30]
    return [fbank(soundfile.read(path, dtype="float32")[0], WIDE) for path in paths]


def noise(seconds, level):
    return fbank(level * np.random.default_rng(0).standard_normal(16000 * seconds), WIDE)


def test_a_short_utterance_stays_whole(utterances):
    ((start, frames, _),) = segment([utterances[0]])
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


@pytest.mark.parametrize(("hertz", "hum"), [(0.2, 0), (0.7, 0), (2, 0), (0.7, 3)])
def test_noise_that_swells_and_fades_gives_nothing(hertz, hum):
    phase = 2 * np.pi * np.arange(16000 * 70) / 16000
    samples = np.random.default_rng(0).standard_normal(len(phase))
    samples = samples * (1 + 0.8 * np.sin(hertz * phase)) + hum * np.sign(np.sin(50 * phase))
    assert list(segment([fbank(0.01 * samples, WIDE)])) == []


@pytest.mark.parametrize("seconds", [3, 6, 27, 29, 30, 31, 33, 35, 36, 40, 61])
def test_speech_between_long_noises_is_found_where_it_is(utterances, seconds):
    gap, speech = noise(seconds, 0.01), utterances[0]
    pieces = list(segment([gap, speech, gap, speech, gap]))
    loud = np.flatnonzero(speech.max(axis=1) > speech.max() - 5)
    assert len(pieces) == 2
    for (start, frames, _), begins in zip(
        pieces, [len(gap), 2 * len(gap) + len(speech)], strict=True
    ):
        assert -8 < start - begins <= loud[0]
        assert loud[-1] < start + len(frames) - begins < len(speech) + 8


def test_a_click_is_not_speech_but_one_short_word_is(utterances):
    gap, speech = noise(5, 1e-3), utterances[0]
    loudest = speech.max(axis=1).argmax()
    assert list(segment([gap, speech[loudest : loudest + 2], gap])) == []
    assert len(list(segment([gap, speech[loudest - 10 : loudest + 10], gap]))) == 1


def test_no_frames_give_nothing():
    assert list(segment([])) == list(segment([np.empty((0, 40), np.float32)])) == []
