"""An aligned set as `Examples` that are perturbed as they are read: from features, or audio."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import soxr

from asr.base.storage.shards import ArrayStore
from asr.features.augment.settings import AugmentSettings
from asr.features.encoder import ENCODER_RATE, FRAMES_PER_STEP, at_frames, in_whole_steps
from asr.features.fbank import FRAME_LENGTH_MS, FRAMES_PER_SECOND, FeatureSettings, fbank
from asr.features.normalize import normalize, speech_mean
from asr.features.store import FeatureStore, PartedStore
from asr.hmm.alignment import NO_WORD, Alignment
from asr.hmm.gmm.adaptation import CONTEXT, identity_affine
from asr.hmm.tree import Tree
from asr.nnet.loading import load_encoder
from asr.recognition.model.front_end import FrontEnd
from asr.training.data import augment

if TYPE_CHECKING:
    from asr.features.augment.scenes import WaveformAugmenter

_NOISE_FRAMES = 300
_SILENCE_PDF = 1  # the middle state


@dataclass(frozen=True)
class Copy:
    """The stored features of a set's audio, clean or perturbed. All copies share one timeline."""

    store: FeatureStore
    transforms: ArrayStore  # fMLLR, by speaker
    encoded: PartedStore | None = None  # takes the place of the fMLLR features


class AlignedExamples:
    """The utterances in `directory`, followed by as many of noise alone as `settings` asks for.

    An encoder's output is not computed here, but read from `encoded` and from each copy's own.
    """

    def __init__(
        self,
        store: FeatureStore,
        directory: Path,
        tree: Tree,
        front_end: FrontEnd,
        settings: AugmentSettings,
        encoded: PartedStore | None = None,
        perturbed: Sequence[Copy] = (),
    ) -> None:
        self._copies = [Copy(store, ArrayStore(directory / "fmllr"), encoded), *perturbed]
        self._alignments = alignments = ArrayStore(directory / "alignments")
        self._tree, self._front_end, self._settings = tree, front_end, settings
        lengths = [len(store.fbank[utterance]) for utterance in alignments]
        share = 0 if encoded else settings.noise_only  # they are made as filterbanks
        noises = round(share * sum(lengths) / _NOISE_FRAMES)
        self.ids: Sequence[str] = [*alignments, *(f"(noise {n})" for n in range(noises))]
        self.num_frames = np.array(lengths + [_NOISE_FRAMES] * noises, np.int64)
        self.dim = front_end.features.num_bins + (encoded or front_end.adapter).dim
        self._identity = identity_affine(front_end.adapter.dim)

    def labels(self, index: int, start: int = 0, stop: int = sys.maxsize) -> np.ndarray:
        if index >= len(self._alignments):
            return np.full(_NOISE_FRAMES, _SILENCE_PDF, np.int32)[start:stop]
        return self._tree.labels(Alignment(self._alignments[self.ids[index]]), start, stop)

    def features(
        self, index: int, start: int, stop: int, rng: np.random.Generator | None
    ) -> np.ndarray:
        if index >= len(self._alignments):
            rng = rng or np.random.default_rng(index)
            noise = augment.steady_noise(stop - start, self._front_end.features.num_bins, rng)
            return self._perturbed(noise, self._identity, rng)
        utterance, copy = self.ids[index], self._copies[0]
        if rng and len(self._copies) > 1 and rng.random() < self._settings.perturbed:
            copy = self._copies[rng.integers(1, len(self._copies))]
        speaker = copy.store.speakers[utterance]
        first = max(0, start - CONTEXT)
        filterbanks = copy.store.fbank.read(utterance, first, stop + CONTEXT)
        frames = normalize(filterbanks, copy.store.means[speaker])
        if copy.encoded:
            frames, step = frames[start - first : stop - first], start // FRAMES_PER_STEP
            steps = copy.encoded.read(utterance, step, stop // FRAMES_PER_STEP + 1)
            skipped = step * FRAMES_PER_STEP
            bands = self._other_voice(frames, rng.random(), rng) if rng else frames
            return np.hstack([bands, at_frames(steps, start - skipped, stop - skipped)])
        transform = copy.transforms.get(speaker, self._identity)
        if rng is None:
            inputs = self._front_end.inputs(frames, transform)
        else:
            inputs = self._perturbed(frames, transform, rng)
        return inputs[start - first : stop - first]

    def _perturbed(
        self, frames: np.ndarray, transform: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Add noise, warp and mask the filterbanks, and jitter or drop the fMLLR transform."""
        settings = self._settings
        noisy, unadapted, strength, warp = rng.random(4).tolist()
        if noisy < settings.noise:
            frames = augment.add_noise(frames, rng)
        if unadapted < settings.unadapted:
            inputs = self._front_end.inputs(frames, None)
        else:
            # A transform from a few seconds of speech stays part of the way to the identity.
            dim = len(transform)
            transform = transform + max(0.0, 2 * strength - 1.2) * (self._identity - transform)
            jitter = rng.standard_normal((dim, dim), np.float32)
            jitter *= settings.adapted_jitter / dim**0.5
            inputs = self._front_end.inputs(frames, transform + jitter @ transform)
        inputs[:, : frames.shape[1]] = self._other_voice(frames, warp, rng)
        return inputs

    def _other_voice(self, frames: np.ndarray, warp: float, rng: np.random.Generator) -> np.ndarray:
        settings, features = self._settings, self._front_end.features
        factor = 1 + settings.warp * (2 * warp - 1)
        bands = frames @ augment.warp_matrix(features.num_bins, features.sample_rate, factor)
        bands += augment.smooth_curve(features.num_bins, settings.channel, rng)
        augment.mask_bands(bands, settings, rng)
        return bands


class AudioExamples:
    """Audio for the encoder in `encoder_folder`, which the trainer runs on each `row`.

    Only clean samples are stored. Each row gets its own speed, filter and masks, and from
    `augmenter` a room and noise. `features` are those of the encoder before training.
    """

    def __init__(
        self,
        samples: ArrayStore,
        alignments: ArrayStore,
        tree: Tree,
        features: FeatureSettings,
        settings: AugmentSettings,
        encoder_folder: Path,
        augmenter: "WaveformAugmenter | None" = None,
    ) -> None:
        self._samples, self._alignments, self._tree = samples, alignments, tree
        self._features, self._settings, self._augmenter = features, settings, augmenter
        self.encoder_folder, self.encoder = encoder_folder, load_encoder(encoder_folder)
        self.ids: Sequence[str] = alignments.ids
        sizes = np.array([_sizes(Alignment(rows)) for rows in alignments.values()], np.int64)
        sizes = sizes.reshape(-1, 3)
        self.num_frames, self.margins = sizes[:, 0], sizes[:, 1:]
        self.dim = features.num_bins + self.encoder.dim
        self.window_frames = self.encoder.window_steps * FRAMES_PER_STEP

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the encoder's weights, which a worker has no use for."""
        return {name: value for name, value in vars(self).items() if name != "encoder"}

    def labels(self, index: int, start: int = 0, stop: int = sys.maxsize) -> np.ndarray:
        return self._tree.labels(Alignment(self._alignments[self.ids[index]]), start, stop)

    def features(
        self, index: int, start: int, stop: int, rng: np.random.Generator | None
    ) -> np.ndarray:
        bands, samples = self.row(index, start, stop, stop - start, rng)
        (steps,) = self.encoder.encode([samples.ravel()], ENCODER_RATE)
        return np.hstack([bands, at_frames(steps, 0, len(bands))])

    def row(
        self, index: int, start: int, stop: int, frames: int, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Play frames `start:stop` at the speed that makes them `frames` frames.

        Returns the normalised filterbanks `[frames, bins]`, and the samples `[frames, 160]`.
        """
        rate = self._features.sample_rate
        shift = rate // FRAMES_PER_SECOND
        overhang = rate * FRAME_LENGTH_MS // 1000 - shift  # of the last frame's window
        samples = self._samples.read(self.ids[index], start * shift, stop * shift + overhang)
        samples = samples.astype(np.float32)
        if frames != stop - start:
            samples = soxr.resample(samples, rate * (stop - start) / frames, rate)
        length = frames * shift + overhang
        samples = np.pad(samples[:length], (0, max(0, length - len(samples))))
        if rng is not None:
            if self._augmenter and rng.random() < self._settings.perturbed:
                voices = partial(self._other_utterance, index, rng) if len(self.ids) > 1 else None
                samples = self._augmenter(samples, rng, voices)
            samples = augment.filtered(samples, self._features, self._settings, rng)
        filterbanks = fbank(samples, self._features)
        levelled = in_whole_steps(samples, rate).reshape(-1, ENCODER_RATE // FRAMES_PER_SECOND)
        return normalize(filterbanks, speech_mean([filterbanks])), levelled[:frames]

    def _other_utterance(self, index: int, rng: np.random.Generator) -> np.ndarray:
        """Draw any utterance but the one at `index`, for babble."""
        other = (index + int(rng.integers(1, len(self.ids)))) % len(self.ids)
        return self._samples.read(self.ids[other], 0, sys.maxsize).astype(np.float32)


def _sizes(alignment: Alignment) -> tuple[int, int, int]:
    """Count all frames, and those of silence before the first word and after the last."""
    edges, spoken = alignment.boundaries(), np.flatnonzero(alignment.words != NO_WORD)
    if not len(spoken):
        return edges[-1], 0, 0
    return edges[-1], edges[spoken[0]], edges[-1] - edges[spoken[-1] + 1]
