"""Recognition of audio that is still arriving.

It makes the two passes that decoding a file does. The first keeps up with the audio, through a
window that slides, and gives the partial words and the pauses. At a pause its words adapt the model
to the speaker, and the second pass decodes the utterance whole.

Every decision is taken on a fixed grid of frames, so the sizes of the blocks cannot matter.
"""

from collections import deque

import numpy as np
import soxr
from numpy.typing import ArrayLike

from asr.base.errors import AsrError
from asr.corpus.audio.samples import MAX_CHANNELS, Mixer, by_type, check_rate
from asr.corpus.text.normalize import join_words
from asr.features.fbank import FRAMES_PER_SECOND
from asr.features.normalize import normalize, speech_mean
from asr.features.segmentation import MAX_FRAMES, Segment, segment
from asr.hmm.alignment import Alignment
from asr.hmm.phones import STATES_PER_PHONE
from asr.hmm.search.beam import Search
from asr.output.transcript import Transcript
from asr.recognition.decoding.decoder import Decoder, Scored, check_nbest, joined
from asr.recognition.decoding.sources import AudioBuffer
from asr.recognition.decoding.vad import speech_pieces

_PARTIAL_BEAM = 9.0

# These are in frames.
_STEP = 24  # the first pass advances by this much at a time
_LEFT_CONTEXT, _RIGHT_CONTEXT = 60, 24  # what the network sees around a step
_PAUSE = 45  # silence of this length ends an utterance
_PAUSE_IN_PHRASE = 150  # the same where the LM allows no end, as inside a closed list's phrase
_LONG_UTTERANCE, _SHORT_PAUSE = 2000, 20  # after 20 s of speech, a 0.2 s pause ends the utterance
_DETECTION_WINDOW = 100  # the latest audio, which is tested for speech at each step
_CUT_WINDOW = 300  # an utterance that reaches MAX_FRAMES is cut in this much of its end
_ADAPTATION_WINDOW = 4000  # the latest speech, from which the mean and the transform are estimated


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
        """Start a stream. This is not public: use `Recognizer.stream`."""
        check_rate(sample_rate, "the stream")
        check_nbest(nbest)
        self._decoder, self._nbest, self._speaker = decoder, nbest, _Speaker(decoder)
        self._mix, self._odd_byte = Mixer("the stream", channel), b""
        rate = decoder.model.sample_rate
        self._resampler = None if sample_rate == rate else soxr.ResampleStream(sample_rate, rate, 1)
        self._pending = np.empty(0, np.float32)  # less than a step

        # The present utterance's audio. Between utterances, the last two steps of audio.
        self._audio = AudioBuffer(decoder.model.front_end.features)
        self._search: Search | None = None  # None until there is speech
        self._scores: list[np.ndarray] = []
        self._words: list[str] = []

    @property
    def partial(self) -> str:
        """Guess the words since the last pause. Later audio may change any of them."""
        return join_words(self._words)

    def accept(self, samples: ArrayLike | bytes) -> list[Transcript]:
        """Take the next block, of any size. Returns the utterances that it ended, often none.

        A block is an array, `[samples]` or `[samples, channels]`, of floats in [-1, 1] or of
        integers that fill their type's range. Or it is bytes of mono 16-bit little-endian PCM.
        """
        if isinstance(samples, bytes | bytearray | memoryview):
            data = self._odd_byte + bytes(samples)
            samples = np.frombuffer(data, "<i2", len(data) // 2)
            self._odd_byte = data[samples.nbytes :]
        mono = self._mix(by_type(_as_frames(samples)))
        return self._hear(self._resampler.resample_chunk(mono) if self._resampler else mono)

    def finish(self) -> list[Transcript]:
        """Return the words that no pause has ended yet. The stream may go on afterwards."""
        finals = []
        if self._resampler:
            finals = self._hear(self._resampler.resample_chunk(np.empty(0, np.float32), last=True))
            self._resampler.clear()
        self._audio.extend(self._pending)
        self._pending = self._pending[:0]
        if length := len(self._audio.frames):
            self._advance(length)
            finals += self._end_utterance(length)
        return finals

    def _hear(self, samples: np.ndarray) -> list[Transcript]:
        """Take mono samples at the model's rate, and return the utterances that end in them."""
        self._pending = np.concatenate([self._pending, samples])
        finals = []
        while len(self._pending) >= (needed := self._audio.samples_needed(_STEP)):
            step, self._pending = np.split(self._pending, [needed])
            self._audio.extend(step)
            finals += self._step()
        self._pending = self._pending.copy()  # a view would keep all of a large block
        return finals

    def _step(self) -> list[Transcript]:
        frames = self._audio.frames
        length = len(frames)
        if length < 2 * _STEP:
            return []
        if not _has_speech(frames[-_DETECTION_WINDOW:]):
            if self._search is not None:  # also ends it in noise that the network takes for words
                return self._end_utterance(length - min(length, _DETECTION_WINDOW) // 2)
            self._audio.drop(length - 2 * _STEP)
            return []
        ahead = self._advance(length - _RIGHT_CONTEXT)
        assert self._search is not None
        best = self._search.partial()
        self._words = self._decoder.text(best.words)
        pause = best.trailing_silence and best.trailing_silence + self._count_silent(ahead)
        needed = _SHORT_PAUSE if length > _LONG_UTTERANCE else _PAUSE
        if self._words and pause >= (needed if best.final_cost < np.inf else _PAUSE_IN_PHRASE):
            return self._end_utterance(self._search.num_frames - best.trailing_silence + pause // 2)
        if length >= MAX_FRAMES - _STEP:  # no pause came, so take the quietest recent moment
            level = np.convolve(frames[-_CUT_WINDOW:].max(axis=1), np.ones(9), "valid")
            return self._end_utterance(length - _CUT_WINDOW + 4 + int(level.argmin()))
        return []

    def _advance(self, stop: int) -> np.ndarray:
        """Search on to frame `stop` of the utterance. Returns the scores of the frames after it."""
        model, audio = self._decoder.model, self._audio
        if self._search is None:
            self._search = Search(model.graph, self._decoder.quick_search(_PARTIAL_BEAM))
        done = self._search.num_frames
        first = max(0, done - _LEFT_CONTEXT)
        window = audio.piece(first, len(audio.frames))
        (frames,) = model.front_end.frames([(window, self._speaker.mean_with(audio.frames))])
        (scores,) = self._decoder.scores([(frames, self._speaker.transform)])
        self._scores.append(scores[done - first : stop - first].copy())
        self._search.advance(self._scores[-1])
        return scores[stop - first :]

    def _count_silent(self, scores: np.ndarray) -> int:
        """Count how many of the first frames the network finds more likely silent than not."""
        model, silence = self._decoder.model, slice(STATES_PER_PHONE)
        priors = model.search.prior_scale * model.network.log_priors[silence]
        is_silent = np.exp(scores[:, silence] + priors).sum(axis=1) > 0.5
        return int(np.append(is_silent, False).argmin())

    def _end_utterance(self, stop: int) -> list[Transcript]:
        """End the utterance at its frame `stop`, and decode it. Return [] if it has no words."""
        if self._search is not None and self._search.num_frames < stop:
            self._advance(stop)
        assert self._search is not None
        decoder, piece, best = self._decoder, self._audio.piece(0, stop), self._search.partial()
        rough = decoder.text(best.words[best.frames < stop])
        scores = np.concatenate(self._scores)[:stop]
        self._search, self._scores, self._words = None, [], []
        self._audio.drop(stop)
        parts = speech_pieces(piece, decoder.model.sample_rate, decoder.model.front_end.detector)
        if not _has_speech(piece.frames) or (decoder.vad and not any(parts)):
            return []
        piece = decoder.dereverberate(piece)
        alignment = decoder.align_words(rough, scores) if rough else None
        speaker = self._speaker
        mean = speaker.learn(piece, alignment) if alignment else speaker.mean_with(piece.frames)
        (frames,) = decoder.model.front_end.frames([(piece, mean)])
        (scores,) = decoder.scores([(frames, speaker.transform)])
        (found,) = decoder.search([Scored(scores, piece.start, frames)], self._nbest)
        transcript = joined([found], self._audio.start / FRAMES_PER_SECOND, self._nbest)
        return [decoder.model.finish(transcript)] if found.words else []


class _Speaker:
    """The mean and the fMLLR transform of the latest speech."""

    def __init__(self, decoder: Decoder) -> None:
        self.transform: np.ndarray | None = None
        self._decoder = decoder
        self._pieces: deque[tuple[Segment, Alignment]] = deque()
        self._mean, self._num_frames = np.zeros(1, np.float32), 0

    def mean_with(self, frames: np.ndarray) -> np.ndarray:
        share = np.float32(len(frames) / (len(frames) + self._num_frames))
        return share * speech_mean([frames]) + (1 - share) * self._mean

    def learn(self, piece: Segment, alignment: Alignment) -> np.ndarray:
        """Adapt to one more aligned utterance, and return the new mean."""
        self._pieces.append((piece._replace(samples=None), alignment))
        self._num_frames += len(piece.frames)
        while self._num_frames - len(self._pieces[0][0].frames) >= _ADAPTATION_WINDOW:
            self._num_frames -= len(self._pieces.popleft()[0].frames)
        self._mean = speech_mean(piece.frames for piece, _ in self._pieces)
        if self._decoder.model.front_end.adapts:
            aligned = [(normalize(p.frames, self._mean), labels) for p, labels in self._pieces]
            self.transform = self._decoder.estimate_transform(aligned)
        return self._mean


def _as_frames(samples: ArrayLike) -> np.ndarray:
    """Shape a block as `[samples, channels]`. It can be too short to tell by the axes' lengths."""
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
    return frames


def _has_speech(frames: np.ndarray) -> bool:
    return any(segment([frames]))
