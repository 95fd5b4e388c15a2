"""OpenAI's routes, with their fields and answers as its Python package types them."""

import json
import math
import zlib
from typing import Any

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from asr.output.formats import render, time_fields
from asr.output.timeline import Segment
from asr.output.transcript import Transcript, times_of
from asr.recognition.server.service import Refusal, Service
from asr.recognition.server.uploads import receive_upload

_FORMATS = ("json", "verbose_json", "text", "srt", "vtt")


class _Options:
    """A request's fields. Others, such as `model`, `prompt` and `temperature`, are ignored."""

    def __init__(self, form: FormData) -> None:
        self.format = str(form.get("response_format") or "json")
        if self.format not in _FORMATS:
            raise Refusal(400, f"response_format must be one of {', '.join(_FORMATS)}")
        asked = form.getlist("timestamp_granularities[]") + form.getlist("timestamp_granularities")
        self.granularities = set(map(str, asked or ["segment"]))
        if not self.granularities <= {"word", "segment"}:
            raise Refusal(400, "timestamp_granularities may hold only word and segment")
        self.language = str(form.get("language") or "unknown")
        self.stream = str(form.get("stream")).lower() == "true"
        self.written = str(form.get("original_spelling")).lower() != "false"  # else as scored


async def models(request: Request) -> Response:
    """List the one model, or describe it under any name, since `transcriptions` takes any."""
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
        options = _Options(upload.form)
        transcript = await upload.transcribe()
    response = _response(transcript, options)
    if transcript.truncated:
        response.headers["X-Audio-Truncated"] = "true"
    return response


def _response(transcript: Transcript, options: _Options) -> Response:
    whole = Segment.of("", transcript, options.written)
    mark = {"truncated": True} if transcript.truncated else {}
    if options.stream:
        events = [
            {"type": "transcript.text.delta", "delta": whole.text},
            {"type": "transcript.text.done", "text": whole.text, **mark},
        ]
        lines = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return Response(lines, media_type="text/event-stream")
    if options.format == "json":
        return JSONResponse({"text": whole.text, **mark})
    if options.format == "verbose_json":
        return JSONResponse(_verbose(whole, options) | mark)
    if options.format == "text":
        return PlainTextResponse(whole.text + "\n")
    subtitles = render(options.format, "upload", transcript, original_spelling=options.written)
    return PlainTextResponse(subtitles)


def _verbose(whole: Segment, options: _Options) -> dict[str, Any]:
    record: dict[str, Any] = {
        "task": "transcribe",
        "language": options.language,
        "duration": round(whole.end, 3),
        "text": whole.text,
    }
    if "word" in options.granularities:
        record["words"] = [
            {
                "word": whole.label(word),
                **time_fields(start, end),
                "probability": round(word.confidence or 0, 4),
            }
            for start, end, word in times_of(whole.words)
        ]
    if "segment" in options.granularities:
        record["segments"] = [_segment(n, sentence) for n, sentence in enumerate(whole.sentences())]
    return record


def _segment(number: int, sentence: Segment) -> dict[str, Any]:
    """Describe a sentence. Typed clients need every field, also those only Whisper can fill."""
    words, text = sentence.words, sentence.text
    log_confidence = sum(math.log(max(word.confidence or 0, 1e-4)) for word in words) / len(words)
    return {
        "id": number,
        "seek": 0,
        **time_fields(sentence.start, sentence.end),
        "text": text,
        "tokens": [],
        "temperature": 0.0,
        "avg_logprob": round(log_confidence, 4),
        "compression_ratio": round(len(text.encode()) / len(zlib.compress(text.encode())), 4),
        "no_speech_prob": 0.0,
    }
