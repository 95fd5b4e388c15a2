"""Praat TextGrids."""

from praatio.utilities.textgrid_io import getTextgridAsStr

from asr.output.timeline import SHORTEST_INTERVAL, Timeline


def textgrid(timeline: Timeline) -> str:
    tiers = timeline.tiers()
    last_ends = [tier.intervals[-1][1] for tier in tiers if tier.intervals]
    duration = round(float(timeline.duration), 6)
    span = {"xmin": 0.0, "xmax": max(duration, SHORTEST_INTERVAL, *last_ends)}
    described = [
        {"class": "IntervalTier", "name": tier.name, "entries": tier.intervals, **span}
        for tier in tiers
    ]
    return getTextgridAsStr({**span, "tiers": described}, "long_textgrid", includeBlankSpaces=True)
