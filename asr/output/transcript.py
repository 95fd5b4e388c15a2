"""What recognition and alignment return. Times are in seconds from the start of the audio."""

from dataclasses import dataclass

from asr.text.normalize import join_words


@dataclass(frozen=True, slots=True)
class Phone:
    symbol: str
    start: float
    end: float


@dataclass(frozen=True, slots=True)
class Word:
    """`confidence` is a posterior probability, or None where the word was given, not recognised."""

    text: str
    start: float
    end: float
    confidence: float | None = None
    phones: tuple[Phone, ...] = ()


@dataclass(frozen=True, slots=True)
class Alternative:
    """An entry of an n-best list. `score` is its log score less that of the best, so at most 0."""

    text: str
    score: float


@dataclass(frozen=True, slots=True)
class Transcript:
    """The words of `duration` seconds of audio, in order.

    `alternatives` is the n-best list where one was asked for. It starts with the best, which is
    `text` itself.
    """

    words: tuple[Word, ...]
    duration: float
    alternatives: tuple[Alternative, ...] = ()

    @property
    def text(self) -> str:
        return join_words([word.text for word in self.words])

    def __str__(self) -> str:
        return self.text
