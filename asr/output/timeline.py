"""What one file of output holds: a transcript, or those of all the segments of a recording."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from asr.output.transcript import Phone, Transcript, Word, join_written, times_of, written_tokens
from asr.text.normalize import join_words

Interval = tuple[float, float, str]

SHORTEST_INTERVAL = 0.001  # Praat and ELAN have no empty ones


@dataclass(frozen=True)
class Segment:
    """An utterance in its recording's time, and in the spelling that is to be written."""

    id: str
    speaker: str  # "" where it is not known
    start: float
    end: float
    words: Sequence[Word]
    untranscribed: Sequence[tuple[float, float]]
    original_spelling: bool

    @classmethod
    def of(
        cls,
        utterance_id: str,
        transcript: Transcript,
        *,
        speaker: str = "",
        start: float = 0.0,
        original_spelling: bool = False,
    ) -> "Segment":
        words = written_tokens(transcript.words) if original_spelling else transcript.words
        return cls(
            utterance_id,
            speaker,
            start,
            start + transcript.duration,
            [_later(word, start) for word in words] if start else words,
            [(start + first, start + last) for first, last in transcript.untranscribed],
            original_spelling,
        )

    def label(self, word: Word) -> str:
        return (self.original_spelling and word.written) or word.text

    def join(self, words: Sequence[Word]) -> str:
        if self.original_spelling:
            return join_written(words)
        return join_words([word.text for word in words])

    @property
    def text(self) -> str:
        return self.join(self.words)


class Tier(NamedTuple):
    name: str
    speaker: str
    intervals: list[Interval]


@dataclass(frozen=True)
class Timeline:
    """`segments` are in order of their starts."""

    name: str
    duration: float
    segments: Sequence[Segment]
    per_recording: bool = False
    audio: Path | None = None
    folder: Path | None = None
    """Where the file goes, so that it can name `audio` by a relative path."""

    def tiers(self) -> list[Tier]:
        """Named as the Montreal Forced Aligner made usual: `words`, or `SPEAKER - words`."""
        tiers = []
        for speaker, number, segments in self._lanes():
            timed = [(s, *entry) for s in segments for entry in times_of(s.words)]
            kinds: dict[str, list[Interval]] = {
                "utterances": [(s.start, s.end, s.text) for s in segments if self.per_recording],
                "words": [(start, end, s.label(word)) for s, start, end, word in timed],
                "phones": [(p.start, p.end, p.symbol) for *_, word in timed for p in word.phones],
                "untranscribed": [(*span, "?") for s in segments for span in s.untranscribed],
            }
            prefix, suffix = f"{speaker} - " if speaker else "", f" {number}" if number > 1 else ""
            tiers += [
                Tier(f"{prefix}{kind}{suffix}", speaker, _disjoint(intervals))
                for kind, intervals in kinds.items()
                if intervals or kind == "words"
            ]
        return tiers

    def _lanes(self) -> list[tuple[str, int, list[Segment]]]:
        """A tier's intervals cannot overlap, so a speaker whose segments do gets further tiers."""
        lanes: dict[str, list[list[Segment]]] = {}
        for segment in self.segments:
            own = lanes.setdefault(segment.speaker, [])
            free = (lane for lane in own if lane[-1].end <= segment.start + SHORTEST_INTERVAL)
            if (lane := next(free, None)) is None:
                own.append(lane := [])
            lane.append(segment)
        return [(who, n, lane) for who, own in lanes.items() for n, lane in enumerate(own, 1)]


def _later(word: Word, seconds: float) -> Word:
    if word.start is None or word.end is None:
        return word
    phones = tuple(Phone(p.symbol, p.start + seconds, p.end + seconds) for p in word.phones)
    return replace(word, start=word.start + seconds, end=word.end + seconds, phones=phones)


def _disjoint(intervals: Iterable[Interval]) -> list[Interval]:
    """Round to milliseconds, and move what would overlap or vanish, so that no label is lost."""
    result = []
    previous_end = 0.0
    for start, end, label in intervals:
        start = max(round(float(start), 3), previous_end)
        previous_end = round(max(float(end), start + SHORTEST_INTERVAL), 3)
        result.append((start, previous_end, label))
    return result
