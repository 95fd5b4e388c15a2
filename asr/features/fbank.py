"""Log mel filterbanks and MFCCs, as Kaldi computes them without dither."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Annotated

import msgspec
import numpy as np

FRAME_SHIFT_MS = 10
FRAME_LENGTH_MS = 25
FRAMES_PER_SECOND = 1000 // FRAME_SHIFT_MS
LOW_HZ = 20.0
_FULL_SCALE = 32768  # Kaldi reads samples on the 16-bit scale
_LIFTER = 22


@dataclass(frozen=True)
class FeatureSettings:
    sample_rate: Annotated[int, msgspec.Meta(ge=0, le=48000, multiple_of=200)] = 0
    """In Hz. In a recipe, 0 picks 8000 or 16000 from the training audio."""
    num_bins: Annotated[int, msgspec.Meta(ge=13, le=80)] = 40


def fbank(samples: np.ndarray, settings: FeatureSettings) -> np.ndarray:
    """float32 `[frames, num_bins]` from mono samples in [-1, 1]: `compute-fbank-feats`."""
    if len(samples) * 1000 < settings.sample_rate * FRAME_LENGTH_MS:
        return np.empty((0, settings.num_bins), np.float32)
    return _backend()(np.asarray(samples, np.float32) * _FULL_SCALE, settings)


def stream_fbank(blocks: Iterable[np.ndarray], settings: FeatureSettings) -> Iterator[np.ndarray]:
    """The frames that `fbank` gives for the joined blocks, a block at a time."""
    shift = settings.sample_rate * FRAME_SHIFT_MS // 1000
    pending = np.empty(0, np.float32)
    for block in blocks:
        pending = np.concatenate([pending, block])
        frames = fbank(pending, settings)
        pending = pending[len(frames) * shift :]
        yield frames


def mfcc(filterbanks: np.ndarray, num_cepstra: int = 13) -> np.ndarray:
    """`[frames, num_cepstra]` from `fbank`'s output: `compute-mfcc-feats --use-energy=false`."""
    return filterbanks @ _cepstral_basis(filterbanks.shape[1], num_cepstra)


@cache
def _cepstral_basis(num_bins: int, num_cepstra: int) -> np.ndarray:
    """The orthonormal DCT-II, with the sine lifter folded in."""
    order = np.arange(num_cepstra)
    dct = np.cos(np.pi / num_bins * np.outer(np.arange(num_bins) + 0.5, order))
    dct *= np.sqrt(np.where(order == 0, 1, 2) / num_bins)
    return (dct * (1 + _LIFTER / 2 * np.sin(np.pi * order / _LIFTER))).astype(np.float32)


@cache
def _backend() -> Callable[[np.ndarray, FeatureSettings], np.ndarray]:
    # torchaudio is the faster, but its CUDA build does not load beside a CPU-only torch.
    try:
        import torchaudio.compliance.kaldi  # noqa: F401
    except (ImportError, OSError, RuntimeError):
        return native_fbank
    return torchaudio_fbank


def torchaudio_fbank(samples: np.ndarray, settings: FeatureSettings) -> np.ndarray:
    import torch
    from torchaudio.compliance import kaldi

    return kaldi.fbank(
        torch.from_numpy(samples)[None],
        sample_frequency=settings.sample_rate,
        num_mel_bins=settings.num_bins,
        low_freq=LOW_HZ,
        dither=0.0,
    ).numpy()


def native_fbank(samples: np.ndarray, settings: FeatureSettings) -> np.ndarray:
    import kaldi_native_fbank as knf

    options = knf.FbankOptions()
    options.frame_opts.samp_freq = settings.sample_rate
    options.frame_opts.dither = 0.0
    options.mel_opts.num_bins = settings.num_bins
    options.mel_opts.low_freq = LOW_HZ
    extractor = knf.OnlineFbank(options)
    extractor.accept_waveform(settings.sample_rate, samples.tolist())
    extractor.input_finished()
    frames = [extractor.get_frame(frame) for frame in range(extractor.num_frames_ready)]
    return np.array(frames, np.float32)
