"""What one file of output holds: a transcript, or those of all the segments of a recording."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from asr.corpus.text.normalize import join_words
from asr.output.sentences import pause_between, sentence_places
from asr.output.transcript import (
    Alternative,
    Phone,
    Transcript,
    Word,
    join_written,
    times_of,
    written_tokens,
)

TRUNCATION_NOTE = "[The audio is damaged or truncated, so words may be missing]"
_PARAGRAPH_PAUSE_SECONDS = 2.0
_PARAGRAPH_SECONDS = 45.0  # after this long, the next sentence starts a paragraph


@dataclass(frozen=True)
class Segment:
    """An utterance or a sentence, in its recording's time and in the spelling to be written."""

    id: str
    speaker: str  # "" where it is not known
    start: float
    end: float
    words: Sequence[Word]
    untranscribed: Sequence[tuple[float, float]]
    original_spelling: bool
    channel: str = "1"  # as a CTM names it
    is_excerpt: bool = False  # the user cut it from a longer recording
    truncated: bool = False
    left_out: float = 0.0
    alternatives: Sequence[Alternative] = ()

    @classmethod
    def of(
        cls,
        utterance_id: str,
        transcript: Transcript,
        original_spelling: bool = False,
        *,
        speaker: str = "",
        start: float = 0.0,
    ) -> "Segment":
        """Shift a transcript to `start`, and give `speaker` to each word that has none."""
        words = written_tokens(transcript.words) if original_spelling else transcript.words
        if speaker:
            words = [replace(word, speaker=word.speaker or speaker) for word in words]
        return cls(
            utterance_id,
            speaker,
            start,
            start + transcript.duration,
            [_later(word, start) for word in words] if start else words,
            [(start + first, start + last) for first, last in transcript.untranscribed],
            original_spelling,
            truncated=transcript.truncated,
            left_out=transcript.left_out,
            alternatives=transcript.alternatives,
        )

    def sentences(self) -> list["Segment"]:
        """Cut into sentences of one speaker each, by start. Words without times are left out."""
        found = []
        for places in sentence_places(self.words):
            if timed := times_of([self.words[place] for place in places]):
                words, start, end = [word for *_, word in timed], timed[0][0], timed[-1][1]
                speaker = words[0].speaker or ""
                found.append(replace(self, speaker=speaker, start=start, end=end, words=words))
        return found

    def label(self, word: Word | Alternative) -> str:
        return (self.original_spelling and word.written) or word.text

    @property
    def text(self) -> str:
        if self.original_spelling:
            return join_written(self.words)
        return join_words([word.text for word in self.words])


@dataclass(frozen=True)
class Timeline:
    """The content of one file of output. `segments` are in order of their starts."""

    name: str
    duration: float
    segments: Sequence[Segment]
    per_recording: bool = False
    audio: Path | None = None
    folder: Path | None = None  # where the file goes, so that it can link to `audio` relatively
    phones: bool = False  # a CTM lists phones in place of words, and a draft has a tier of them

    @property
    def truncated(self) -> bool:
        return any(segment.truncated for segment in self.segments)

    def sentences(self) -> list[Segment]:
        return [sentence for segment in self.segments for sentence in segment.sentences()]


def group_paragraphs(sentences: Sequence[Segment]) -> list[list[Segment]]:
    groups: list[list[Segment]] = []
    for sentence in sentences:
        last = groups[-1] if groups else []
        if (
            not last
            or sentence.speaker != last[-1].speaker
            or pause_between(last[-1].words[-1], sentence.words[0]) >= _PARAGRAPH_PAUSE_SECONDS
            or sentence.start - last[0].start >= _PARAGRAPH_SECONDS
        ):
            groups.append([])
        groups[-1].append(sentence)
    return groups


def clock(time: float, decimal_mark: str = ".") -> str:
    """Format a time, so that 3723.5 seconds are `01:02:03.500`."""
    seconds, milliseconds = divmod(round(time * 1000), 1000)
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:02d}:{minutes:02d}:{seconds:02d}{decimal_mark}{milliseconds:03d}"


def _later(word: Word, seconds: float) -> Word:
    if word.start is None or word.end is None:
        return word
    phones = tuple(Phone(p.symbol, p.start + seconds, p.end + seconds) for p in word.phones)
    return replace(word, start=word.start + seconds, end=word.end + seconds, phones=phones)
