"""Log mel filterbanks and MFCCs, as Kaldi computes them without dither.

This is NumPy, and no library's, because torchaudio's needs torch, which an exported model runs
without, and kaldi-native-fbank's returns a frame at a time and is several times slower.
"""

from dataclasses import dataclass
from functools import cache
from typing import Annotated

import msgspec
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

FRAME_SHIFT_MS = 10
FRAME_LENGTH_MS = 25
FRAMES_PER_SECOND = 1000 // FRAME_SHIFT_MS
LOW_HZ = 20.0
_FULL_SCALE = 32768  # Kaldi reads samples on the 16-bit scale
_LIFTER = 22
_PREEMPHASIS = 0.97
_BLOCK_FRAMES = 256  # stays in the cache


@dataclass(frozen=True)
class FeatureSettings:
    sample_rate: Annotated[int, msgspec.Meta(ge=0, le=48000, multiple_of=200)] = 0
    """In Hz. In a recipe, 0 picks 8000 or 16000 from the training audio."""
    num_bins: Annotated[int, msgspec.Meta(ge=13, le=80)] = 40


def fbank(samples: np.ndarray, settings: FeatureSettings) -> np.ndarray:
    """Compute float32 `[frames, num_bins]` from mono samples in [-1, 1] (`compute-fbank-feats`)."""
    length = settings.sample_rate * FRAME_LENGTH_MS // 1000
    shift = settings.sample_rate * FRAME_SHIFT_MS // 1000
    return fbank_at(samples, np.arange(0, len(samples) - length + 1, shift), settings)


def fbank_at(samples: np.ndarray, starts: np.ndarray, settings: FeatureSettings) -> np.ndarray:
    """Compute the filterbanks of the windows that begin at the sample indices `starts`."""
    window, filters = _window_and_filters(settings)
    samples = np.asarray(samples, np.float32)
    energies = np.empty((len(starts), settings.num_bins), np.float32)
    for first in range(0, len(starts), _BLOCK_FRAMES):
        block = slice(first, first + _BLOCK_FRAMES)
        frames = sliding_window_view(samples, len(window))[starts[block]]
        frames -= frames.mean(axis=1, keepdims=True)
        frames[:, 1:] -= _PREEMPHASIS * frames[:, :-1]  # the window is zero at the first sample
        frames *= window
        padded = np.pad(frames, ((0, 0), (0, 2 * len(filters) - len(window))))
        spectra = np.fft.rfft(padded, norm="ortho")[:, :-1]  # unscaled, it works in float64
        energies[block] = (np.square(spectra.real) + np.square(spectra.imag)) @ filters
    return np.log(np.maximum(energies, np.finfo(np.float32).eps))


def mfcc(filterbanks: np.ndarray, num_cepstra: int = 13) -> np.ndarray:
    """Turn filterbanks into `[frames, num_cepstra]` (`compute-mfcc-feats --use-energy=false`)."""
    return filterbanks @ _cepstral_basis(filterbanks.shape[1], num_cepstra)


@cache
def _cepstral_basis(num_bins: int, num_cepstra: int) -> np.ndarray:
    """Build the orthonormal DCT-II, with the sine lifter folded in."""
    order = np.arange(num_cepstra)
    dct = np.cos(np.pi / num_bins * np.outer(np.arange(num_bins) + 0.5, order))
    dct *= np.sqrt(np.where(order == 0, 1, 2) / num_bins)
    return (dct * (1 + _LIFTER / 2 * np.sin(np.pi * order / _LIFTER))).astype(np.float32)


@cache
def _window_and_filters(settings: FeatureSettings) -> tuple[np.ndarray, np.ndarray]:
    """Build Povey's window, and `[FFT bins, num_bins]` triangles evenly spaced in mels."""
    rate = settings.sample_rate
    length = rate * FRAME_LENGTH_MS // 1000
    size = 1 << (length - 1).bit_length()
    mels = np.log1p(np.arange(size // 2) * rate / size / 700)
    edges = np.linspace(np.log1p(LOW_HZ / 700), np.log1p(rate / 1400), settings.num_bins + 2)
    filters = np.maximum(0, 1 - np.abs(mels[:, None] - edges[1:-1]) / (edges[1] - edges[0]))
    window = _FULL_SCALE * size**0.5 * np.hanning(length) ** 0.85
    return window.astype(np.float32), filters.astype(np.float32)
