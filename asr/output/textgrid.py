"""Praat TextGrids."""

from collections.abc import Sequence

from praatio.utilities.textgrid_io import getTextgridAsStr

from asr.output.tiers import SHORTEST_INTERVAL, Tier
from asr.output.timeline import Timeline


def textgrid(timeline: Timeline, tiers: Sequence[Tier]) -> str:
    last_ends = [tier.intervals[-1][1] for tier in tiers if tier.intervals]
    duration = round(float(timeline.duration), 6)
    span = {"xmin": 0.0, "xmax": max(duration, SHORTEST_INTERVAL, *last_ends)}
    described = [
        {"class": "IntervalTier", "name": tier.name, "entries": tier.intervals, **span}
        for tier in tiers
    ]
    return getTextgridAsStr({**span, "tiers": described}, "long_textgrid", includeBlankSpaces=True)
