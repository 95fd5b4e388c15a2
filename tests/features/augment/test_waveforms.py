from dataclasses import replace

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from asr.base.errors import AsrError
from asr.corpus.audio.recording import Recording
from asr.corpus.utterance import Utterance
from asr.features.augment.acoustics import reverberate, simulated_room, synthetic_noise
from asr.features.augment.scenes import Perturber, Scene, WaveformAugmenter, scenes_of
from asr.features.augment.settings import AugmentSettings
from asr.features.augment.sounds import Sounds

RATE = 8000
NOTHING = AugmentSettings(reverb=0, background=0, speed=0, narrow_band=0)
seeds = st.integers(0, 10**6)


@pytest.fixture
def utterances(tmp_path):
    """Each is a second long, with a burst from its middle on."""
    made = {}
    for number, key in enumerate("abc"):
        samples = np.random.default_rng(number).normal(0, 0.1, RATE) * (np.arange(RATE) >= 4000)
        soundfile.write(tmp_path / f"{key}.wav", samples, RATE, "FLOAT")
        made[key] = Utterance(key, Recording(str(tmp_path / f"{key}.wav")), "speaker")
    return made


@given(seeds, st.integers(0, 3000))
def test_a_room_leaves_the_direct_sound_in_place_and_the_level_alone(seed, delay):
    response = np.pad(simulated_room(RATE, np.random.default_rng(seed)), (delay, 0))
    click = np.zeros(RATE, np.float32)
    click[1000] = 1
    wet = reverberate(click, response, RATE)
    assert np.flatnonzero(np.abs(wet) > 1e-2)[0] == 1000
    assert (len(wet), np.linalg.norm(wet)) == (RATE, pytest.approx(1, abs=1e-3))


def test_simulated_rooms_range_from_dead_to_live():
    times = []
    for seed in range(40):
        energy = np.cumsum(simulated_room(RATE, np.random.default_rng(seed))[:0:-1] ** 2)[::-1]
        times.append(3 * np.sum((energy < energy[0] / 3.16) & (energy > energy[0] / 316)) / RATE)
    assert 0.1 < min(times) < 0.3
    assert 0.9 < max(times) < 2


@given(seeds, st.integers(200, 20000), st.sampled_from([4000, 8000, 48000]))
def test_a_synthetic_noise_is_finite_and_audible(seed, length, rate):
    noise = synthetic_noise(length, rate, np.random.default_rng(seed))
    assert noise.shape == (length,)
    assert 0.1 < noise.std() < 100


@pytest.mark.parametrize("seed", range(8))
def test_noise_is_added_at_the_ratio_asked_for(utterances, seed):
    settings = replace(NOTHING, background=1, min_snr=10, max_snr=10)
    perturber = Perturber(utterances, WaveformAugmenter(RATE, settings))
    _, (noisy,) = perturber(Scene((1, seed), ["a"]))
    clean = perturber.clean("a")
    assert np.sum(clean**2) / np.sum((noisy - clean) ** 2) == pytest.approx(10, rel=0.01)


@pytest.mark.parametrize("seed", range(6))
def test_only_speed_moves_a_sound_and_a_scene_is_the_same_each_time(utterances, seed):
    settings = replace(NOTHING, reverb=1, speed=0.2, narrow_band=1)
    perturber = Perturber(utterances, WaveformAugmenter(RATE, settings))
    scene = Scene((1, seed), ["b", "a"])
    speed, clips = perturber(scene)
    assert [len(clip) for clip in clips] == pytest.approx([RATE / speed] * 2, abs=1)
    assert np.flatnonzero(np.abs(clips[0]) > 0.01)[0] == pytest.approx(4000 / speed, abs=24)
    np.testing.assert_array_equal(clips, perturber(scene)[1])


@given(st.lists(st.lists(st.integers(1, 3000), min_size=1, max_size=30), max_size=4), seeds)
def test_scenes_hold_each_utterance_once_and_one_speaker_each(lengths, copy):
    frames = {(s, n): length for s, own in enumerate(lengths) for n, length in enumerate(own)}
    speakers = {s: [key for key in frames if key[0] == s] for s in range(len(lengths))}
    scenes = scenes_of(speakers, frames, copy)
    assert sorted(key for scene in scenes for key in scene.ids) == sorted(frames)
    assert all(len({speaker for speaker, _ in scene.ids}) == 1 for scene in scenes)
    assert len({scene.seed for scene in scenes}) == len(scenes)


def test_recorded_noise_is_used_and_bad_files_are_named(utterances, tmp_path, logged):
    folder = tmp_path / "noise"
    folder.mkdir()
    with pytest.raises(AsrError, match="holds no audio"):
        Sounds(folder, RATE)
    soundfile.write(folder / "silent.wav", np.zeros(100), RATE)
    (folder / "junk.wav").write_text("no audio at all")
    with pytest.raises(AsrError, match="none of its files can be used"):
        Sounds(folder, RATE)
    assert ["junk.wav" in logged[0], "silent.wav" in logged[1]] == [True, True]

    tone = 0.5 * np.sin(2 * np.pi * 1234 * np.arange(30 * 22050) / 22050)
    soundfile.write(folder / "tone.flac", np.column_stack([tone, -tone]), 22050)
    augmenter = WaveformAugmenter(RATE, replace(NOTHING, background=1), Sounds(folder, RATE))
    perturber = Perturber(utterances, augmenter)
    noises = [perturber(Scene((1, n), ["a"]))[1][0] - perturber.clean("a") for n in range(10)]
    assert 1234 in [np.abs(np.fft.rfft(noise)).argmax() for noise in noises]
