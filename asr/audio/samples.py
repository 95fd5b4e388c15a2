"""Audio as mono float32 samples in [-1, 1], at the rate that the caller asks for."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soxr
from numpy.typing import ArrayLike

from asr.audio.readers import Reader, open_recording
from asr.audio.recording import WHOLE, Recording, Span
from asr.console import log
from asr.errors import AsrError

MIN_SAMPLE_RATE = 1000
MAX_SAMPLE_RATE = 768_000
MAX_CHANNELS = 64
MAX_OVERSHOOT_SECONDS = 0.5  # of a segment past its recording, as in Kaldi's extract-segments

_INT16_SCALE = 32768
_MAX_FLOAT_PEAK = 16  # overshoot from mixing stays below this; samples on an integer scale don't
_MAX_BLOCK_VALUES = 1 << 22
_BANDWIDTH_RANGE_DB = 45


@dataclass(frozen=True, slots=True)
class AudioInfo:
    sample_rate: int
    channels: int
    seconds: float


def audio_info(recording: Recording) -> AudioInfo:
    """From the header, or from ffprobe, whose length can be an estimate (bare AAC).

    Only audio that states no length is read to its end.
    """
    with open_recording(recording, estimate_length=True) as reader:
        _check_layout(reader.file.samplerate, reader.file.channels, recording)
        rate = reader.file.samplerate
        seconds = reader.seconds_estimate or reader.count_frames() / rate
        return AudioInfo(recording.sample_rate or rate, reader.file.channels, seconds)


def read_audio(recording: Recording, sample_rate: int, span: Span = WHOLE) -> np.ndarray:
    """The span's samples, `[samples]`."""
    return np.concatenate([np.empty(0, np.float32), *stream_audio(recording, sample_rate, span)])


def stream_audio(
    recording: Recording,
    sample_rate: int,
    span: Span = WHOLE,
    *,
    block_seconds: float = 30,
    strict: bool = False,
) -> Iterator[np.ndarray]:
    """What `read_audio` returns, in blocks of about `block_seconds`, none of them empty.

    A file that ends before its header says is read as far as it goes, with a warning; `strict`
    makes that an error.
    """
    with open_recording(recording, span.start) as reader:
        rate = reader.file.samplerate
        _check_layout(rate, reader.file.channels, recording)
        blocks = _read_span(reader, recording, span, block_seconds, strict)
        if recording.sample_rate and recording.sample_rate < min(rate, sample_rate):
            blocks, rate = _resample(blocks, rate, recording.sample_rate), recording.sample_rate
        for block in _resample(blocks, rate, sample_rate):
            if len(block):
                yield np.clip(block, -1, 1)


def from_array(
    samples: ArrayLike, sample_rate: int, target_rate: int, channel: int | None = None
) -> np.ndarray:
    """Convert `[samples]`, `[samples, channels]` or `[channels, samples]`; the input is untouched.

    Integers fill their type's range and floats lie in [-1, 1], but values of any wider type that
    are plainly on the 16-bit scale, as Kaldi keeps them, are taken so.
    """
    frames = _as_frames(samples)
    recording = Recording("the array", channel=channel)
    _check_layout(sample_rate, frames.shape[1], recording)
    mono = _to_mono(_to_unit_scale(frames), recording)
    if sample_rate != target_rate:
        mono = soxr.resample(mono, sample_rate, target_rate)
    return np.clip(mono, -1, 1)


@contextmanager
def spooled_stdin() -> Iterator[Path]:
    """Standard input as a temporary file named `stdin`, since most formats need seeking."""
    if sys.stdin is None or sys.stdin.isatty():
        raise AsrError("no audio on standard input; pipe some in, or name a file")
    with tempfile.TemporaryDirectory(prefix="asr-") as directory:
        path = Path(directory) / "stdin"
        with path.open("wb") as stream:
            shutil.copyfileobj(sys.stdin.buffer, stream)
        yield path


def bandwidth(samples: np.ndarray, sample_rate: int) -> float:
    """The highest frequency, in Hz, whose mean power is within 45 dB of the telephone band's.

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


def _check_layout(sample_rate: int, channels: int, recording: Recording) -> None:
    if not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE:
        raise AsrError(
            f"{recording.source}: a sample rate of {sample_rate} Hz; "
            f"give audio of {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE} Hz"
        )
    if recording.channel is not None and not 0 <= recording.channel < channels:
        raise AsrError(
            f"{recording.source}: there is no channel {recording.channel} among its {channels}; "
            "choose another, counting from 0"
        )


def _read_span(
    reader: Reader, recording: Recording, span: Span, block_seconds: float, strict: bool
) -> Iterator[np.ndarray]:
    """Mono blocks at the file's own rate, from where `reader` stands to the span's end."""
    rate, first = reader.file.samplerate, reader.position
    size = max(1, min(round(block_seconds * rate), _MAX_BLOCK_VALUES // reader.file.channels))
    last = sys.maxsize if span.end is None else round(span.end * rate)
    while reader.position < last and len(block := reader.read(min(size, last - reader.position))):
        yield _to_mono(block, recording)
    if reader.position >= last:
        return
    name, seconds = recording.source, reader.position / rate
    if reader.is_truncated() or (reader.frames or 0) / rate > seconds + 0.1:
        message = (
            f"{name}: the audio is damaged or truncated, and ends at {seconds:.2f} s; copy it again"
        )
        if strict:
            raise AsrError(message)
        log.warning("%s", message)
    starts_late = span.start > 0 and reader.position == first
    if starts_late or (span.end or 0) > seconds + MAX_OVERSHOOT_SECONDS:
        raise AsrError(
            f"{name}: the segment from {span.start:g} s lies past the end of the audio; "
            "correct its times, which are in seconds"
        )


def _to_mono(frames: np.ndarray, recording: Recording) -> np.ndarray:
    if recording.channel is not None:
        frames = frames[:, recording.channel, None]
    peak = np.abs(frames).max(initial=0)
    if not np.isfinite(peak):
        raise AsrError(f"{recording.source}: has NaN or infinite samples; make the audio again")
    if peak > _MAX_FLOAT_PEAK:
        raise AsrError(f"{recording.source}: samples reach {peak:g}; scale them to [-1, 1]")
    mono = frames[:, 0] if frames.shape[1] == 1 else frames.mean(axis=1)
    return np.ascontiguousarray(mono, np.float32)


def _resample(blocks: Iterator[np.ndarray], rate: int, target_rate: int) -> Iterator[np.ndarray]:
    if rate == target_rate:
        yield from blocks
        return
    resampler = soxr.ResampleStream(rate, target_rate, 1, "float32")
    for block in blocks:
        yield resampler.resample_chunk(block)
    yield resampler.resample_chunk(np.empty(0, np.float32), last=True)


def _as_frames(samples: ArrayLike) -> np.ndarray:
    """`[samples, channels]`, where the channels are the shorter axis."""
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
        return values / _INT16_SCALE if _MAX_FLOAT_PEAK < peak <= _INT16_SCALE else values
    full_scale = 2.0 ** (8 * min(frames.itemsize, 4) - 1)
    if frames.dtype.kind == "u":
        return values / full_scale - 1
    return values / (min(full_scale, _INT16_SCALE) if peak <= _INT16_SCALE else full_scale)
