"""OpenAI's routes, with their fields and answers as its Python package types them."""

import json
import math
import zlib
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from asr.output.formats import render
from asr.output.subtitles import PAUSE_SECONDS
from asr.output.transcript import Transcript, Word, times_of
from asr.server.refusal import Refusal
from asr.server.service import Service
from asr.server.uploads import receive_upload

_FORMATS = ("json", "verbose_json", "text", "srt", "vtt")
_LONGEST_SEGMENT_SECONDS = 30
_Timed = tuple[float, float, Word]


@dataclass(frozen=True)
class Options:
    """Other fields, such as `model`, `prompt` and `temperature`, are accepted and ignored."""

    format: str
    granularities: frozenset[str]
    language: str
    stream: bool

    @classmethod
    def of(cls, form: FormData) -> "Options":
        format = str(form.get("response_format") or "json")
        if format not in _FORMATS:
            raise Refusal(400, f"response_format must be one of {', '.join(_FORMATS)}")
        asked = form.getlist("timestamp_granularities[]") + form.getlist("timestamp_granularities")
        granularities = frozenset(map(str, asked or ["segment"]))
        if not granularities <= {"word", "segment"}:
            raise Refusal(400, "timestamp_granularities may hold only word and segment")
        language = str(form.get("language") or "unknown")
        return cls(format, granularities, language, str(form.get("stream")).lower() == "true")


async def models(request: Request) -> Response:
    """The list of the one model, or that model under any name, as `transcriptions` takes any."""
    service: Service = request.app.state.service
    service.access.check_key(request)
    name = request.path_params.get("name")
    model = {
        "id": name or service.model_name,
        "object": "model",
        "created": int(service.started),
        "owned_by": "asr",
    }
    return JSONResponse(model if name else {"object": "list", "data": [model]})


async def transcriptions(request: Request) -> Response:
    async with receive_upload(request) as upload:
        options = Options.of(upload.form)
        return _response(await upload.transcribe(), options)


def _response(transcript: Transcript, options: Options) -> Response:
    text = transcript.text
    if options.stream:
        events = [
            {"type": "transcript.text.delta", "delta": text},
            {"type": "transcript.text.done", "text": text},
        ]
        lines = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return Response(lines, media_type="text/event-stream")
    if options.format == "json":
        return JSONResponse({"text": text})
    if options.format == "verbose_json":
        return JSONResponse(_verbose(transcript, options))
    if options.format == "text":
        return PlainTextResponse(text + "\n")
    return PlainTextResponse(render(options.format, "upload", transcript))


def _verbose(transcript: Transcript, options: Options) -> dict[str, Any]:
    record: dict[str, Any] = {
        "task": "transcribe",
        "language": options.language,
        "duration": round(transcript.duration, 3),
        "text": transcript.text,
    }
    timed = list(times_of(transcript.words))
    if "word" in options.granularities:
        record["words"] = [
            {"word": word.text, **_times(start, end), "probability": round(word.confidence or 0, 4)}
            for start, end, word in timed
        ]
    if "segment" in options.granularities:
        record["segments"] = [_segment(*pair) for pair in enumerate(_phrases(timed))]
    return record


def _phrases(timed: list[_Timed]) -> list[list[_Timed]]:
    phrases = [timed[:1]] if timed else []
    for (_, last_end, _), (start, end, word) in pairwise(timed):
        if start - last_end >= PAUSE_SECONDS or end - phrases[-1][0][0] > _LONGEST_SEGMENT_SECONDS:
            phrases.append([])
        phrases[-1].append((start, end, word))
    return phrases


def _segment(number: int, timed: list[_Timed]) -> dict[str, Any]:
    """Typed clients need every field, also those that mean something only for Whisper."""
    starts, ends, words = zip(*timed, strict=True)
    text = Transcript(words, 0).text
    log_confidence = sum(math.log(max(word.confidence or 0, 1e-4)) for word in words) / len(words)
    return {
        "id": number,
        "seek": 0,
        **_times(starts[0], ends[-1]),
        "text": text,
        "tokens": [],
        "temperature": 0.0,
        "avg_logprob": round(log_confidence, 4),
        "compression_ratio": round(len(text.encode()) / len(zlib.compress(text.encode())), 4),
        "no_speech_prob": 0.0,
    }


def _times(start: float, end: float) -> dict[str, float]:
    return {"start": round(start, 3), "end": round(end, 3)}
