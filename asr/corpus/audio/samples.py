"""Audio as mono float32 samples, full scale being 1, at the rate that the caller asks for."""

import math
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import soxr
from numpy.typing import ArrayLike

from asr.base.console import log
from asr.base.errors import AsrError
from asr.corpus.audio.opening import open_recording
from asr.corpus.audio.reader import Reader
from asr.corpus.audio.recording import WHOLE, Recording, Span

MIN_SAMPLE_RATE = 1000
MAX_SAMPLE_RATE = 768_000
MAX_CHANNELS = 64
MAX_OVERSHOOT_SECONDS = 0.5  # of a segment past its recording, as in Kaldi's extract-segments
# A header may overstate by a little, as some recorders' do. Up to the first there is no warning;
# up to the second, and a tenth of the length, the file is still fit for training.
SLACK_SECONDS = 0.1
MAX_MISSING_SECONDS = 0.5

_INT16_SCALE = 32768
_MAX_BLOCK_VALUES = 1 << 22
_BANDWIDTH_RANGE_DB = 45

MAX_FLOAT_PEAK = 16  # overshoot from mixing stays below this; samples on an integer scale don't

_CANCELLED = 0.1  # of the power that a mix of unrelated channels has
_AUDIBLE_POWER = 1e-7
_FEWEST_FRAMES = 256  # to tell that channels cancel
_MEMORY_FRAMES = 4000  # over which the covariance of small blocks is averaged


@dataclass(frozen=True, slots=True)
class AudioInfo:
    sample_rate: int
    channels: int
    seconds: float


def audio_info(recording: Recording) -> AudioInfo:
    """Read the header. Only audio that states no length is read to its end."""
    with open_recording(recording) as reader:
        check_rate(reader.sample_rate, recording.source)
        rate = recording.sample_rate or reader.sample_rate
        if reader.seconds is not None:
            return AudioInfo(rate, reader.channels, reader.seconds)
        reader.advance_to(sys.maxsize)
        return AudioInfo(rate, reader.channels, reader.position / reader.sample_rate)


def count_channels(recording: Recording) -> int:
    with open_recording(recording) as reader:
        return reader.channels


def read_audio(recording: Recording, sample_rate: int, span: Span = WHOLE) -> np.ndarray:
    """Read a span as mono samples, `[samples]`."""
    return np.concatenate([np.empty(0, np.float32), *stream_audio(recording, sample_rate, span)])


def stream_audio(
    recording: Recording,
    sample_rate: int,
    span: Span = WHOLE,
    *,
    block_seconds: float = 30,
    strict: bool = False,
    on_truncated: Callable[[], object] | None = None,
    opened: Reader | None = None,
) -> Iterator[np.ndarray]:
    """Yield a span's mono samples in blocks of about `block_seconds`, none of them empty.

    A file that ends before its header says is read as far as it goes, with a warning; `strict`
    makes that an error. `on_truncated` is called if any of its audio was lost. `opened` is the
    recording's reader, where the caller has needed its header.
    """
    with nullcontext(opened) if opened else open_recording(recording) as reader:
        rate = reader.sample_rate
        check_rate(rate, recording.source)
        if reader.tracks > 1 and recording.track is None:
            _warn_of_other_tracks(recording.source, reader.track, reader.tracks)
        reader.advance_to(round(span.start * rate))
        first, last = reader.position, sys.maxsize if span.end is None else round(span.end * rate)
        mix = Mixer(recording.source, recording.channel)
        blocks: Iterator[np.ndarray] = map(mix, _read_up_to(reader, last, block_seconds))
        if recording.sample_rate and recording.sample_rate < min(rate, sample_rate):
            blocks, rate = _resample(blocks, rate, recording.sample_rate), recording.sample_rate
        yield from filter(len, _resample(blocks, rate, sample_rate))
        if reader.position >= last:
            return
        elapsed, missing = reader.position / reader.sample_rate, reader.missing_seconds()
        if reader.doubt:
            log.warning("%s: the file %s", recording.source, reader.doubt)
        _check_end(recording.source, elapsed, missing, strict)
        if on_truncated and (missing > SLACK_SECONDS or reader.is_incomplete):
            on_truncated()
        starts_too_late = span.start > 0 and reader.position == first
        if starts_too_late or (span.end or 0) > elapsed + MAX_OVERSHOOT_SECONDS:
            raise AsrError(
                f"{recording.source}: the segment from {span.start:g} s lies past the end of the "
                f"audio ({elapsed:.2f} s); correct its times, which are in seconds"
            )


def from_array(
    samples: ArrayLike, sample_rate: int, target_rate: int, channel: int | None = None
) -> np.ndarray:
    """Convert `[samples]`, `[samples, channels]` or `[channels, samples]`; the input is untouched.

    Integers fill their type's range and floats lie in [-1, 1], but values of any wider type that
    are plainly on the 16-bit scale, as Kaldi keeps them, are taken so.
    """
    frames = _as_frames(samples)
    check_rate(sample_rate, "the array")
    mono = Mixer("the array", channel)(_to_unit_scale(frames))
    if sample_rate != target_rate:
        mono = soxr.resample(mono, sample_rate, target_rate)
    return mono


@contextmanager
def spooled_stdin() -> Iterator[Path]:
    """Copy standard input to a temporary file named `stdin`, since most formats need seeking."""
    if sys.stdin is None or sys.stdin.isatty():
        raise AsrError("no audio on standard input; pipe some in, or name a file")
    with tempfile.TemporaryDirectory(prefix="asr-") as directory:
        path = Path(directory) / "stdin"
        with path.open("wb") as stream:
            shutil.copyfileobj(sys.stdin.buffer, stream)
        yield path


def bandwidth(samples: np.ndarray, sample_rate: int) -> float:
    """Find the highest frequency, in Hz, whose power is within 45 dB of the telephone band's.

    Silence and audio under 0.25 s show no limit, and give half the sample rate.
    """
    if len(samples) < sample_rate / 4:
        return sample_rate / 2
    size = sample_rate // 32
    frames = samples[: len(samples) // size * size].reshape(-1, size)
    frames = frames[:: 1 + len(frames) // 2000]
    power = np.mean(np.abs(np.fft.rfft(frames * np.blackman(size))) ** 2, axis=0)
    frequencies = np.fft.rfftfreq(size, 1 / sample_rate)
    reference = np.median(power[(frequencies >= 300) & (frequencies <= 3400)])
    audible = frequencies[power >= reference * 10 ** (-_BANDWIDTH_RANGE_DB / 10)]
    return float(audible[-1])


def check_rate(sample_rate: int, name: str) -> None:
    if not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE:
        raise AsrError(
            f"{name}: a sample rate of {sample_rate} Hz; "
            f"give audio of {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE} Hz"
        )


@lru_cache(maxsize=4096)  # once for a file, and not for each of its segments
def _warn_of_other_tracks(name: str, track: int, count: int) -> None:
    others = " or ".join(f"--track {other}" for other in range(1, count + 1) if other != track)
    note = f"of its {count} audio tracks only track {track}, which players play, is read"
    log.warning("%s: %s; speech on another is read with %s", name, note, others)


def _read_up_to(reader: Reader, last: int, block_seconds: float) -> Iterator[np.ndarray]:
    size = min(round(block_seconds * reader.sample_rate), _MAX_BLOCK_VALUES // reader.channels) or 1
    while reader.position < last and len(block := reader.read(min(size, last - reader.position))):
        yield block


def _check_end(name: str, seconds: float, missing: float, strict: bool) -> None:
    if missing <= SLACK_SECONDS:
        return
    fault = f"{name}: the audio is damaged or truncated, and ends at {seconds:.2f} s; copy it again"
    if strict and missing > min(MAX_MISSING_SECONDS, seconds / 10):
        raise AsrError(fault)
    log.warning("%s", fault)


def _resample(blocks: Iterator[np.ndarray], rate: int, target_rate: int) -> Iterator[np.ndarray]:
    if rate == target_rate:
        yield from blocks
        return
    resampler = soxr.ResampleStream(rate, target_rate, 1, "float32")
    for block in blocks:
        yield resampler.resample_chunk(block)
    yield resampler.resample_chunk(np.empty(0, np.float32), last=True)


def _as_frames(samples: ArrayLike) -> np.ndarray:
    """Arrange an array as `[samples, channels]`, where the channels are the shorter axis."""
    if hasattr(samples, "detach"):  # a torch tensor
        tensor = samples.detach().cpu()
        samples = tensor.float() if tensor.is_floating_point() else tensor
    try:
        array = np.asarray(samples)
    except (ValueError, TypeError):
        raise AsrError("the array is ragged; give each channel the same length") from None
    if array.dtype.kind not in "iuf":
        raise AsrError(f"the array holds {array.dtype}; give integer or float samples")
    if array.ndim == 1 or (array.ndim == 2 and array.size == 0):
        return array.reshape(-1, 1)
    if array.ndim != 2 or min(array.shape) > MAX_CHANNELS:
        raise AsrError(
            f"the array's shape is {array.shape}; give one recording, as [samples] or "
            "[samples, channels]"
        )
    return array.T if array.shape[0] < array.shape[1] else array


def _to_unit_scale(frames: np.ndarray) -> np.ndarray:
    values = frames.astype(np.float32)
    peak = np.abs(values).max(initial=0)
    if frames.dtype.kind == "f":
        return values / _INT16_SCALE if MAX_FLOAT_PEAK < peak <= _INT16_SCALE else values
    if frames.dtype.kind == "i" and frames.itemsize > 2:
        return values / (_INT16_SCALE if peak <= _INT16_SCALE else 2**31)
    return by_type(frames)


def by_type(frames: np.ndarray) -> np.ndarray:
    """Convert to float32, where integers fill their type's range. int64 is taken as 16-bit."""
    values = frames.astype(np.float32)
    if frames.dtype.kind == "f":
        return values
    bits = 16 if frames.itemsize == 8 else 8 * frames.itemsize
    return values / np.float32(2 ** (bits - 1)) - np.float32(frames.dtype.kind == "u")


class Mixer:
    """Turns one source's float blocks of `[samples, channels]`, of any size, into `[samples]`."""

    def __init__(self, name: str, channel: int | None) -> None:
        self._name, self._channel, self._has_warned = name, channel, False
        self._scatter, self._count = np.zeros((1, 1)), 0.0

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        if self._channel is not None:
            if not 0 <= self._channel < frames.shape[1]:
                raise AsrError(
                    f"{self._name}: there is no channel {self._channel} among its "
                    f"{frames.shape[1]}; choose another, counting from 0"
                )
            frames = frames[:, self._channel, None]
        peak = np.abs(frames).max(initial=0)
        if not np.isfinite(peak):
            raise AsrError(f"{self._name}: has NaN or infinite samples; make the audio again")
        if peak > MAX_FLOAT_PEAK:
            raise AsrError(f"{self._name}: samples reach {peak:g}; scale them to [-1, 1]")
        mono = frames[:, 0] if frames.shape[1] == 1 else self._in_phase(frames).mean(axis=1)
        return np.ascontiguousarray(mono, np.float32)

    def _in_phase(self, frames: np.ndarray) -> np.ndarray:
        """Turn back inverted channels that would cancel the others, as with a miswired cable."""
        if len(frames) < 2:
            return frames
        kept = math.exp(-len(frames) / _MEMORY_FRAMES)
        if len(self._scatter) != frames.shape[1]:
            self._scatter, self._count = np.zeros((1, 1)), 0.0
        latest = np.cov(frames[:: 1 + len(frames) // 20_000].T)
        self._scatter = kept * self._scatter + len(frames) * latest
        self._count = kept * self._count + len(frames)
        covariance = self._scatter / self._count
        power = covariance.trace()  # of the channels' sum, if they were unrelated
        cancels = power >= _AUDIBLE_POWER and covariance.sum() <= _CANCELLED * power
        if not cancels or self._count < _FEWEST_FRAMES:
            return frames
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "%s: the channels cancel each other, so they were mixed with one inverted; "
                "--channel, or a manifest's channel column, picks a single one",
                self._name,
            )
        first_loud = np.argmax(covariance.diagonal() >= covariance.max() / 4)
        return np.where(covariance[first_loud] < 0, -frames, frames)
