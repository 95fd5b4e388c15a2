"""Praat TextGrids, with the tier names that the Montreal Forced Aligner made usual."""

from collections.abc import Iterable

from praatio.utilities.textgrid_io import getTextgridAsStr

from asr.output.transcript import Transcript

Interval = tuple[float, float, str]

_SHORTEST = 0.001  # Praat has no empty intervals


def textgrid(transcript: Transcript) -> str:
    words = transcript.words
    tiers = {"words": _disjoint((word.start, word.end, word.text) for word in words)}
    if phones := [phone for word in words for phone in word.phones]:
        tiers["phones"] = _disjoint((phone.start, phone.end, phone.symbol) for phone in phones)
    last_ends = [intervals[-1][1] for intervals in tiers.values() if intervals]
    duration = round(float(transcript.duration), 6)
    span = {"xmin": 0.0, "xmax": max(duration, _SHORTEST, *last_ends)}
    described = [
        {"class": "IntervalTier", "name": name, "entries": intervals, **span}
        for name, intervals in tiers.items()
    ]
    return getTextgridAsStr({**span, "tiers": described}, "long_textgrid", includeBlankSpaces=True)


def _disjoint(intervals: Iterable[Interval]) -> list[Interval]:
    """Round to milliseconds, and move what would overlap or vanish, so that no label is lost."""
    result = []
    previous_end = 0.0
    for start, end, label in intervals:
        start = max(round(float(start), 3), previous_end)
        previous_end = round(max(float(end), start + _SHORTEST), 3)
        result.append((start, previous_end, label))
    return result
