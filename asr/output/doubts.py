"""Rank a draft's stretches for correcting, by the errors that its confidences predict."""

import heapq
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from asr.base.console import log
from asr.base.errors import AsrError
from asr.corpus.utterance import Utterance
from asr.output.formats import tsv
from asr.output.timeline import clock
from asr.output.transcript import Transcript, times_of

_STRETCH_SECONDS = 30.0
_FEWEST_WORDS = 3  # a few doubtful words alone are more often a noise than speech
_SETTLING_WORDS = 3  # counted as right, so that a short stretch ranks lower
MOST_LISTED, _MOST_LOGGED = 500, 10


class Doubt(NamedTuple):
    recording: str
    start: float
    end: float
    words: int
    confidence: float  # the words' mean

    @property
    def worth(self) -> float:
        return self.words * (1 - self.confidence) / (self.words + _SETTLING_WORDS)

    def __str__(self) -> str:
        times = " to ".join(clock(time)[:8] for time in (self.start, self.end))
        wrong = self.words * (1 - self.confidence)
        return f"{self.recording}, {times}: about {wrong:.0f} of {self.words} words are wrong"


def doubts_in(recording: str, transcript: Transcript, offset: float = 0.0) -> Iterator[Doubt]:
    """Yield a doubt for each half minute that has words."""
    stretches: dict[float, list[tuple[float, float, float]]] = {}
    for start, end, word in times_of(transcript.words):
        if word.confidence is not None:
            entry = offset + start, offset + end, word.confidence
            stretches.setdefault(start // _STRETCH_SECONDS, []).append(entry)
    for words in stretches.values():
        mean = sum(confidence for *_, confidence in words) / len(words)
        yield Doubt(recording, words[0][0], words[-1][1], len(words), mean)


def most_doubtful(doubts: Iterable[Doubt], count: int) -> list[Doubt]:
    enough = (doubt for doubt in doubts if doubt.words >= _FEWEST_WORDS)
    return heapq.nlargest(count, enough, key=lambda doubt: doubt.worth)


def noting_doubts(
    results: Iterable[tuple[str, Transcript | AsrError]], utterances: Iterable[Utterance]
) -> Iterator[tuple[str, Transcript | AsrError]]:
    """Pass `results` on, and after the last log where to begin correcting."""
    by_id, doubts = {utterance.id: utterance for utterance in utterances}, list[Doubt]()
    for key, result in results:
        if not isinstance(result, AsrError):
            own = doubts_in(by_id[key].recording.source, result, by_id[key].start)
            doubts = most_doubtful([*doubts, *own], _MOST_LOGGED)
        yield key, result
    if len(doubts) > 1:
        log.info("most worth correcting:%s", "".join(f"\n  {doubt}" for doubt in doubts))


def doubts_table(doubts: Iterable[Doubt]) -> str:
    return tsv([Doubt._fields, *most_doubtful(doubts, MOST_LISTED)])
