"""A pretrained encoder's output as features, for audio of any length."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Protocol

import msgspec
import numpy as np
import soxr

from asr.base.storage.formats import Format
from asr.base.storage.settings import PositiveInt
from asr.features.fbank import FRAME_LENGTH_MS, FRAME_SHIFT_MS

ENCODER = Format("encoder", 1)
ENCODER_RATE = 16000
STEP_SAMPLES = 320  # 20 ms
STEPS_PER_SECOND = ENCODER_RATE // STEP_SAMPLES
FRAMES_PER_STEP = 2
CONTEXT_STEPS = 50  # the most that a window reads beyond a cut, and does not keep
_LOUD_LEVEL = 0.1  # the root mean square that loud steps are brought to
FEWEST_STEPS = 10  # the encoders' convolutions need a few


@dataclass(frozen=True)
class EncoderSettings:
    layers: Annotated[tuple[PositiveInt, ...], msgspec.Meta(max_length=200)] = ()
    """Those that may be mixed, counted from 1. With none named, all may."""
    depth: Annotated[float, msgspec.Meta(gt=0, le=1)] = 1.0
    """With no `layers` named, the share of them, from the lowest, that may be mixed."""
    mixed: bool = True
    """If false, only the highest layer of the mixture is used."""


class EncoderNetwork(Protocol):
    """Runs the encoder, on PyTorch or on ONNX Runtime. Threads may share one."""

    def __call__(self, rows: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return `[steps, dim]` for each `[steps * STEP_SAMPLES]` of samples."""

    def on(self, device: str) -> "EncoderNetwork": ...

    def save(self, directory: Path) -> None: ...


@dataclass(frozen=True)
class Encoder:
    """A pretrained encoder, which reads windows no longer than the training utterances.

    An encoder's output says how far into its input a step is, and a network that has seen only
    the first few seconds would not know what to make of the rest.
    """

    network: EncoderNetwork
    name: str
    dim: int
    window_steps: int

    def on(self, device: str) -> "Encoder":
        return replace(self, network=self.network.on(device))

    def save(self, directory: Path) -> None:
        self.network.save(directory / "network")
        describe_encoder(directory, self.name, self.dim, self.window_steps)

    def encode(self, clips: Sequence[np.ndarray], rate: int) -> list[np.ndarray]:
        """Encode each clip as `[steps, dim]`, with a step for every two filterbank frames."""
        return encode_with(self.network, self.window_steps, clips, rate)


def encode_with(
    network: Callable[[Sequence[np.ndarray]], list[Any]],
    window_steps: int,
    clips: Sequence[np.ndarray],
    rate: int,
    join: Callable[[list[Any]], Any] = np.concatenate,
) -> list[Any]:
    whole = [in_whole_steps(_in_whole_frames(samples, rate), rate) for samples in clips]
    windows = [windows_of(len(samples), window_steps) for samples in whole]
    rows = [x[read].ravel() for x, own in zip(whole, windows, strict=True) for read, _ in own]
    outputs = iter(network(rows))
    return [join([next(outputs)[kept] for _, kept in own]) for own in windows]


def _in_whole_frames(samples: np.ndarray, rate: int) -> np.ndarray:
    """Cut off what follows the last filterbank frame, as decoding does, so that both agree."""
    length, shift = FRAME_LENGTH_MS * rate // 1000, FRAME_SHIFT_MS * rate // 1000
    return samples[: len(samples) - max(0, len(samples) - length) % shift]


def describe_encoder(directory: Path, name: str, dim: int, window_steps: int) -> None:
    fields = {"name": name, "dim": dim, "window_steps": window_steps}
    ENCODER.write(directory / "encoder.json", fields)


def windows_of(steps: int, most: int) -> list[tuple[slice, slice]]:
    """List the steps that each window reads, and those of its own that it keeps.

    500 steps in windows of 300 are read as 0:300 and 200:500, of which 0:250 and 50:300 are kept.
    """
    context = min(CONTEXT_STEPS, most // 5)
    count = max(1, -(-(steps - 2 * context) // (most - 2 * context)))
    cuts = np.linspace(context, steps - context, count + 1).round().astype(int).tolist()
    cuts[0], cuts[-1] = 0, steps
    windows = []
    for start, stop in pairwise(cuts):
        first = max(0, start - context)
        windows.append((slice(first, stop + context), slice(start - first, stop - first)))
    return windows


def at_frames(steps: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Return float32 rows for filterbank frames `start:stop`. Odd frames lie between two steps."""
    return at_times(steps, np.arange(start, stop) / FRAMES_PER_STEP)


def at_times(steps: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Interpolate rows at `times` counted in steps. Beyond the end, the last repeats."""
    steps, before = steps.astype(np.float32, copy=False), times.astype(np.intp)
    left, result = steps.take(before, 0, mode="clip"), steps.take(before + 1, 0, mode="clip")
    result -= left  # in place, since this runs for every training row
    result *= (times - before).astype(np.float32)[:, None]
    result += left
    return result


def in_whole_steps(samples: np.ndarray, rate: int) -> np.ndarray:
    """Cut into `[steps, STEP_SAMPLES]`, at a level that does not depend on the gain."""
    if rate != ENCODER_RATE:
        samples = soxr.resample(samples, rate, ENCODER_RATE)
    count = max(FEWEST_STEPS, -(-len(samples) // STEP_SAMPLES))
    steps = np.zeros((count, STEP_SAMPLES), np.float32)
    steps.ravel()[: len(samples)] = samples - samples.mean()
    loud = np.sqrt(np.percentile(np.square(steps).mean(axis=1), 90))
    return steps * np.float32(_LOUD_LEVEL / max(loud, 1e-5))
