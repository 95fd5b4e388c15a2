"""Random changes to a row: its tempo, masks, and other speakers, channels and noise."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from asr.features.augment.settings import AugmentSettings
from asr.features.encoder import at_times
from asr.features.fbank import LOW_HZ, FeatureSettings
from asr.training.settings import TrainSettings

_SNR_NATS = (0.5, 6.0)  # about 2 to 26 dB below the mean speech level of each band
_NOISE_TABLE_FRAMES = 4096
_FFT_BLOCK = 4096  # multiples of it have small factors, so they transform quickly


@np.errstate(invalid="ignore")  # the trainer reports non-finite features, by utterance
def stretch(features: np.ndarray, frames: int) -> np.ndarray:
    """Resample a row linearly to `frames` frames. `stretch_labels` takes the nearest frame."""
    if frames == len(features):
        return features
    return at_times(features, _times(len(features), frames))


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


def smooth_curve(num_bins: int, size: float, rng: np.random.Generator) -> np.ndarray:
    """Draw a smooth `[num_bins]` log spectrum, as a random sum of five cosines."""
    return size * rng.standard_normal(5, np.float32) @ _cosines(num_bins)


def warp_matrix(num_bins: int, sample_rate: int, factor: float) -> np.ndarray:
    """Build the matrix with which `frames @ matrix` scales the frequency axis by `factor`."""
    centres = _band_centres(num_bins, sample_rate)
    bands = np.arange(num_bins, dtype=np.float32)
    source = np.interp(centres / factor, centres, bands).astype(np.float32)
    return np.maximum(1 - np.abs(bands[:, None] - source), 0)


def steady_noise(num_frames: int, num_bins: int, rng: np.random.Generator) -> np.ndarray:
    """Draw the log-mel frames of Gaussian noise, around a mean of zero."""
    start = rng.integers(_NOISE_TABLE_FRAMES)
    return _noise_table(num_bins).take(np.arange(start, start + num_frames), axis=0, mode="wrap")


def add_noise(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add noise of a random colour, and take out the rise that it would give the mean."""
    level = smooth_curve(frames.shape[1], 1.0, rng) - np.float32(rng.uniform(*_SNR_NATS))
    noisy = np.log(np.exp(frames) + np.exp(steady_noise(len(frames), len(level), rng) + level))
    return noisy - np.log1p(np.exp(0.75 * level))


def mask_bands(frames: np.ndarray, settings: AugmentSettings, rng: np.random.Generator) -> None:
    """Apply SpecAugment's frequency masks (Park et al., 2019), in place."""
    num_bins = frames.shape[1]
    for width, place in rng.random((settings.band_masks, 2)).tolist():
        bands = round(width * settings.band_mask_share * num_bins)
        first = int(place * (num_bins - bands + 1))
        frames[:, first : first + bands] = 0


def filtered(
    samples: np.ndarray,
    features: FeatureSettings,
    settings: AugmentSettings,
    rng: np.random.Generator,
) -> np.ndarray:
    """Apply a `smooth_curve` and `mask_bands` to samples, as one filter that suits any encoder."""
    gains = np.exp(smooth_curve(features.num_bins, settings.channel, rng) / 2)  # of amplitudes
    mask_bands(gains[None], settings, rng)
    size = -(-len(samples) // _FFT_BLOCK) * _FFT_BLOCK
    hertz = np.fft.rfftfreq(size, 1 / features.sample_rate)
    response = np.interp(hertz, _band_centres(features.num_bins, features.sample_rate), gains)
    spectrum = np.fft.rfft(samples, size) * response.astype(np.float32)
    return np.fft.irfft(spectrum, size)[: len(samples)]


@cache
def _cosines(num_bins: int) -> np.ndarray:
    order = np.arange(5)[:, None]
    cosines = np.cos(np.pi * order * (np.arange(num_bins) + 0.5) / num_bins)
    return (cosines / np.sqrt(np.maximum(order, 1))).astype(np.float32)


@cache
def _band_centres(num_bins: int, sample_rate: int) -> np.ndarray:
    mels = np.linspace(np.log1p(LOW_HZ / 700), np.log1p(sample_rate / 1400), num_bins + 2)
    return 700 * np.expm1(mels[1:-1])


@cache
def _noise_table(num_bins: int) -> np.ndarray:
    """Draw log-mel noise. A higher band sums more FFT bins, so its gamma has a larger shape.

    Neighbouring bands and frames overlap, and so share some of their power.
    """
    shape = np.geomspace(0.4, 3.5, num_bins + 1)
    power = np.random.default_rng(0).gamma(shape, size=(_NOISE_TABLE_FRAMES + 1, num_bins + 1))
    power = power[:, 1:] + power[:, :-1]
    frames = np.log(power[1:] + 0.3 * power[:-1])
    return (frames - frames.mean(axis=0)).astype(np.float32)
