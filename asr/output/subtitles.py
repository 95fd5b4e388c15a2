"""SubRip and WebVTT: words grouped into cues that can be read in the time they are shown."""

import html
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from asr.output.timeline import Segment, Timeline
from asr.output.transcript import Word
from asr.text.sentences import ends_clause, ends_sentence

LINE_COLUMNS = 42
PAUSE_SECONDS = 0.5  # a pause this long always ends a cue
LONGEST_SECONDS = 7.0
SHORTEST_SECONDS = 1.0  # a quicker cue stays on into the silence after it
_COMMA_SECONDS = 0.3  # the pause that a comma is worth, where a long phrase must be cut

# SubRip has no escapes. An invisible word joiner keeps players from seeing a tag or a timing line.
_SUBRIP_MARKUP = re.compile(r"[<{\\&]|--(?=>)")
_WORD_JOINER = "\u2060"


@dataclass(frozen=True)
class Cue:
    start: float
    end: float
    lines: tuple[str, ...]
    speaker: str = ""


class _Said(NamedTuple):
    start: float
    end: float
    word: Word


def subrip(timeline: Timeline) -> str:
    # ffmpeg refuses an empty file, and accepts a cue without text.
    cues = make_cues(timeline) or [Cue(0, SHORTEST_SECONDS, ())]
    blocks = []
    for number, cue in enumerate(cues, 1):
        text = _SUBRIP_MARKUP.sub(rf"\g<0>{_WORD_JOINER}", "\n".join(cue.lines))
        blocks.append(f"{number}\n{_timing(cue, ',')}\n{text}\n\n")
    return "".join(blocks)


def webvtt(timeline: Timeline) -> str:
    blocks = ["WEBVTT\n\n"]
    for cue in make_cues(timeline):
        text = html.escape("\n".join(cue.lines), quote=False)
        voice = f"<v {html.escape(' '.join(cue.speaker.split()))}>" if cue.speaker else ""
        blocks.append(f"{_timing(cue, '.')}\n{voice}{text}\n\n")
    return "".join(blocks)


def make_cues(timeline: Timeline) -> list[Cue]:
    """Cues of one or two lines, in order, that hold every word with times once.

    They overlap only where segments do.
    """
    cues = [cue for segment in timeline.segments for cue in _cues(segment)]
    return sorted(cues, key=lambda cue: cue.start)


def display_width(text: str) -> int:
    """Columns on a screen: two for an East Asian character, none for a combining mark."""
    if text.isascii():
        return len(text)
    return sum(
        2 if unicodedata.east_asian_width(character) in ("W", "F") else 1
        for character in text
        if unicodedata.category(character) not in ("Mn", "Me", "Cf")
    )


def _cues(segment: Segment) -> list[Cue]:
    groups = [group for phrase in _phrases(segment) for group in _divide(phrase, segment)]
    cues: list[Cue] = []
    for position, group in enumerate(groups, 1):
        limit = groups[position][0].start if position < len(groups) else segment.end
        start = max(group[0].start, cues[-1].end if cues else 0)
        end = max(group[-1].end, min(start + SHORTEST_SECONDS, limit), start + 0.01)
        cues.append(Cue(start, end, _lines(group, segment), segment.speaker))
    return cues


def _phrases(segment: Segment) -> list[list[_Said]]:
    """The words with times, cut at pauses and at the ends of written sentences."""
    labels = [*map(segment.label, segment.words), ""]
    cased = any(label[:1].isupper() for label in labels)
    phrases: list[list[_Said]] = [[]]
    for place, word in enumerate(segment.words):
        if word.start is not None and word.end is not None:
            said = _Said(word.start, word.end, word)
            if phrases[-1] and _pause(phrases[-1][-1], said) >= PAUSE_SECONDS:
                phrases.append([])
            phrases[-1].append(said)
        if segment.original_spelling and ends_sentence(*labels[place : place + 2], cased=cased):
            phrases.append([])
    return list(filter(None, phrases))


def _divide(words: Sequence[_Said], segment: Segment) -> Iterator[Sequence[_Said]]:
    """Cut a phrase until its parts fit a cue, at long pauses and commas, and away from its ends."""
    if len(words) == 1 or _fits(words, segment):
        yield words
        return

    def score(cut: int) -> float:
        comma = segment.original_spelling and ends_clause(segment.label(words[cut - 1].word))
        pause = _pause(words[cut - 1], words[cut]) + _COMMA_SECONDS * comma
        # The constant lets balance decide where there is no pause at all.
        return (pause + 0.05) * cut * (len(words) - cut)

    cut = max(range(1, len(words)), key=score)
    yield from _divide(words[:cut], segment)
    yield from _divide(words[cut:], segment)


def _pause(before: _Said, after: _Said) -> float:
    return max(0, round(after.start - before.end, 3))


def _fits(words: Sequence[_Said], segment: Segment) -> bool:
    return words[-1].end - words[0].start <= LONGEST_SECONDS and (
        _widest(_lines(words, segment)) <= LINE_COLUMNS
    )


def _lines(group: Sequence[_Said], segment: Segment) -> tuple[str, ...]:
    """One line if that holds the words, or else the two that are most nearly equal."""
    words = [said.word for said in group]
    whole = segment.join(words)
    if len(words) == 1 or display_width(whole) <= LINE_COLUMNS:
        return (whole,)
    pairs = ((segment.join(words[:cut]), segment.join(words[cut:])) for cut in range(1, len(words)))
    return min(pairs, key=_widest)


def _widest(lines: Sequence[str]) -> int:
    return max(map(display_width, lines))


def _timing(cue: Cue, decimal_mark: str) -> str:
    def clock(time: float) -> str:
        seconds, milliseconds = divmod(round(time * 1000), 1000)
        minutes, seconds = divmod(seconds, 60)
        hours, minutes = divmod(minutes, 60)
        return f"{hours:02d}:{minutes:02d}:{seconds:02d}{decimal_mark}{milliseconds:03d}"

    return f"{clock(cue.start)} --> {clock(cue.end)}"
