"""Write a timeline as the tiers of a TextGrid or an ELAN file.

Recognised words make a *draft*: sentences to correct, with the words and their confidences under
them. Aligned words keep the names that the Montreal Forced Aligner made usual.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from asr.corpus.drafts import DRAFT_RECORD, Guess, TierFile, record_tiers
from asr.corpus.elan import ElanFile
from asr.corpus.textgrid import TextGridFile
from asr.output.timeline import TRUNCATION_NOTE, Segment, Timeline
from asr.output.transcript import times_of

Interval = tuple[float, float, str]

SHORTEST_INTERVAL = 0.001  # Praat and ELAN have no empty ones
_LONGEST_UTTERANCE_SECONDS = 30  # a longer one is too much to correct in one box
_MARGIN_SECONDS = 0.15  # of the pause on each side of a sentence, so that it plays unclipped


class Tier(NamedTuple):
    name: str
    intervals: Sequence[Interval]
    speaker: str = ""
    parent: str | None = None  # the tier whose intervals hold these


def elan(timeline: Timeline) -> str:
    return with_tiers(ElanFile.new(timeline.audio, timeline.folder), _tiers(timeline))


def textgrid(timeline: Timeline) -> str:
    tiers = _tiers(timeline)
    last_ends = [tier.intervals[-1][1] for tier in tiers if tier.intervals]
    seconds = max(round(float(timeline.duration), 6), SHORTEST_INTERVAL, *last_ends)
    return with_tiers(TextGridFile.new(seconds), tiers)


def with_tiers(file: TierFile, tiers: Iterable[Tier]) -> str:
    """Add the tiers to a new file, and return its text."""
    for tier in tiers:
        file.add_tier(tier.name, tier.parent, tier.speaker)
        for interval in tier.intervals:
            file.add(tier.name, *interval)
    return file.to_bytes().decode()


def _tiers(timeline: Timeline) -> list[Tier]:
    """Make tiers named `words` or `SPEAKER - words`, then a draft's record of its guesses."""
    is_draft = any(w.confidence is not None for s in timeline.segments for w in s.words)
    tiers, guesses = [], []
    for speaker, number, segments in _lanes(timeline):
        kinds, parents = word_tiers(segments), {}
        if is_draft:
            top, said = _top_tier(segments, kinds["words"])
            parents = {"words": top, "confidence": "words"}
            guesses += [Guess(*interval) for interval in said]
            if not timeline.phones:
                del kinds["phones"]
        else:
            top, said = "utterances", _utterances(segments) if timeline.per_recording else []
            del kinds["confidence"]
        kinds["untranscribed"] = disjoint((*gap, "?") for s in segments for gap in s.untranscribed)
        prefix, suffix = f"{speaker} - " if speaker else "", f" {number}" if number > 1 else ""
        for kind, intervals in {top: said, **kinds}.items():
            if intervals or kind in ("words", parents.get("words")):
                parent = prefix + parents[kind] + suffix if kind in parents else None
                tiers.append(Tier(prefix + kind + suffix, intervals, speaker, parent))
    tiers += [Tier(*lane) for lane in record_tiers(DRAFT_RECORD, guesses).items()]
    if ends := [segment.end for segment in timeline.segments if segment.truncated]:
        notes = disjoint((end - 1, end, TRUNCATION_NOTE) for end in sorted(set(ends)))
        tiers.append(Tier("truncated", notes))
    return tiers


def word_tiers(segments: Sequence[Segment]) -> dict[str, list[Interval]]:
    """Make the intervals of the tiers `words`, `confidence` and `phones`."""
    timed = [(segment, *entry) for segment in segments for entry in times_of(segment.words)]
    words = disjoint((start, end, segment.label(word)) for segment, start, end, word in timed)
    confidences = [
        (start, end, "" if word.confidence is None else f"{word.confidence:.2f}")
        for (start, end, _), (*_, word) in zip(words, timed, strict=True)
    ]
    phones = disjoint((p.start, p.end, p.symbol) for *_, word in timed for p in word.phones)
    return {"words": words, "confidence": confidences, "phones": phones}


def _top_tier(segments: Sequence[Segment], words: list[Interval]) -> tuple[str, list[Interval]]:
    """Make a draft's top tier. The user's own segments, if any, stand in for sentences."""
    if all(s.is_excerpt and s.end - s.start <= _LONGEST_UTTERANCE_SECONDS for s in segments):
        return "utterances", _utterances(segments)
    return "sentences", disjoint(_sentences(segments, words))


def _utterances(segments: Sequence[Segment]) -> list[Interval]:
    return disjoint((segment.start, segment.end, segment.text) for segment in segments)


def _sentences(segments: Sequence[Segment], words: Sequence[Interval]) -> Iterator[Interval]:
    """Span each sentence's words, and a margin of up to half the pause on either side."""
    stop = 0
    for segment, sentence in ((whole, part) for whole in segments for part in whole.sentences()):
        first, stop = stop, stop + len(sentence.words)
        start, end = words[first][0], words[stop - 1][1]
        earliest = (words[first - 1][1] + start) / 2 if first else 0
        latest = (end + words[stop][0]) / 2 if stop < len(words) else segment.end
        yield (
            min(start, max(start - _MARGIN_SECONDS, earliest, segment.start)),
            max(end, min(end + _MARGIN_SECONDS, latest, segment.end)),
            sentence.text,
        )


def _lanes(timeline: Timeline) -> list[tuple[str, int, list[Segment]]]:
    """Group segments by speaker, with further groups where they overlap, as a tier's cannot."""
    lanes: dict[str, list[list[Segment]]] = {}
    for segment in (part for whole in timeline.segments for part in _by_speaker(whole)):
        own = lanes.setdefault(segment.speaker, [])
        free = (lane for lane in own if lane[-1].end <= segment.start + SHORTEST_INTERVAL)
        if (lane := next(free, None)) is None:
            own.append(lane := [])
        lane.append(segment)
    return [(who, n, lane) for who, own in lanes.items() for n, lane in enumerate(own, 1)]


def _by_speaker(segment: Segment) -> list[Segment]:
    speakers = list(dict.fromkeys(word.speaker or "" for word in segment.words))
    return [
        replace(
            segment,
            speaker=speaker,
            words=[word for word in segment.words if (word.speaker or "") == speaker],
            untranscribed=() if number else segment.untranscribed,
            is_excerpt=segment.is_excerpt and len(speakers) == 1,
        )
        for number, speaker in enumerate(speakers)
    ] or [segment]


def disjoint(intervals: Iterable[Interval]) -> list[Interval]:
    """Round to milliseconds, and move what would overlap or vanish, so that no label is lost."""
    result = []
    previous_end = 0.0
    for start, end, label in intervals:
        start = max(round(float(start), 3), previous_end)
        previous_end = round(max(float(end), start + SHORTEST_INTERVAL), 3)
        result.append((start, previous_end, label))
    return result
