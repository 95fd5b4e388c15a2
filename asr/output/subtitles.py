"""SubRip and WebVTT: words grouped into cues that can be read in the time they are shown."""

import html
import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import regex

from asr.corpus.text.normalize import ends_clause, is_unspaced
from asr.output.sentences import cut_score
from asr.output.timeline import TRUNCATION_NOTE, Segment, Timeline, clock
from asr.output.transcript import Word, times_of

LINE_COLUMNS = 42
PAUSE_SECONDS = 0.5  # a pause this long always ends a cue
LONGEST_SECONDS = 7.0
SHORTEST_SECONDS = 1.0  # a quicker cue stays on into the silence after it
_COMMA_SECONDS = 0.3  # the pause that a comma is worth, where a long phrase must be cut

# SubRip has no escapes. An invisible word joiner keeps players from seeing a tag or a timing line.
_SUBRIP_MARKUP = re.compile(r"[<{\\&]|--(?=>)")
_WORD_JOINER = "\u2060"
_RIGHT_TO_LEFT = regex.compile(r"[\p{bc=R}\p{bc=AL}]")
_LEFT_TO_RIGHT = regex.compile(r"\p{bc=L}")
_RIGHT_TO_LEFT_MARK = "\u200f"

# Annex 14 leaves Thai, Lao, Khmer, Myanmar and their kin to a dictionary. Their syllables serve.
_BY_SYLLABLES = regex.compile(r"\p{lb=SA}{2}")
_NEEDS_NEXT = regex.compile(r"[\p{InSC=Invisible_Stacker}\p{Logical_Order_Exception}]")
_NEEDS_PREVIOUS = regex.compile(r"[ะาำๅๆฯະາຳຽໆ]|\p{L}\p{M}?[\u0e4c\u0ecc\u103a\u17cb]")
# A vowel that is written first, a Khmer consonant with its vowel, or a whole word of a lexicon.
_STARTS_SYLLABLE = regex.compile(
    r"\p{Logical_Order_Exception}|\p{Myanmar}|\p{Khmer}[\u17b6-\u17c8]|\p{L}\p{M}*\p{L}"
)
# A consonant with its own vowel starts one too, where it cannot be the second of a cluster.
_OPEN_SYLLABLE = regex.compile(r"[ะาำະາຳ\p{M}]$")
_WITH_VOWEL = regex.compile(r"\p{L}\p{M}?[ะาำະາຳ]")


@dataclass(frozen=True)
class Cue:
    start: float
    end: float
    lines: tuple[str, ...]
    speaker: str = ""


class _Unit(NamedTuple):
    """Text that is never broken across lines: a word, or a few in a script without spaces."""

    start: float
    end: float
    text: str
    space: str  # before it
    speaker: str


def subrip(timeline: Timeline) -> str:
    # ffmpeg refuses an empty file, and accepts a cue without text.
    cues = make_cues(timeline, name_speakers=True) or [Cue(0, SHORTEST_SECONDS, ())]
    blocks = []
    for number, cue in enumerate(cues, 1):
        text = _SUBRIP_MARKUP.sub(rf"\g<0>{_WORD_JOINER}", "\n".join(cue.lines))
        blocks.append(f"{number}\n{clock(cue.start, ',')} --> {clock(cue.end, ',')}\n{text}\n\n")
    return "".join(blocks)


def webvtt(timeline: Timeline) -> str:
    blocks = ["WEBVTT\n\n"]
    for cue in make_cues(timeline):
        text = html.escape("\n".join(cue.lines), quote=False)
        voice = f"<v {html.escape(cue.speaker)}>" if cue.speaker else ""
        blocks.append(f"{clock(cue.start)} --> {clock(cue.end)}\n{voice}{text}\n\n")
    return "".join(blocks)


def make_cues(timeline: Timeline, *, name_speakers: bool = False) -> list[Cue]:
    """Make cues of one or two lines, in order, that hold every word with times once.

    They overlap only where segments or speakers do. With `name_speakers`, and more than one
    speaker, each turn starts with `NAME: `.
    """
    phrases = [_phrases(segment) for segment in timeline.segments]
    in_order = sorted((p for own in phrases for p in own), key=lambda phrase: phrase[0].start)
    if name_speakers and len({phrase[0].speaker for phrase in in_order}) > 1:
        for speaker, turn in groupby(in_order, key=lambda phrase: phrase[0].speaker):
            if speaker:
                first = next(turn)
                first[0] = first[0]._replace(text=f"{speaker}: {first[0].text}")
    pairs = zip(phrases, timeline.segments, strict=True)
    cues = [cue for own, segment in pairs for cue in _cues(own, segment.end)]
    cues.sort(key=lambda cue: cue.start)
    if timeline.truncated:
        end = max([timeline.duration, *(cue.end for cue in cues)])
        cues.append(Cue(end, end + 3, tuple(textwrap.wrap(TRUNCATION_NOTE, LINE_COLUMNS))))
    return cues


def _cues(phrases: Sequence[Sequence[_Unit]], segment_end: float) -> Iterator[Cue]:
    groups = sorted((g for phrase in phrases for g in _divide(phrase)), key=lambda g: g[0].start)
    last_ends: dict[str, float] = {}
    for position, group in enumerate(groups, 1):
        limit = groups[position][0].start if position < len(groups) else segment_end
        speaker = group[0].speaker
        start = max(group[0].start, last_ends.get(speaker, 0))
        end = max(group[-1].end, min(start + SHORTEST_SECONDS, limit), start + 0.01)
        last_ends[speaker] = end
        yield Cue(start, end, _with_direction(_lines(group)), speaker)


def _phrases(segment: Segment) -> list[list[_Unit]]:
    """Cut a segment into sentences, and those further at pauses."""
    phrases: list[list[_Unit]] = []
    for sentence in segment.sentences():
        speaker = " ".join(sentence.speaker.split())
        before: Word | None = None
        labels = [*map(segment.label, sentence.words), ""]
        for (start, end, word), following in zip(times_of(sentence.words), labels[1:], strict=True):
            space = _space(segment, before or word, word)
            unit = _Unit(start, end, segment.label(word), space, speaker)
            units = phrases[-1] if phrases and phrases[-1][0].speaker == speaker else []
            goes_on = before is not None and _pause(units[-1], unit) < PAUSE_SECONDS
            if units and _must_join(units[-1], unit, following, goes_on):
                units[-1] = units[-1]._replace(end=end, text=_text([units[-1], unit]))
            elif goes_on:
                units.append(unit)
            else:
                phrases.append([unit])
            before = word
    return phrases


def _space(segment: Segment, before: Word, word: Word) -> str:
    if segment.original_spelling and word.written is not None:
        return "" if word.attached else " "
    return "" if is_unspaced(before.text) and is_unspaced(word.text) else " "


def _must_join(before: _Unit, after: _Unit, following: str, goes_on: bool) -> bool:
    """Test whether no line may start with `after`. `goes_on` means that no pause precedes it."""
    last, first = after.space or before.text[-1], after.text[0]
    if (after.space and display_width(first) < 2) or after.end - before.start > LONGEST_SECONDS:
        return False
    width = display_width(_text([before, after]))
    is_inside = (
        goes_on and not after.space and _may_be_one_syllable(before.text, after.text, following)
    )
    if is_inside or not _may_break(last, after.text):
        return width <= LINE_COLUMNS
    return goes_on and not after.space and width <= LINE_COLUMNS // 2 and _is_one_word(last, first)


def _divide(units: Sequence[_Unit]) -> Iterator[Sequence[_Unit]]:
    """Cut a phrase until its parts fit a cue, at long pauses and commas, and away from its ends."""
    if len(units) == 1 or _fits(units):
        yield units
        return

    def score(cut: int) -> float:
        comma = _COMMA_SECONDS * ends_clause(units[cut - 1].text)
        return cut_score(_pause(units[cut - 1], units[cut]) + comma, cut, len(units) - cut)

    cut = max(range(1, len(units)), key=score)
    yield from _divide(units[:cut])
    yield from _divide(units[cut:])


def _pause(before: _Unit, after: _Unit) -> float:
    return max(0, round(after.start - before.end, 3))


def _fits(units: Sequence[_Unit]) -> bool:
    seconds = units[-1].end - units[0].start
    return seconds <= LONGEST_SECONDS and _widest(_lines(units)) <= LINE_COLUMNS


def _lines(units: Sequence[_Unit]) -> tuple[str, ...]:
    """Lay units out on one line if they fit, or else on the two most nearly equal."""
    whole = _text(units)
    if len(units) == 1 or display_width(whole) <= LINE_COLUMNS:
        return (whole,)
    pairs = ((_text(units[:cut]), _text(units[cut:])) for cut in range(1, len(units)))
    return min(pairs, key=_widest)


def _text(units: Sequence[_Unit]) -> str:
    return units[0].text + "".join(unit.space + unit.text for unit in units[1:])


def _widest(lines: Sequence[str]) -> int:
    return max(map(display_width, lines))


def display_width(text: str) -> int:
    """Count columns on a screen: two for an East Asian character, none for a combining mark."""
    if text.isascii():
        return len(text)
    return sum(
        2 if unicodedata.east_asian_width(character) in ("W", "F") else 1
        for character in text
        if unicodedata.category(character) not in ("Mn", "Me", "Cf")
    )


def _with_direction(lines: tuple[str, ...]) -> tuple[str, ...]:
    """Enclose each line of mostly right-to-left text in marks that say so.

    Most players lay a line out from the left, and so put its closing mark before its first word.
    """
    text, mark = "".join(lines), _RIGHT_TO_LEFT_MARK
    if text.isascii() or len(_RIGHT_TO_LEFT.findall(text)) <= len(_LEFT_TO_RIGHT.findall(text)):
        return lines
    return tuple(mark + line.strip(mark) + mark for line in lines)


def _may_break(before: str, after: str) -> bool:
    """Test whether a line may break between a character and a token.

    By Unicode's annex 14, it may not after `「`, nor before `ー` or `。`. Nor may it part a Thai
    vowel from its consonant, or a Khmer consonant from the one that is stacked under it.
    """
    if _NEEDS_NEXT.match(before) or _NEEDS_PREVIOUS.match(after):
        return False
    return _breaks_around(before)[1] and _breaks_around(after[0])[0]


def _may_be_one_syllable(before: str, token: str, following: str) -> bool:
    """Test whether a token of Thai or its kin may go on the syllable that `before` ends with."""
    if not _BY_SYLLABLES.match(before[-1] + token) or _STARTS_SYLLABLE.match(token):
        return False
    return not (_OPEN_SYLLABLE.search(before) and _WITH_VOWEL.match(token + following))


@lru_cache(4096)
def _is_one_word(before: str, after: str) -> bool:
    """Test whether two characters are of one word by Unicode's annex 29, as katakana are."""
    from uniseg.wordbreak import word_breakables  # slow to import, and spaced scripts need none

    return not list(word_breakables(before + after))[1]


@lru_cache(4096)
def _breaks_around(character: str) -> tuple[bool, bool]:
    from uniseg.linebreak import line_break_breakables

    _, before, after = line_break_breakables(f"字{character}字")
    return bool(before), bool(after)
