"""NIST's RTTM: who speaks when."""

from asr.output.timeline import Timeline
from asr.output.transcript import times_of

_PAUSE_SECONDS = 0.5  # a shorter pause is part of the speech around it


def rttm(timeline: Timeline) -> str:
    rows: list[tuple[float, float, str, str]] = []
    for segment in timeline.segments:
        for sentence in segment.sentences():
            speaker = "_".join((sentence.speaker or "<NA>").split())
            first = len(rows)
            for start, end, _ in times_of(sentence.words):
                if len(rows) > first and start - rows[-1][1] < _PAUSE_SECONDS:
                    start = rows.pop()[0]
                rows.append((round(start, 3), round(end, 3), segment.channel, speaker))
    return "".join(
        f"SPEAKER {timeline.name} {channel} {start:.3f} {end - start:.3f} "
        f"<NA> <NA> {speaker} <NA> <NA>\n"
        for start, end, channel, speaker in sorted(rows)
    )
