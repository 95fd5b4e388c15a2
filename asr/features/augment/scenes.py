"""Perturbed copies of a training set, made one scene at a time.

A *scene* is a few utterances of one speaker, at one speed, in one room, with one kind of noise. It
stands for a recording that a user will decode, so it gets a mean and an fMLLR transform of its own,
and lasts from one utterance to two minutes.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import soxr
from scipy.signal import butter, sosfiltfilt

from asr.corpus.audio.samples import read_audio
from asr.corpus.utterance import Utterance
from asr.features.augment.acoustics import (
    end_to_end,
    reverberate,
    simulated_room,
    synthetic_noise,
    unit_power,
)
from asr.features.augment.settings import AugmentSettings
from asr.features.augment.sounds import Sounds
from asr.features.fbank import FRAMES_PER_SECOND

_SCENE_SECONDS = (3.0, 120.0)
_RECORDED_SHARE = 0.5  # of rooms and of noises, where the user has given some
_BABBLE_SHARE = 0.3
_BABBLE_VOICES = (3, 8)  # fewer would be a second speaker, whose words have no labels
_BABBLE_SECONDS = 30

Voices = Callable[[], np.ndarray]
"""Draws some other utterance of the corpus, for babble."""


class Scene(NamedTuple):
    seed: tuple[int, int]  # the copy's number, and the scene's
    ids: list[str]


def scenes_of(
    speakers: Mapping[str, Sequence[str]], num_frames: Mapping[str, int], copy: int
) -> list[Scene]:
    """Shuffle each speaker's utterances into scenes of log-uniform length."""
    rng = np.random.default_rng(copy)
    scenes: list[Scene] = []
    for ids in speakers.values():
        frames_left = 0.0
        for index in rng.permutation(len(ids)).tolist():
            if frames_left <= 0:
                frames_left = FRAMES_PER_SECOND * np.exp(rng.uniform(*np.log(_SCENE_SECONDS)))
                scenes.append(Scene((copy, len(scenes)), []))
            scenes[-1].ids.append(ids[index])
            frames_left -= num_frames[ids[index]]
    return scenes


@dataclass(frozen=True)
class WaveformAugmenter:
    """Randomly adds reverberation, noise and a band-pass filter to speech."""

    rate: int
    settings: AugmentSettings
    noises: Sounds | None = None
    rooms: Sounds | None = None

    def __call__(
        self, samples: np.ndarray, rng: np.random.Generator, voices: Voices | None
    ) -> np.ndarray:
        """Augment `samples` without moving any sound in time."""
        settings = self.settings
        room = self._room(rng) if rng.random() < settings.reverb else None
        band = self._band(rng) if rng.random() < settings.narrow_band else None
        if room is not None:
            samples = reverberate(samples, room, self.rate)
        if rng.random() < settings.background:
            decibels = settings.min_snr + rng.random() * (settings.max_snr - settings.min_snr)
            level = float(np.sqrt(np.mean(np.square(samples)))) * 10 ** (-decibels / 20)
            samples = samples + level * unit_power(self._noise(len(samples), voices, rng))
        if band is not None:
            samples = sosfiltfilt(band, samples).astype(np.float32)  # both ways: no delay
        return samples

    def _room(self, rng: np.random.Generator) -> np.ndarray:
        if self.rooms and rng.random() < _RECORDED_SHARE:
            return self.rooms.beginning(rng)
        return simulated_room(self.rate, rng)

    def _band(self, rng: np.random.Generator) -> np.ndarray:
        """Design a random band-pass filter, from 20-320 Hz up to 3.6-7 kHz."""
        top = min(rng.choice([3600, rng.uniform(3600, 7000)]), 0.45 * self.rate)
        bottom = min(rng.uniform(20, 320), top / 4)
        return butter(6, [bottom, top], "bandpass", fs=self.rate, output="sos")

    def _noise(self, length: int, voices: Voices | None, rng: np.random.Generator) -> np.ndarray:
        if (noises := self.noises) and rng.random() < _RECORDED_SHARE:
            return end_to_end(lambda: unit_power(noises.excerpt(rng)), length, rng)
        if voices and rng.random() < _BABBLE_SHARE:
            babble = self._babble(min(length, _BABBLE_SECONDS * self.rate), voices, rng)
            return np.resize(babble, length)
        return synthetic_noise(length, self.rate, rng)

    def _babble(self, length: int, voices: Voices, rng: np.random.Generator) -> np.ndarray:
        """Mix several other utterances, and reverberate them."""
        count = rng.integers(*_BABBLE_VOICES)
        each = [end_to_end(lambda: unit_power(voices()), length, rng) for _ in range(count)]
        return reverberate(np.sum(each, axis=0), simulated_room(self.rate, rng), self.rate)


@dataclass(frozen=True)
class Perturber:
    """Reads and augments the audio of a scene. The result depends only on the scene's seed."""

    utterances: Mapping[str, Utterance]
    augmenter: WaveformAugmenter

    @property
    def rate(self) -> int:
        return self.augmenter.rate

    def clean(self, key: str) -> np.ndarray:
        utterance = self.utterances[key]
        return read_audio(utterance.recording, self.rate, utterance.span)

    def __call__(self, scene: Scene) -> tuple[float, list[np.ndarray]]:
        """Return the speed and each utterance's samples. A sound at time t moves to `t / speed`."""
        rng, ids = np.random.default_rng(scene.seed), list(self.utterances)
        speed = 1 + self.augmenter.settings.speed * rng.uniform(-1, 1)
        dry = [soxr.resample(self.clean(key), self.rate * speed, self.rate) for key in scene.ids]
        edges = np.cumsum([0, *map(len, dry)])

        def other_voice() -> np.ndarray:
            while (key := ids[rng.integers(len(ids))]) in scene.ids:
                pass
            return self.clean(key)

        voices = other_voice if len(ids) > len(scene.ids) else None
        # Joined, so that the room rings on from one utterance into the next.
        return speed, np.split(self.augmenter(np.concatenate(dry), rng, voices), edges[1:-1])
