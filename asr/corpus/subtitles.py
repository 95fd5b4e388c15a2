"""Read SubRip and WebVTT files as timed speech, without the lines that captions repeat."""

import html
import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from pathlib import Path

from asr.base.errors import AsrError
from asr.base.storage.textfile import read_text
from asr.corpus.nonspeech import spoken_cues
from asr.corpus.utterance import Interval

_TIME = r"[\d:]{3,12}[.,]\d{1,3}"
_TIMING = re.compile(rf"\s*{_TIME}\s*-->\s*{_TIME}(?:\s++[^\s:]++:\S++)*+\s*")
# From its times to an empty line. One of spaces ends it only before a note or the next cue's name.
_CUE = re.compile(r"^.*-->.*(?:\n(?!.*-->|[ \t]+\n(?:NOTE\b|.*\n.*-->)).+)*", re.MULTILINE)
_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?\s([^<>]+)>")
_STYLING = re.compile(
    r"<r[tp]>[^<]*|</?(?:[biusvc]|font|lang|ruby|r[tp])(?:[\s.][^<>]*)?>|<[\d:.]+>|\{\\[^{}]*\}",
    re.IGNORECASE,
)

_MOST_LINES = 8  # that a screen of captions shows again
_TOUCHING_SECONDS = 1.0
_LONG_LINE = 12  # characters; a shorter line may well be said twice


def read_subtitles(path: Path, encoding: str | None) -> list[Interval]:
    cues = sorted(_cues(path, encoding), key=lambda cue: cue.start)
    return [cue for cue in _without_overlaps(spoken_cues(_without_repeats(cues))) if cue.text]


def _cues(path: Path, encoding: str | None) -> Iterator[Interval]:
    """Yield the cues' lines without styling. A cue with one `<v Name>` has that speaker."""
    from pysubs2 import SSAFile

    text = "\n".join(_escaped(read_text(path, encoding).split("\n")))
    kind = "vtt" if path.suffix.lower() == ".vtt" else "srt"
    # The library reads WebVTT as SRT: it would take notes and cue names for speech, and it drops
    # a number from the end of each cue.
    blocks = _CUE.findall(text) if kind == "vtt" else [text]
    numbered = "".join(f"{block}\n\n0\n" for block in blocks)
    events = SSAFile.from_string(numbered, format_=kind, keep_html_tags=True).events
    if not events or len(events) != text.count("-->"):
        example = "00:01:02,500 --> 00:01:04,000".replace(",", "." if kind == "vtt" else ",")
        fault = "a cue's times cannot be read" if events else "no cues"
        raise AsrError(f"{path}: {fault}; begin each cue with a line such as {example}")
    for event in events:
        voices = {html.unescape(voice).strip() for voice in _VOICE.findall(event.text)}
        styled = re.sub(r"(?i)<br */?>", r"\\N", event.text)
        lines = html.unescape(_STYLING.sub("", styled)).split(r"\N")
        shown = [" ".join(line.split()) for line in lines if line.strip()]
        speaker = voices.pop() if len(voices) == 1 else ""
        yield Interval("\n".join(shown), event.start / 1000, event.end / 1000, speaker)


def _escaped(lines: list[str]) -> Iterator[str]:
    """Hide arrows and times in a cue's text from the library, which would see a new cue."""
    for earlier, before, line in zip(["", "", *lines], ["", *lines], lines, strict=False):
        follows_name = before.strip().isdecimal() or not (earlier.strip() or "-->" in before)
        opens_cue = not before.strip() or (follows_name and not before.startswith("NOTE"))
        is_timing = "-->" in line and not line.startswith("NOTE") and re.search(r"\d:\d", line)
        if _TIMING.fullmatch(line) or (opens_cue and is_timing):
            yield line
        elif "-->" in line or len(re.findall(r"\d:\d\d[.,]\d", line)) > 1:
            yield re.sub(r"<[\d:.]+>", "", line).replace("-->", "--&gt;").replace(":", "&#58;")
        else:
            yield line


def _without_repeats(cues: Sequence[Interval]) -> list[Interval]:
    """Remove the lines that roll-up captions show again, and that live ones show as they grow.

    `a b`, `a b c`, `a b c / d e`, `d e / f` become `a b c`, `d e` and `f`.
    """
    shown = [0, *(_shown_again(old.text, new.text) for old, new in pairwise(cues))]
    rolling = _rolling(cues, shown)
    result: list[Interval] = []
    for number, cue in enumerate(cues):
        if number not in rolling:
            result.append(cue)
            continue
        rest = cue.text[shown[number] :]
        grown, _, new_lines = rest.partition("\n")
        if grown and result[-1].text:
            result[-1] = result[-1]._replace(text=result[-1].text + rest, end=cue.end)
        elif new_lines:
            result.append(cue._replace(text=new_lines))
    return result


def _without_overlaps(cues: Sequence[Interval]) -> list[Interval]:
    """End each cue as the next begins, where cue after cue runs into the next.

    A lone overlap, or one of two named speakers, is of people who speak at once, and stays.
    Lines that were given a cue each, with the same times, are joined.
    """
    joined = [
        Interval(" ".join(cue.text for cue in group if cue.text), *key)
        for key, group in groupby(cues, key=lambda cue: (cue.start, cue.end, cue.speaker))
    ]
    overlaps = [a.start < b.start < (a.end or 0) for a, b in pairwise(joined)]
    is_habit = 2 * sum(overlaps) > len(overlaps)
    for number, (cue, following) in enumerate(pairwise(joined.copy())):
        in_a_run = sum(overlaps[max(0, number - 1) : number + 2]) > 1
        are_two = len({cue.speaker, following.speaker} - {""}) == 2
        if overlaps[number] and (is_habit or in_a_run) and not are_two:
            joined[number] = cue._replace(end=following.start)
    return joined


def _shown_again(old: str, new: str) -> int:
    """Count the characters at the start of `new` that are the last lines of `old`."""
    text, lines = new.replace("\n", " "), old.splitlines()[-_MOST_LINES:]
    endings = (" ".join(lines[first:]) for first in range(len(lines)))
    return next((len(ending) for ending in endings if text.startswith(ending)), 0)


def _rolling(cues: Sequence[Interval], shown: Sequence[int]) -> set[int]:
    """Find the cues that repeat text because captions roll up, not because it was said twice.

    That is so where most of the file repeats, in a run of cues that keep adding to what is shown,
    and where a long line moves up to make room for another.
    """
    repeating = [n for n in range(len(cues)) if shown[n]]
    adding = {n for n in repeating if cues[n].text[shown[n] :]}
    moving_up = {n for n in adding if cues[n].text[shown[n]] == "\n"}
    if 2 * len(repeating) >= len(cues) and (moving_up or len(adding) > 1):
        return set(repeating)
    touching = [n for n in repeating if cues[n].start - (cues[n - 1].end or 0) < _TOUCHING_SECONDS]
    rolling = set()
    for _, pairs in groupby(enumerate(touching), key=lambda pair: pair[1] - pair[0]):
        run = {number for _, number in pairs}
        if len(run & adding) > 1 or any(shown[n] >= _LONG_LINE for n in run & moving_up):
            rolling |= run
    return rolling
