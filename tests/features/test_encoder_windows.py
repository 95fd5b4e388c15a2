import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from asr.features.encoder import CONTEXT_STEPS, STEP_SAMPLES, at_frames, encode_with, windows_of
from asr.features.fbank import FeatureSettings, fbank
from asr.recognition.decoding.sources import AudioBuffer


def loudness(rows):
    return [row.reshape(-1, STEP_SAMPLES).std(axis=1, keepdims=True) for row in rows]


@given(st.integers(1, 5000), st.integers(125, 1000))
def test_windows_keep_each_step_once_with_context_on_both_sides(count, most):
    steps, windows = np.arange(count), windows_of(count, most)
    assert np.concatenate([steps[read][kept] for read, kept in windows]).tolist() == steps.tolist()
    context = min(CONTEXT_STEPS, most // 5)
    for read, kept in windows:
        seen = steps[read]
        assert len(seen) <= most
        assert seen[0] == max(0, seen[kept][0] - context)
        assert seen[-1] == min(count - 1, seen[kept][-1] + context)


def test_steps_keep_their_time_at_any_rate_and_gain():
    found = []
    for rate, gain in [(16000, 1.0), (8000, 0.01)]:
        samples = gain * np.sin(2000 * np.arange(20 * rate) / rate, dtype=np.float32)
        samples[13 * rate : 14 * rate] = 0
        found += encode_with(loudness, 300, [samples], rate)
    np.testing.assert_allclose(*found, atol=0.01)
    quiet = np.flatnonzero(at_frames(found[0], 0, 2000)[:, 0] < 0.01)
    assert (quiet[0], quiet[-1]) == (1300, 1398)


def test_a_segment_keeps_the_samples_that_its_frames_came_from():
    rng, settings = np.random.default_rng(0), FeatureSettings(8000)
    pitch = rng.uniform(0.1, 2.5, 1000).repeat(800)
    samples = np.sin(np.cumsum(pitch)) * (np.arange(len(pitch)) // 80000 != 4)
    samples = (samples + 1e-3 * rng.standard_normal(len(samples))).astype(np.float32)
    for blocks in (1, 37):
        pieces = list(AudioBuffer(settings).segments(np.array_split(samples, blocks)))
        assert len(pieces) > 3
        for piece in pieces:
            np.testing.assert_allclose(fbank(piece.samples, settings), piece.frames, atol=1e-3)
