"""The records that every corpus is read into, and parsers of times and channels."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from asr.base.errors import AsrError
from asr.corpus.audio.recording import Recording, Span

MAX_SECONDS = 10_000_000

_CLOCK = re.compile(r"(\d{1,4}):([0-5]\d):([0-5]\d(?:\.\d*)?)")


class Turn(NamedTuple):
    speaker: str
    text: str


class NotACorpusError(AsrError):
    """A file or folder lists no transcribed audio, as opposed to listing it wrongly."""


@dataclass(frozen=True, slots=True)
class Utterance:
    id: str
    recording: Recording
    speaker: str
    text: str | None = None  # None where there is no transcript
    start: float = 0.0  # seconds into the recording
    end: float | None = None  # None runs to its end
    fault: str | None = None  # why its transcript could not be read
    recording_id: str | None = field(default=None, compare=False)  # in a `wav.scp` or an STM
    channel_name: str | None = field(default=None, compare=False)  # as an STM writes it
    is_guess: bool = field(default=False, compare=False)  # an untouched sentence of a draft
    split: str = field(default="", compare=False)  # train, dev or test, where the corpus says so
    text_only: bool = field(default=False, compare=False)  # it has no recording or no times
    turns: tuple[Turn, ...] = field(default=(), compare=False)  # where several people say `text`

    @property
    def span(self) -> Span:
        return Span(self.start, self.end)


class Interval(NamedTuple):
    """A stretch of one recording's transcript."""

    text: str
    start: float = 0.0
    end: float | None = None
    speaker: str = ""  # where the transcript names one
    channel: int | None = None
    audio: Path | None = None  # where an ELAN file links several
    recording_id: str | None = None  # as an STM writes it
    channel_name: str | None = None
    place: str = ""  # of an empty annotation: its id in ELAN, or its string's number in a TextGrid
    is_guess: bool = False  # an untouched sentence of a draft
    text_only: bool = False  # it has no times, where others have
    turns: tuple[Turn, ...] = ()


class Tier(NamedTuple):
    """A tier of an ELAN file or a TextGrid."""

    name: str
    intervals: list[Interval]
    kind: str = ""  # ELAN's linguistic type
    participant: str = ""
    parent: str = ""  # the name of the tier that it depends on
    source: str = ""  # the channel or file that the user gave it


@dataclass(frozen=True, slots=True)
class Dropped:
    """An utterance that a stage left out."""

    id: str
    reason: str


def end_of(utterance: Utterance) -> float:
    return math.inf if utterance.end is None else utterance.end


def parse_seconds(text: str, place: str) -> float:
    """Parse `12.5`, `12,5`, `0:00:12.5` or `12500 ms`. `place` is the file and line, for errors."""
    written = text.strip().replace(",", ".").replace("−", "-")
    if clock := _CLOCK.fullmatch(written):
        return 3600 * int(clock[1]) + 60 * int(clock[2]) + float(clock[3])
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3} ?ms", written):
        raise AsrError(f"{place}: {text!r} may be in thousands; write whole ms, with no separator")
    try:
        seconds = float(written.removesuffix("ms")) / (1000 if written.endswith("ms") else 1)
    except ValueError:
        seconds = math.nan
    if not abs(seconds) <= MAX_SECONDS:
        raise AsrError(f"{place}: {text!r} is not a time in seconds or ms; write it as in 12.5")
    return seconds


def parse_span(start: str, end: str, place: str) -> tuple[float, float | None]:
    """Parse a start and an end. An end that is blank or -1 is that of the recording."""
    first = parse_seconds(start, place) if start else 0.0
    last = parse_seconds(end, place) if end not in ("", "-1 ms") else -1
    if first < 0 or (last < first and last != -1):
        raise AsrError(
            f"{place}: a segment from {start or 0} to {end or -1}; start at 0 or later, and end "
            "after that, or at -1 for the end of the recording"
        )
    return first, None if last == -1 else last


def parse_channel(text: str, place: str) -> int:
    if not re.fullmatch(r"\d{1,3}", text):
        raise AsrError(f"{place}: {text!r} is not an audio channel; write a number from 0, or none")
    return int(text)
