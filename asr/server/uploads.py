"""`POST /v1/audio/transcriptions`: takes a file within the limits, and decodes it."""

import asyncio
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import BinaryIO

import numpy as np
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message

from asr.audio.opening import open_recording
from asr.audio.recording import Recording
from asr.audio.samples import stream_audio
from asr.console import log
from asr.decoding.transcription import Source, transcribe_all
from asr.errors import AsrError
from asr.output.transcript import Transcript
from asr.server.openai_format import Options, error_response, transcript_response
from asr.server.service import Limits, Refusal, Service

_FORM_BYTES = 1 << 16  # allowed for the other fields and the boundaries
_SLOWEST_BYTES_PER_SECOND = 4000
_DISCARD_SECONDS = 2


async def transcriptions(request: Request) -> Response:
    service: Service = request.app.state.service
    body = _Body(request, service.limits)
    try:
        service.check_key(request)
        body.check_size(int(request.headers.get("content-length", 0)))
        with service.files.take(), tempfile.TemporaryDirectory(prefix="asr-") as folder:
            path = Path(folder, "upload")  # nothing of the client's file name reaches the reader
            options = await _save(Request(request.scope, body.receive), path)
            return transcript_response(await _transcribe(service, request, path), options)
    except Refusal as refusal:
        await body.discard()
        return error_response(refusal.status, str(refusal))
    except ClientDisconnect:
        return Response(status_code=400)  # which nobody reads
    except (OSError, MemoryError) as error:
        log.error("a file could not be transcribed: %r", error)
        return error_response(503, "the server is out of disk space or memory; try later")


class _Body:
    """Reads a request's body, and refuses one that is too large or too slow."""

    def __init__(self, request: Request, limits: Limits) -> None:
        self._request, self._limits = request, limits
        self._size, self._start, self._ended = 0, monotonic(), False

    def check_size(self, size: int) -> None:
        if size > self._limits.upload_mb * 2**20 + _FORM_BYTES:
            raise Refusal(
                413,
                f"the file is over the limit of {self._limits.upload_mb:g} MB; compress it",
            )

    async def receive(self) -> Message:
        credit = self._size / _SLOWEST_BYTES_PER_SECOND - (monotonic() - self._start)
        try:
            async with asyncio.timeout(self._limits.idle_seconds + min(0, credit)):
                message = await self._request.receive()
        except TimeoutError:
            raise Refusal(408, "the upload stalled; send it again") from None
        self._ended = not message.get("more_body", False)
        self._size += len(message.get("body", b""))
        self.check_size(self._size)
        return message

    async def discard(self) -> None:
        """Many clients read no answer until they have sent everything."""
        if self._ended or (not self._size and "expect" in self._request.headers):
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(_DISCARD_SECONDS):
                while (await self._request.receive()).get("more_body"):
                    pass


async def _save(request: Request, path: Path) -> Options:
    try:
        async with request.form(max_files=1, max_fields=100, max_part_size=_FORM_BYTES) as form:
            options, file = Options.of(form), form.get("file")
            if not isinstance(file, UploadFile):
                raise Refusal(400, "no audio; send it as the `file` of a multipart form")
            await run_in_threadpool(_copy, file.file, path)
            return options
    except (HTTPException, ValueError, LookupError) as error:
        reason = error.detail if isinstance(error, HTTPException) else error
        raise Refusal(400, f"the multipart form cannot be read ({reason})") from None


def _copy(source: BinaryIO, path: Path) -> None:
    with path.open("wb") as target:
        shutil.copyfileobj(source, target)


async def _transcribe(service: Service, request: Request, path: Path) -> Transcript:
    recording, decoder, gone = Recording(str(path)), next(service.decoders), threading.Event()

    def check_length(seconds: float) -> None:
        if seconds > 60 * service.limits.minutes:
            limit = f"{service.limits.minutes:g} minutes"
            raise Refusal(413, f"the audio is longer than the limit of {limit}; split it")

    def samples() -> Iterator[np.ndarray]:
        count = 0
        for block in stream_audio(recording, service.sample_rate):
            if gone.is_set():
                raise ClientDisconnect
            count += len(block)
            check_length(count / service.sample_rate)  # its header may have understated it
            yield block

    def decode() -> Transcript:
        ((_, result),) = transcribe_all([decoder], [Source("an upload", None, samples())])
        if isinstance(result, AsrError):
            raise result
        return result

    try:
        check_length(await run_in_threadpool(_seconds, recording, 60 * service.limits.minutes))
        job = service.files.threads.submit(decode)
        done, hang_up = asyncio.wrap_future(job), asyncio.ensure_future(_hang_up(request))
        either: list[asyncio.Future] = [done, hang_up]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        hang_up.cancel()
        gone.set()
        if job.cancel():  # it was still in the queue
            raise ClientDisconnect
        return await done
    except AsrError as error:
        raise Refusal(400, str(error).replace(str(path), "the file")) from None


def _seconds(recording: Recording, limit: float) -> float:
    """By the header. Audio that states no length is read, but no further than just past `limit`."""
    total = 0.0
    with open_recording(recording) as parts:
        for reader in parts:
            if reader.seconds is None:
                reader.advance_to(round((limit - total + 1) * reader.sample_rate))
            total += reader.seconds or reader.position / reader.sample_rate
            if total > limit:
                break
    return total


async def _hang_up(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
