"""What the trainer needs from a corpus."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from asr.base.storage.shards import ArrayStore

IGNORE_INDEX = -100
"""The label of padding."""
BEST_SHARE = 1 / 3  # of pseudo-labelled rows keep the best (MBR) transcript's labels


class Examples(Protocol):
    """Utterances with a label for each frame, read from disk on demand. Picklable."""

    ids: Sequence[str]
    num_frames: np.ndarray  # of each utterance
    dim: int

    def labels(self, index: int, start: int = 0, stop: int = sys.maxsize) -> np.ndarray:
        """Read the integer pdf ids of those frames, or of as many as have one."""

    def features(
        self, index: int, start: int, stop: int, rng: np.random.Generator | None
    ) -> np.ndarray:
        """Read float32 `[stop - start, dim]` features, which the caller may change.

        With `rng`, the perturbations that depend on what the columns mean (frequency warping, say)
        are drawn from it and applied.
        """


@dataclass(frozen=True)
class Guesses:
    """Pseudo-labels. Each row takes those of a path, drawn from its lattice by its probability.

    Over the epochs, the cross-entropy is then that towards the lattice's posteriors: where the
    model was in doubt, it is taught no more than that.
    """

    rivals: ArrayStore  # `[frames, paths]`, for each guessed utterance
    repeats: int = 1  # of each other utterance, in an epoch

    def epoch_order(self, ids: Sequence[str]) -> np.ndarray:
        """List an epoch's utterances as indices of `ids`. Transcribed ones come `repeats` times."""
        counts = [1 if key in self.rivals else self.repeats for key in ids]
        return np.repeat(np.arange(len(ids)), counts)

    def drawn(
        self, key: str, start: int, labels: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw labels to replace `labels`, which begin at frame `start` of that utterance."""
        if key not in self.rivals or rng.random() < BEST_SHARE:
            return labels
        paths = self.rivals.read(key, start, start + len(labels))
        # Resampling may have given the audio a frame more than it had in decoding.
        return np.append(paths[:, rng.integers(paths.shape[1])], labels[len(paths) :])
