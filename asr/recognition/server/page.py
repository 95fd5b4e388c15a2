"""The routes of the page of `asr serve`, and the files that a page's sentences are saved as.

`POST /page/transcription` sends a file's progress, then its transcript, then its audio.
The answer is lines of JSON: `{"progress": share or null}` any number of times, and then either a
refusal's `{"status", "message"}` or `{"document", "rate"}`. After a document, the rest of the
answer is the audio as mono 16-bit samples at `rate`. The page plays those and not its own file,
since browsers cannot play every format, and seek only roughly in some, such as MP3.
"""

import asyncio
import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from starlette.concurrency import iterate_in_threadpool, run_in_threadpool
from starlette.endpoints import HTTPEndpoint
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response

from asr.corpus.paths import is_audio
from asr.output.formats import RENDERERS, elan_draft, render
from asr.output.timeline import Segment, Timeline
from asr.output.transcript import Transcript, Word
from asr.recognition.server.editing import OpenDraft, Sentence
from asr.recognition.server.service import Refusal, Service
from asr.recognition.server.uploads import Upload, receive_upload

_PROGRESS_SECONDS = 0.5
_PIECE_BYTES = 1 << 16  # small enough for a slow connection to take within the stall time
# The last keeps nginx from holding the progress back.
_HEADERS = [(b"content-type", b"application/octet-stream"), (b"x-accel-buffering", b"no")]

_FORMATS = {"txt": "paragraphs", "srt": "srt", "vtt": "vtt"}  # by the file's extension
_LONGEST_NAME = 255


class Corrected(msgspec.Struct):
    extension: Literal["txt", "srt", "vtt", "eaf"]
    sentences: list[Sentence]
    draft: str  # for an ELAN file, the one that the model wrote


def corrected_file(asked: Corrected) -> Response:
    """Write the page's corrected sentences as a file. The server keeps nothing of them."""
    if asked.extension != "eaf":
        return PlainTextResponse(render_sentences(asked.sentences, asked.extension))
    draft = OpenDraft(Path("/the draft"), content=asked.draft.encode())
    draft.edit(draft.sentences, asked.sentences)
    return PlainTextResponse(draft.file.to_bytes())


class PageTranscription(HTTPEndpoint):
    """A route that sends its own answer, so that it can hold the upload and its slot meanwhile."""

    _has_begun = _has_document = False

    async def dispatch(self) -> None:
        self._service: Service = self.scope["app"].state.service
        with suppress(ClientDisconnect):
            try:
                async with receive_upload(Request(self.scope, self.receive)) as upload:
                    await self._answer(upload)
            except Refusal as refusal:
                if not self._has_begun:
                    raise
                if self._has_document:  # breaking off tells the page that audio is missing
                    return
                await self._send_line({"status": refusal.status, "message": str(refusal)})
            await self._send_body(b"", more=False)

    async def _answer(self, upload: Upload) -> None:
        await self.send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
        self._has_begun = True
        reporting = asyncio.ensure_future(self._report_progress(upload))
        try:
            transcript = await upload.transcribe()
        finally:
            reporting.cancel()
        shown = await run_in_threadpool(document, transcript, upload.name)
        await self._send_line({"document": shown, "rate": self._service.sample_rate})
        self._has_document = True
        async for block in iterate_in_threadpool(upload.samples()):
            pcm = np.clip(np.rint(32768 * block), -32768, 32767).astype("<i2").tobytes()
            for start in range(0, len(pcm), _PIECE_BYTES):
                await self._send_body(pcm[start : start + _PIECE_BYTES])

    async def _send_line(self, record: dict[str, Any]) -> None:
        await self._send_body(json.dumps(record).encode() + b"\n")

    async def _send_body(self, body: bytes, more: bool = True) -> None:
        try:
            async with asyncio.timeout(self._service.limits.stall_seconds):
                await self.send({"type": "http.response.body", "body": body, "more_body": more})
        except TimeoutError:
            raise ClientDisconnect from None

    async def _report_progress(self, upload: Upload) -> None:
        with suppress(ClientDisconnect):
            while True:
                await self._send_line({"progress": upload.progress})
                await asyncio.sleep(_PROGRESS_SECONDS)


def document(transcript: Transcript, audio_name: str) -> dict[str, Any]:
    """Give the sentences, and the text and the name of each file that can be saved.

    A browser tells no folder, so the ELAN file links to `audio_name` beside itself.
    """
    name = Path("".join(filter(str.isprintable, audio_name))).name[:_LONGEST_NAME] or "audio"
    draft = elan_draft(audio := Path("/", name), transcript)
    files = {ending: render(form, name, transcript) for ending, form in _FORMATS.items()}
    return {
        "sentences": msgspec.to_builtins(OpenDraft(audio, content=draft).sentences),
        "files": files | {"eaf": draft.decode()},
        "stem": audio.stem if is_audio(audio) else name,
        "truncated": transcript.truncated,
    }


def render_sentences(sentences: list[Sentence], extension: str) -> str:
    """Write text or subtitles. A sentence's `words` give its times, if they spell its text."""
    segments = [
        Segment(str(number), each.speaker, each.start, each.end, _words(each), (), True)
        for number, each in enumerate(sentences)
        if each.is_speech
    ]
    if not segments:
        return ""
    timeline = Timeline("", max(segment.end for segment in segments), segments)
    return RENDERERS[_FORMATS[extension]](timeline)


def _words(sentence: Sentence) -> list[Word]:
    """Cut the text into its timed words, or else at its spaces into words of equal length."""
    timed = [(word.text, word.start, word.end) for word in sentence.words]
    if "".join("".join(text for text, *_ in timed).split()) != "".join(sentence.text.split()):
        tokens = sentence.text.split()
        edges = np.linspace(sentence.start, sentence.end, len(tokens) + 1).tolist()
        timed = list(zip(tokens, edges, edges[1:], strict=False))
    words, rest, speaker = list[Word](), sentence.text, sentence.speaker or None
    for text, start, end in timed:
        attached, rest = bool(words) and rest == rest.lstrip(), rest.lstrip()[len(text) :]
        words.append(Word(text, start, end, written=text, attached=attached, speaker=speaker))
    return words
