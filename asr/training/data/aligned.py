"""An aligned set as the BLSTM trains on it, perturbed on the fly."""

import sys
from pathlib import Path

import numpy as np

from asr.features.normalize import normalize
from asr.features.store import FeatureStore
from asr.gmm.adaptation import CONTEXT
from asr.gmm.transforms import identity_affine
from asr.hmm.alignment import Alignment
from asr.hmm.tree import Tree
from asr.model.front_end import FrontEnd
from asr.storage.shards import ArrayStore
from asr.training.data.perturb import (
    AugmentSettings,
    add_noise,
    mask_bands,
    smooth_curve,
    steady_noise,
    warp_matrix,
)

_NOISE_FRAMES = 300
_SILENCE_PDF = 1  # the middle state


class AlignedExamples:
    """The utterances in `directory`, followed by as many of noise alone as `augment` asks for."""

    def __init__(
        self,
        store: FeatureStore,
        directory: Path,
        tree: Tree,
        front_end: FrontEnd,
        augment: AugmentSettings,
    ) -> None:
        self._store, self._tree, self._front_end, self._augment = store, tree, front_end, augment
        self._alignments = ArrayStore(directory / "alignments")
        self._transforms = ArrayStore(directory / "fmllr")
        lengths = [len(store.fbank[utterance]) for utterance in self._alignments]
        noises = round(augment.noise_only * sum(lengths) / _NOISE_FRAMES)
        self.ids = [*self._alignments, *(f"(noise {number})" for number in range(noises))]
        self.num_frames = np.array(lengths + [_NOISE_FRAMES] * noises, np.int64)
        self.dim = front_end.dim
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
            noise = steady_noise(stop - start, self._front_end.features.num_bins, rng)
            return self._perturbed(noise, self._identity, rng)
        utterance = self.ids[index]
        speaker = self._store.speakers[utterance]
        transform, mean = self._transforms.get(speaker, self._identity), self._store.means[speaker]
        first = max(0, start - CONTEXT)
        frames = normalize(self._store.fbank.read(utterance, first, stop + CONTEXT), mean)
        if rng is None:
            inputs = self._front_end.inputs(frames, transform)
        else:
            inputs = self._perturbed(frames, transform, rng)
        return inputs[start - first : stop - first]

    def _perturbed(
        self, frames: np.ndarray, transform: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """The filterbanks get another speaker; the fMLLR features get a worse transform."""
        settings, features = self._augment, self._front_end.features
        noisy, unadapted, strength, warp = rng.random(4).tolist()
        if noisy < settings.noise:
            frames = add_noise(frames, rng)
        if unadapted < settings.unadapted:
            inputs = self._front_end.inputs(frames, None)
        else:
            # A transform from a few seconds of speech stays part of the way to the identity.
            dim = len(transform)
            transform = transform + max(0.0, 2 * strength - 1.2) * (self._identity - transform)
            jitter = rng.standard_normal((dim, dim), np.float32) * (
                settings.adapted_jitter / dim**0.5
            )
            inputs = self._front_end.inputs(frames, transform + jitter @ transform)
        factor = 1 + settings.warp * (2 * warp - 1)
        bands = frames @ warp_matrix(features.num_bins, features.sample_rate, factor)
        bands += smooth_curve(features.num_bins, settings.channel, rng)
        mask_bands(bands, settings, rng)
        inputs[:, : features.num_bins] = bands
        return inputs
