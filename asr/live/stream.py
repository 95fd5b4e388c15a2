"""`Recognizer.stream()`: a live decoder for samples as programs have them."""

import numpy as np
import soxr
from numpy.typing import ArrayLike

from asr.audio.samples import MAX_CHANNELS, MAX_SAMPLE_RATE, MIN_SAMPLE_RATE
from asr.decoding.decoder import Decoder
from asr.decoding.transcription import MAX_NBEST
from asr.errors import AsrError
from asr.live.utterances import LiveDecoder
from asr.output.transcript import Transcript
from asr.text.normalize import join_words

_MAX_FLOAT_PEAK = 16


class Stream:
    """Recognises one source of audio as it arrives. Use it from one thread at a time.

    >>> stream = recognizer.stream(16000)
    >>> for block in microphone:
    ...     for utterance in stream.accept(block):
    ...         print(utterance.text)
    ...     show(stream.partial)
    >>> last = stream.finish()

    Times are in seconds from the start of the stream.
    """

    def __init__(self, decoder: Decoder, sample_rate: int, channel: int | None, nbest: int) -> None:
        """Not public: use `Recognizer.stream`."""
        if not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE:
            raise AsrError(
                f"a sample rate of {sample_rate} Hz; give audio of {MIN_SAMPLE_RATE} to "
                f"{MAX_SAMPLE_RATE} Hz"
            )
        if not 0 <= nbest <= MAX_NBEST:
            raise AsrError(f"cannot list the {nbest} best transcripts; ask for at most {MAX_NBEST}")
        rate = decoder.model.front_end.features.sample_rate
        self._live, self._channel, self._odd_byte = LiveDecoder(decoder, nbest), channel, b""
        self._resampler = None if sample_rate == rate else soxr.ResampleStream(sample_rate, rate, 1)

    @property
    def partial(self) -> str:
        """A guess at the words since the last pause. Later audio may change any of them."""
        return join_words(self._live.partial)

    def accept(self, samples: ArrayLike | bytes) -> list[Transcript]:
        """Take the next block, of any size. Returns the utterances that it ended, often none.

        A block is an array, `[samples]` or `[samples, channels]`, of floats in [-1, 1] or of
        integers that fill their type's range. Or it is bytes of mono 16-bit little-endian PCM.
        """
        if isinstance(samples, bytes | bytearray | memoryview):
            data = self._odd_byte + bytes(samples)
            samples = np.frombuffer(data, "<i2", len(data) // 2)
            self._odd_byte = data[samples.nbytes :]
        return self._live.accept(self._resampled(_mono(samples, self._channel), last=False))

    def finish(self) -> list[Transcript]:
        """The words that no pause has ended yet. The stream may go on afterwards."""
        rest = self._resampled(np.empty(0, np.float32), last=True)
        if self._resampler is not None:
            self._resampler.clear()
        return self._live.accept(rest) + self._live.finish()

    def _resampled(self, samples: np.ndarray, last: bool) -> np.ndarray:
        return samples if self._resampler is None else self._resampler.resample_chunk(samples, last)


def _mono(samples: ArrayLike, channel: int | None) -> np.ndarray:
    """Nothing is guessed from the values, as it is of a whole recording: a block has too few."""
    try:
        array = np.asarray(samples)
    except (ValueError, TypeError, RuntimeError):
        array = np.empty((), object)
    frames = array[:, None] if array.ndim == 1 else array
    if array.dtype.kind not in "iuf" or frames.ndim != 2 or not 0 < frames.shape[1] <= MAX_CHANNELS:
        raise AsrError(
            f"a block of {array.dtype} in the shape {array.shape}; give numbers, as [samples] or "
            "[samples, channels]"
        )
    if channel is not None and not 0 <= channel < frames.shape[1]:
        raise AsrError(f"there is no channel {channel} among {frames.shape[1]}; count from 0")
    mono = (frames if channel is None else frames[:, channel, None]).mean(axis=1, dtype=np.float32)
    if array.dtype.kind != "f":
        bits = 16 if array.itemsize == 8 else 8 * array.itemsize  # a list of ints becomes int64
        mono = mono / np.float32(2 ** (bits - 1)) - np.float32(array.dtype.kind == "u")
    if not (peak := np.abs(mono).max(initial=0)) <= _MAX_FLOAT_PEAK:
        raise AsrError(f"a block's samples reach {peak:g}; scale them to [-1, 1]")
    return mono
