"""Perturbations that need no knowledge of what the features' columns mean."""

from collections.abc import Iterator

import numpy as np

from asr.features.encoder import at_times
from asr.training.settings import TrainSettings


@np.errstate(invalid="ignore")  # the trainer reports non-finite features, by utterance
def stretch(features: np.ndarray, labels: np.ndarray, frames: int) -> tuple[np.ndarray, np.ndarray]:
    """Resample a row to `frames` frames: features linearly, labels from the nearest frame."""
    if frames == len(labels):
        return features, labels
    return at_times(features, _times(len(labels), frames)), stretch_labels(labels, frames)


def stretch_labels(labels: np.ndarray, frames: int) -> np.ndarray:
    return labels[(_times(len(labels), frames) + 0.5).astype(np.intp)]


def _times(length: int, frames: int) -> np.ndarray:
    return np.arange(frames) * ((length - 1) / max(1, frames - 1))


def time_masks(frames: int, settings: TrainSettings, rng: np.random.Generator) -> Iterator[slice]:
    mean_width = (1 + settings.time_mask_frames) / 2
    for _ in range(rng.poisson(settings.time_mask_share * frames / mean_width)):
        start = rng.integers(frames)
        yield slice(start, start + 1 + rng.integers(settings.time_mask_frames))


def mask(
    features: np.ndarray, mean: np.ndarray, settings: TrainSettings, rng: np.random.Generator
) -> None:
    """Set stretches of time, and single columns, to the mean (Park et al. 2019, SpecAugment)."""
    for frames in time_masks(len(features), settings, rng):
        features[frames] = mean
    if settings.feature_dropout:
        columns = rng.random(len(mean)) < settings.feature_dropout
        features[:, columns] = mean[columns]
