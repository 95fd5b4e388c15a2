"""Linear feature transforms: LDA, MLLT (Gales 1999), and fMLLR (Gales 1998) for each speaker."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asr.base.compiled import kernel
from asr.base.storage.formats import Format
from asr.features.fbank import mfcc
from asr.features.normalize import splice
from asr.hmm.gmm.mixtures import Mixtures, is_speech

ADAPTER = Format("adapter", 2, (lambda fields: {**fields, "is_fixed": False},))
NUM_CEPSTRA = 13
CONTEXT = 4  # frames spliced on each side
PRIOR_FRAMES = 200.0
_SWEEPS = 20

Labelled = tuple[np.ndarray, np.ndarray]
"""Projected `[frames, dim]` features, and the pdf of each frame."""


class RowStats(NamedTuple):
    """The objective `frames * log|det A| + sum_i (w_i . linear_i - w_i quadratic_i w_i / 2)`.

    The w_i are the rows of a transform, and A is its square part. MLLT and fMLLR both maximise it.
    """

    frames: float
    linear: np.ndarray  # [dim, columns]
    quadratic: np.ndarray  # [dim, columns, columns]

    def plus(self, other: "RowStats", weight: float = 1.0) -> "RowStats":
        return RowStats(
            self.frames + weight * other.frames,
            self.linear + weight * other.linear,
            self.quadratic + weight * other.quadratic,
        )


def spliced_cepstra(normalized: np.ndarray) -> np.ndarray:
    return splice(mfcc(normalized, NUM_CEPSTRA), CONTEXT)


@dataclass(frozen=True)
class Adapter:
    projection: np.ndarray  # [dim, spliced dim]: deltas at first, then LDA and MLLT
    mixtures: Mixtures
    is_fixed: bool = False  # every speaker's transform is the identity

    @property
    def dim(self) -> int:
        return len(self.projection)

    @cached_property
    def _prior(self) -> RowStats:
        return fmllr_prior(self.mixtures)

    def project(self, normalized: np.ndarray) -> np.ndarray:
        """Map mean-normalised filterbanks to speaker-independent features."""
        return spliced_cepstra(normalized) @ self.projection.T

    def estimate(
        self,
        utterances: Callable[[], Iterable[Labelled]],
        start: np.ndarray | None = None,
        passes: int = 1,
    ) -> np.ndarray:
        """Estimate a speaker's fMLLR transform. Each pass assigns Gaussians under the last."""
        transform = identity_affine(self.dim) if start is None else start
        for _ in range(0 if self.is_fixed else passes):
            stats = self._prior.plus(self._prior, PRIOR_FRAMES - 1)
            for features, labels in utterances():
                speech = is_speech(labels)
                frames = features[speech]
                adapted = apply_affine(transform, frames)
                chosen = self.mixtures.best_gaussians(adapted, labels[speech])
                stats = stats.plus(fmllr_stats(self.mixtures, frames, chosen))
            transform = maximize(stats)
        return transform

    def save(self, directory: Path) -> None:
        arrays = {"projection": self.projection, **asdict(self.mixtures)}
        ADAPTER.write_arrays(directory, arrays, is_fixed=self.is_fixed)

    @classmethod
    def load(cls, directory: Path) -> "Adapter":
        arrays, fields = ADAPTER.read_arrays(directory)
        return cls(arrays.pop("projection"), Mixtures(**arrays), fields["is_fixed"])


def apply_affine(transform: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Apply a `[dim, dim + 1]` transform, whose last column is the offset."""
    return features @ transform[:, :-1].T + transform[:, -1]


def identity_affine(dim: int) -> np.ndarray:
    return np.eye(dim, dim + 1, dtype=np.float32)


def estimate_lda(class_sums: np.ndarray, scatter: np.ndarray, dim: int) -> np.ndarray:
    """Estimate a `[dim, input dim]` projection with unit within-class variance.

    `class_sums` is `[classes, (count, sum)]`, and `scatter` the sum of all frames' outer products.
    """
    seen = class_sums[class_sums[:, 0] > 0]
    counts, sums = seen[:, :1], seen[:, 1:]
    mean = sums.sum(axis=0) / counts.sum()
    between = (sums / counts).T @ sums / counts.sum() - np.outer(mean, mean)
    within = scatter / counts.sum() - np.outer(mean, mean) - between
    ridge = 1e-6 * (np.trace(within) / len(within) + 1) * np.eye(len(within))
    whiten = np.linalg.inv(np.linalg.cholesky(within + ridge))
    _, directions = np.linalg.eigh(whiten @ between @ whiten.T)
    return (directions[:, ::-1][:, :dim].T @ whiten).astype(np.float32)


def mllt_stats(mixtures: Mixtures, features: np.ndarray, gaussians: np.ndarray) -> RowStats:
    """Accumulate MLLT statistics, given the Gaussian that each frame belongs to."""
    residuals = features - mixtures.means[gaussians]
    quadratic = _weighted_scatters(1 / mixtures.variances[gaussians], residuals)
    return RowStats(len(features), np.zeros(quadratic.shape[:2]), quadratic)


def fmllr_stats(mixtures: Mixtures, features: np.ndarray, gaussians: np.ndarray) -> RowStats:
    extended = np.hstack([features, np.ones((len(features), 1), np.float32)])
    precisions = 1 / mixtures.variances[gaussians]
    linear = (mixtures.means[gaussians] * precisions).T @ extended
    return RowStats(len(features), linear, _weighted_scatters(precisions, extended))


def fmllr_prior(mixtures: Mixtures) -> RowStats:
    """Return the expected statistics of one frame from the model. Their optimum is the identity.

    Adding some hundreds of such frames makes the estimate safe on a few seconds of speech.
    """
    dim = mixtures.means.shape[1]
    precisions = (mixtures.counts / mixtures.counts.sum())[:, None] / mixtures.variances
    extended = np.hstack([mixtures.means, np.ones((len(precisions), 1))])
    quadratic = _weighted_scatters(precisions, extended)
    quadratic[:, np.arange(dim), np.arange(dim)] += precisions.T @ mixtures.variances
    return RowStats(1.0, (mixtures.means * precisions).T @ extended, quadratic)


def maximize(stats: RowStats) -> np.ndarray:
    """Find the best transform by row-by-row updates, starting from the identity."""
    ridge = 1e-8 * stats.frames * np.eye(stats.linear.shape[1])
    inverses = np.linalg.inv(stats.quadratic + ridge)
    return _update_rows(inverses, stats.linear, float(stats.frames)).astype(np.float32)


def _weighted_scatters(weights: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Compute `out[i] = sum_t weights[t, i] * outer(vectors[t], vectors[t])`."""
    size = vectors.shape[1]
    rows, columns = np.triu_indices(size)
    upper = np.zeros((weights.shape[1], len(rows)))
    for start in range(0, len(vectors), 256):  # a block's products stay in the cache
        block = vectors[start : start + 256].T.astype(np.float32, order="C")
        products = block[rows]
        products *= block[columns]
        upper += weights[start : start + 256].T.astype(np.float32) @ products.T
    scatters = np.empty((len(upper), size, size))
    scatters[:, rows, columns] = scatters[:, columns, rows] = upper
    return scatters


@kernel()
def _update_rows(inverses: np.ndarray, linear: np.ndarray, frames: float) -> np.ndarray:
    """Set each row to `(scale * cofactor + linear) @ inverse`, where `scale` solves a quadratic.

    `cofactors` is the transposed inverse of the square part, kept so by rank-one updates.
    """
    dim, columns = linear.shape
    transform, cofactors = np.eye(dim, columns), np.eye(dim)
    direction, offset = np.empty(columns), np.empty(columns)
    for step in range(_SWEEPS * dim):
        row = step % dim
        for i in range(columns):
            direction[i] = _dot(inverses[row, i], cofactors[row])
            offset[i] = _dot(inverses[row, i], linear[row])
        a, b = _dot(direction, cofactors[row]), _dot(offset, cofactors[row])
        scale = (np.sqrt(b * b + 4 * a * frames) - b) / (2 * a)
        for i in range(columns):
            transform[row, i] = scale * direction[i] + offset[i]
        for i in range(dim):
            cofactors[row, i] /= scale * a + b
        for other in range(dim):
            if other != row:
                overlap = _dot(transform[row], cofactors[other])
                for i in range(dim):
                    cofactors[other, i] -= overlap * cofactors[row, i]
    return transform


@kernel(fastmath=True)
def _dot(longer: np.ndarray, shorter: np.ndarray) -> float:
    total = 0.0
    for i in range(len(shorter)):
        total += longer[i] * shorter[i]
    return total
