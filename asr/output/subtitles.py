"""SubRip and WebVTT: words grouped into cues that can be read in the time they are shown."""

import html
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from asr.output.transcript import Transcript, Word
from asr.text.normalize import join_words

LINE_COLUMNS = 42
PAUSE_SECONDS = 0.5  # a pause this long always ends a cue
LONGEST_SECONDS = 7.0
SHORTEST_SECONDS = 1.0  # a quicker cue stays on into the silence after it

# SubRip has no escapes. An invisible word joiner keeps players from seeing a tag or a timing line.
_SUBRIP_MARKUP = re.compile(r"[<{\\&]|--(?=>)")
_WORD_JOINER = "\u2060"


@dataclass(frozen=True)
class Cue:
    start: float
    end: float
    lines: tuple[str, ...]


def subrip(transcript: Transcript) -> str:
    # ffmpeg refuses an empty file, and accepts a cue without text.
    cues = make_cues(transcript) or [Cue(0, SHORTEST_SECONDS, ())]
    blocks = []
    for number, cue in enumerate(cues, 1):
        text = _SUBRIP_MARKUP.sub(rf"\g<0>{_WORD_JOINER}", "\n".join(cue.lines))
        blocks.append(f"{number}\n{_timing(cue, ',')}\n{text}\n\n")
    return "".join(blocks)


def webvtt(transcript: Transcript) -> str:
    blocks = ["WEBVTT\n\n"]
    for cue in make_cues(transcript):
        text = html.escape("\n".join(cue.lines), quote=False)
        blocks.append(f"{_timing(cue, '.')}\n{text}\n\n")
    return "".join(blocks)


def make_cues(transcript: Transcript) -> list[Cue]:
    """Cues of one or two lines, in order, that never overlap and hold every word once."""
    groups = [group for phrase in _phrases(transcript.words) for group in _divide(phrase)]
    cues: list[Cue] = []
    for position, group in enumerate(groups, 1):
        limit = groups[position][0].start if position < len(groups) else transcript.duration
        start = max(group[0].start, cues[-1].end if cues else 0)
        end = max(group[-1].end, min(start + SHORTEST_SECONDS, limit), start + 0.01)
        cues.append(Cue(start, end, _lines(group)))
    return cues


def display_width(text: str) -> int:
    """Columns on a screen: two for an East Asian character, none for a combining mark."""
    if text.isascii():
        return len(text)
    return sum(
        2 if unicodedata.east_asian_width(character) in ("W", "F") else 1
        for character in text
        if unicodedata.category(character) not in ("Mn", "Me", "Cf")
    )


def _phrases(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    first = 0
    for position in range(1, len(words) + 1):
        if position == len(words) or _pause_before(words, position) >= PAUSE_SECONDS:
            yield words[first:position]
            first = position


def _divide(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    """Cut a phrase until its parts fit a cue, at long pauses and away from its ends."""
    if len(words) == 1 or _fits(words):
        yield words
        return

    def merit(cut: int) -> float:
        # The constant lets balance decide where there is no pause at all.
        return (_pause_before(words, cut) + 0.05) * cut * (len(words) - cut)

    cut = max(range(1, len(words)), key=merit)
    yield from _divide(words[:cut])
    yield from _divide(words[cut:])


def _pause_before(words: Sequence[Word], position: int) -> float:
    return max(0, round(words[position].start - words[position - 1].end, 3))


def _fits(words: Sequence[Word]) -> bool:
    return words[-1].end - words[0].start <= LONGEST_SECONDS and (
        _widest(_lines(words)) <= LINE_COLUMNS
    )


def _lines(words: Sequence[Word]) -> tuple[str, ...]:
    """One line if that holds the words, or else the two that are most nearly equal."""
    texts = [word.text for word in words]
    whole = join_words(texts)
    if len(texts) == 1 or display_width(whole) <= LINE_COLUMNS:
        return (whole,)
    pairs = ((join_words(texts[:cut]), join_words(texts[cut:])) for cut in range(1, len(texts)))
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
