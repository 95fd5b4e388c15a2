"""Render a transcript as the text of each output format, and rows as a table."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from asr.base.errors import AsrError
from asr.corpus.text.normalize import ends_sentence
from asr.output.subtitles import subrip, webvtt
from asr.output.tiers import elan, textgrid
from asr.output.timeline import TRUNCATION_NOTE, Segment, Timeline, clock, group_paragraphs
from asr.output.transcript import Transcript, Word, times_of

JSON_VERSION = 1
_RTTM_PAUSE_SECONDS = 0.5  # a shorter pause is part of the speech around it

# These have no place for an id, so one file cannot hold two recordings.
ONE_RECORDING_FORMATS = ("srt", "vtt", "textgrid", "eaf")
_READ_BY_PEOPLE = (*ONE_RECORDING_FORMATS, "paragraphs")
_FORMULA_STARTS = tuple("=+-@＝＋－＠")


def uses_written(format: str, original_spelling: bool | None) -> bool:
    """Decide on people's own spelling, which is the default in formats that people read."""
    return format in _READ_BY_PEOPLE if original_spelling is None else original_spelling


def render(
    format: str,
    utterance_id: str,
    transcript: Transcript,
    *,
    phones: bool = False,
    original_spelling: bool | None = None,
) -> str:
    """Render one transcript as whole lines, each with its newline."""
    if format not in FORMATS:
        raise AsrError(f"unknown format {format!r}; choose from {', '.join(FORMATS)}")
    segment = Segment.of(utterance_id, transcript, uses_written(format, original_spelling))
    timeline = Timeline(utterance_id, transcript.duration, [segment], phones=phones)
    return RENDERERS[format](timeline)


def elan_draft(audio: Path, transcript: Transcript) -> bytes:
    """Render a draft that is to be saved beside its recording."""
    segment = Segment.of(audio.stem, transcript, original_spelling=True)
    timeline = Timeline(audio.stem, transcript.duration, [segment], False, audio, audio.parent)
    return elan(timeline).encode()


def _text(timeline: Timeline) -> str:
    return " ".join(filter(None, (segment.text for segment in timeline.segments)))


def _kaldi_text(timeline: Timeline) -> str:
    ranked = [s.label(other) for s in timeline.segments for other in s.alternatives]
    rows = [(f"{timeline.name}-{rank}", text) for rank, text in enumerate(ranked, 1)]
    rows = rows or [(timeline.name, _text(timeline))]
    return "".join(f"{key} {text}\n" if text else f"{key}\n" for key, text in rows)


def _paragraphs(timeline: Timeline) -> str:
    """Render paragraphs. A sentence without a closing mark ends its line, to show its end."""
    blocks = []
    for paragraph in group_paragraphs(sorted(timeline.sentences(), key=lambda each: each.start)):
        first = paragraph[0]
        text = f"[{clock(first.start)[:-4]}]" + (f" {first.speaker}:\n" if first.speaker else "\n")
        for sentence in paragraph:
            is_closed = ends_sentence(sentence.label(sentence.words[-1]), "")
            text += sentence.text + (" " if is_closed else "\n")
        blocks.append(text[:-1] + "\n")
    return "\n".join(blocks + [f"{TRUNCATION_NOTE}\n"] * timeline.truncated)


def _rttm(timeline: Timeline) -> str:
    rows: list[tuple[float, float, str, str]] = []
    for sentence in timeline.sentences():
        speaker, first = "_".join((sentence.speaker or "<NA>").split()), len(rows)
        for start, end, _ in times_of(sentence.words):
            if len(rows) > first and start - rows[-1][1] < _RTTM_PAUSE_SECONDS:
                start = rows.pop()[0]
            rows.append((round(start, 3), round(end, 3), sentence.channel, speaker))
    return "".join(
        f"SPEAKER {timeline.name} {channel} {start:.3f} {end - start:.3f} "
        f"<NA> <NA> {speaker} <NA> <NA>\n"
        for start, end, channel, speaker in sorted(rows)
    )


def _ctm(timeline: Timeline) -> str:
    """Render a CTM, in order of channel and then of time, as sclite needs."""
    rows: list[tuple[str, float, float, str, float | None]] = []
    for segment in timeline.segments:
        for start, end, word in times_of(segment.words):
            if timeline.phones:
                rows += [(segment.channel, p.start, p.end, p.symbol, None) for p in word.phones]
            else:
                label = "_".join(segment.label(word).split())
                rows.append((segment.channel, start, end, label, word.confidence))
    if timeline.per_recording:
        rows.sort(key=lambda row: row[:2])

    def line(channel: str, start: float, end: float, label: str, confidence: float | None) -> str:
        start, end = round(start, 3), round(end, 3)
        last_column = "" if confidence is None else f" {confidence:.3f}"
        return f"{timeline.name} {channel} {start:.3f} {end - start:.3f} {label}{last_column}\n"

    return "".join(line(*row) for row in rows)


def _json(timeline: Timeline) -> str:
    segments = timeline.segments
    record: dict[str, Any] = {
        "version": JSON_VERSION,
        "id": timeline.name,
        "text": _text(timeline),
        "duration": _rounded(timeline.duration, 3),
        "words": [_word_record(word, s, timeline) for s in segments for word in s.words],
    }
    if timeline.truncated:
        record["truncated"] = True
    if left_out := sum(segment.left_out for segment in segments):
        record["left_out"] = _rounded(left_out, 2)
    if ranked := [(s.label(other), other.score) for s in segments for other in s.alternatives]:
        record["alternatives"] = [{"text": t, "score": _rounded(score, 4)} for t, score in ranked]
    if spans := [time_fields(*span) for segment in segments for span in segment.untranscribed]:
        record["untranscribed"] = spans
    if timeline.per_recording:
        record["segments"] = [
            {
                "id": s.id,
                "speaker": s.speaker or None,
                **time_fields(s.start, s.end),
                "text": s.text,
            }
            for s in segments
        ]
    # An id from a file name that is not UTF-8 holds lone surrogates, which JSON has to escape.
    return json.dumps(record, ensure_ascii=False).encode(errors="backslashreplace").decode() + "\n"


def _word_record(word: Word, segment: Segment, timeline: Timeline) -> dict[str, Any]:
    record: dict[str, Any] = {"text": segment.label(word), **time_fields(word.start, word.end)}
    record["confidence"] = _rounded(word.confidence, 4)
    if segment.original_spelling:
        record["normalized"] = word.text
    if timeline.per_recording:
        record["segment"] = segment.id
    if timeline.per_recording or word.speaker:
        record["speaker"] = word.speaker
    if word.phones:
        record["phones"] = [
            {"symbol": p.symbol, **time_fields(p.start, p.end)} for p in word.phones
        ]
    return record


def time_fields(start: float | None, end: float | None) -> dict[str, float | None]:
    return {"start": _rounded(start, 3), "end": _rounded(end, 3)}


def _rounded(number: float | None, digits: int) -> float | None:
    """Round to a plain float, also from a NumPy scalar."""
    return None if number is None else round(float(number), digits)


# Each format's extension, and the function that renders a timeline in it
_FORMATS = {
    "text": (".txt", _kaldi_text),
    "json": (".json", _json),
    "ctm": (".ctm", _ctm),
    "srt": (".srt", subrip),
    "vtt": (".vtt", webvtt),
    "textgrid": (".TextGrid", textgrid),
    "eaf": (".eaf", elan),
    "paragraphs": (".txt", _paragraphs),
    "rttm": (".rttm", _rttm),
}
FORMATS = tuple(_FORMATS)
EXTENSIONS = {name: extension for name, (extension, _) in _FORMATS.items()}
RENDERERS = {name: renderer for name, (_, renderer) in _FORMATS.items()}


def tsv(rows: Iterable[Sequence[str | float]]) -> str:
    """Format rows for a spreadsheet: two decimals, and an apostrophe before a seeming formula."""
    stream = io.StringIO()
    csv.writer(stream, "excel-tab", lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return stream.getvalue()


def _cell(value: str | float) -> str:
    if not isinstance(value, str):
        return str(value) if isinstance(value, int) else f"{value:.2f}"
    text = " ".join(value.split())
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text
