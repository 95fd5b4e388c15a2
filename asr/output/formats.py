"""A transcript as the text of each output format."""

import json
from typing import Any

from asr.errors import AsrError
from asr.output.subtitles import subrip, webvtt
from asr.output.textgrid import textgrid
from asr.output.transcript import Phone, Transcript, Word

EXTENSIONS = {
    "text": ".txt",
    "json": ".json",
    "ctm": ".ctm",
    "srt": ".srt",
    "vtt": ".vtt",
    "textgrid": ".TextGrid",
}
FORMATS = tuple(EXTENSIONS)
JSON_VERSION = 1

# These have no place for an id, so one file cannot hold two recordings.
ONE_RECORDING_FORMATS = {"srt": subrip, "vtt": webvtt, "textgrid": textgrid}


def check_format(format: str) -> None:
    if format not in FORMATS:
        raise AsrError(f"unknown format {format!r}; choose from {', '.join(FORMATS)}")


def render(format: str, utterance_id: str, transcript: Transcript, *, phones: bool = False) -> str:
    """Whole lines, each with its newline. With `phones`, a CTM lists phones in place of words."""
    check_format(format)
    if format == "text":
        return _kaldi_text(utterance_id, transcript)
    if format == "json":
        return _json_line(utterance_id, transcript)
    if format == "ctm":
        return _ctm(utterance_id, transcript, phones)
    return ONE_RECORDING_FORMATS[format](transcript)


def _kaldi_text(utterance_id: str, transcript: Transcript) -> str:
    rows = [
        (f"{utterance_id}-{rank}", alternative.text)
        for rank, alternative in enumerate(transcript.alternatives, 1)
    ] or [(utterance_id, transcript.text)]
    return "".join(f"{key} {text}\n" if text else f"{key}\n" for key, text in rows)


def _ctm(utterance_id: str, transcript: Transcript, phones: bool) -> str:
    def row(unit: Word | Phone, label: str, confidence: float | None = None) -> str:
        start, end = round(unit.start, 3), round(unit.end, 3)
        last_column = "" if confidence is None else f" {confidence:.3f}"
        return f"{utterance_id} 1 {start:.3f} {end - start:.3f} {label}{last_column}\n"

    words = transcript.words
    if phones:
        return "".join(row(phone, phone.symbol) for word in words for phone in word.phones)
    return "".join(row(word, word.text, word.confidence) for word in words)


def _json_line(utterance_id: str, transcript: Transcript) -> str:
    record = {
        "version": JSON_VERSION,
        "id": utterance_id,
        "text": transcript.text,
        "duration": _rounded(transcript.duration, 3),
        "words": [_word_record(word) for word in transcript.words],
    }
    if transcript.alternatives:
        record["alternatives"] = [
            {"text": alternative.text, "score": _rounded(alternative.score, 4)}
            for alternative in transcript.alternatives
        ]
    # An id from a file name that is not UTF-8 holds lone surrogates, which JSON has to escape.
    return json.dumps(record, ensure_ascii=False).encode(errors="backslashreplace").decode() + "\n"


def _word_record(word: Word) -> dict[str, Any]:
    confidence = None if word.confidence is None else _rounded(word.confidence, 4)
    record: dict[str, Any] = {"text": word.text, **_times(word), "confidence": confidence}
    if word.phones:
        record["phones"] = [{"symbol": phone.symbol, **_times(phone)} for phone in word.phones]
    return record


def _times(unit: Word | Phone) -> dict[str, float]:
    return {"start": _rounded(unit.start, 3), "end": _rounded(unit.end, 3)}


def _rounded(number: float, digits: int) -> float:
    """A plain float, also from a NumPy scalar."""
    return round(float(number), digits)
