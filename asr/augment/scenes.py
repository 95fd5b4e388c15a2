"""A perturbed copy of a training set, as *scenes*: a few utterances of one speaker, heard at one
speed, in one room, with one kind of noise.

A scene stands for a recording that a user will decode, so it gets a mean and an fMLLR transform of
its own. Its length runs from a lone utterance to a couple of minutes, as theirs do.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import soxr
from scipy.signal import butter, sosfiltfilt

from asr.audio.samples import read_audio
from asr.augment.noises import end_to_end, synthetic_noise, unit_power
from asr.augment.rooms import reverberate, simulated_room
from asr.augment.settings import AugmentSettings
from asr.augment.sounds import Sounds
from asr.corpus.utterance import Utterance
from asr.features.fbank import FRAMES_PER_SECOND

_SCENE_SECONDS = (3.0, 120.0)
_RECORDED_SHARE = 0.5  # of rooms and of noises, where the user has given some
_BABBLE_SHARE = 0.3
_BABBLE_VOICES = (3, 8)  # fewer would be a second speaker, whose words have no labels
_BABBLE_SECONDS = 30


class Scene(NamedTuple):
    seed: tuple[int, int]  # the copy's number, and the scene's
    ids: list[str]


def scenes_of(
    speakers: Mapping[str, Sequence[str]], num_frames: Mapping[str, int], copy: int
) -> list[Scene]:
    """Every utterance of `speakers`, once."""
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
class Perturber:
    """What it makes of a scene depends on the scene's seed alone."""

    utterances: Mapping[str, Utterance]
    rate: int
    settings: AugmentSettings
    noises: Sounds | None = None
    rooms: Sounds | None = None

    def clean(self, key: str) -> np.ndarray:
        utterance = self.utterances[key]
        return read_audio(utterance.recording, self.rate, utterance.span)

    def __call__(self, scene: Scene) -> tuple[float, list[np.ndarray]]:
        """The speed, and each utterance's samples, where a sound of time t is at `t / speed`."""
        settings, rng = self.settings, np.random.default_rng(scene.seed)
        speed = 1 + settings.speed * rng.uniform(-1, 1)
        room = self._room(rng) if rng.random() < settings.reverb else None
        band = self._band(rng) if rng.random() < settings.narrow_band else None
        dry = [soxr.resample(self.clean(key), self.rate * speed, self.rate) for key in scene.ids]
        edges = np.cumsum([0, *map(len, dry)])
        samples = np.concatenate(dry)  # so that the room rings on from one into the next
        if room is not None:
            samples = reverberate(samples, room, self.rate)
        if rng.random() < settings.background:
            decibels = settings.min_snr + rng.random() * (settings.max_snr - settings.min_snr)
            level = float(np.sqrt(np.mean(np.square(samples)))) * 10 ** (-decibels / 20)
            samples = samples + level * unit_power(self._noise(len(samples), scene, rng))
        if band is not None:
            samples = sosfiltfilt(band, samples).astype(np.float32)  # both ways: no delay
        return speed, np.split(samples, edges[1:-1])

    def _room(self, rng: np.random.Generator) -> np.ndarray:
        if self.rooms and rng.random() < _RECORDED_SHARE:
            return self.rooms.beginning(rng)
        return simulated_room(self.rate, rng)

    def _band(self, rng: np.random.Generator) -> np.ndarray:
        """From a telephone's to a little short of the whole."""
        top = min(rng.choice([3600, rng.uniform(3600, 7000)]), 0.45 * self.rate)
        bottom = min(rng.uniform(20, 320), top / 4)
        return butter(6, [bottom, top], "bandpass", fs=self.rate, output="sos")

    def _noise(self, length: int, scene: Scene, rng: np.random.Generator) -> np.ndarray:
        if (noises := self.noises) and rng.random() < _RECORDED_SHARE:
            return end_to_end(lambda: unit_power(noises.excerpt(rng)), length, rng)
        others = len(self.utterances) > len(scene.ids)
        if others and rng.random() < _BABBLE_SHARE:
            babble = self._babble(min(length, _BABBLE_SECONDS * self.rate), scene, rng)
            return np.resize(babble, length)
        return synthetic_noise(length, self.rate, rng)

    def _babble(self, length: int, scene: Scene, rng: np.random.Generator) -> np.ndarray:
        """Other utterances of the corpus, all at once, across a room."""
        ids = list(self.utterances)

        def draw() -> np.ndarray:
            while (key := ids[rng.integers(len(ids))]) in scene.ids:
                pass
            return unit_power(self.clean(key))

        voices = [end_to_end(draw, length, rng) for _ in range(rng.integers(*_BABBLE_VOICES))]
        return reverberate(np.sum(voices, axis=0), simulated_room(self.rate, rng), self.rate)
