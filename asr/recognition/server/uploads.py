"""An uploaded file: taken within the limits, decoded, and never given a name on disk."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from time import monotonic
from typing import TypeVar

import msgspec
import numpy as np
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Message

from asr.base.console import log
from asr.base.errors import AsrError
from asr.corpus.audio.opening import open_recording
from asr.corpus.audio.recording import Recording
from asr.corpus.audio.samples import stream_audio
from asr.output.transcript import Transcript
from asr.recognition.decoding.sources import Source
from asr.recognition.decoding.transcription import transcribe
from asr.recognition.server.service import Refusal, Service

_FORM_BYTES = 1 << 16  # allowed for the other fields and the boundaries
_SLOWEST_BYTES_PER_SECOND = 4000
_DISCARD_SECONDS = 2

Query = TypeVar("Query")


@asynccontextmanager
async def _within_limits(request: Request) -> AsyncIterator[Request]:
    """Check the key, and yield a request that refuses a body which is too large or too slow."""
    service: Service = request.app.state.service
    limits, start, received, has_ended = service.limits, monotonic(), 0, False

    def check_size(size: int) -> None:
        if size > limits.upload_mb * 2**20 + _FORM_BYTES:
            limit = f"{limits.upload_mb:g} MB"
            raise Refusal(413, f"the file is over the limit of {limit}; compress it")

    async def receive() -> Message:
        nonlocal received, has_ended
        credit = received / _SLOWEST_BYTES_PER_SECOND - (monotonic() - start)
        try:
            async with asyncio.timeout(limits.stall_seconds + min(0, credit)):
                message = await request.receive()
        except TimeoutError:
            raise Refusal(408, "the upload stalled; send it again") from None
        has_ended = not message.get("more_body", False)
        received += len(message.get("body", b""))
        check_size(received)
        return message

    try:
        service.access.check_key(request)
        check_size(int(request.headers.get("content-length", 0)))
        yield Request(request.scope, receive)
    except Refusal:
        # Read the rest and drop it: many clients read no answer until they have sent it all.
        if not has_ended and (received or "expect" not in request.headers):
            with suppress(TimeoutError):
                async with asyncio.timeout(_DISCARD_SECONDS):
                    while (await request.receive()).get("more_body"):
                        pass
        raise


@asynccontextmanager
async def receive_upload(request: Request) -> AsyncIterator["Upload"]:
    """Hold a slot and the request's file. Every fault, in the block too, becomes a `Refusal`."""
    service: Service = request.app.state.service
    try:
        async with _within_limits(request) as limited, AsyncExitStack() as stack:
            stack.enter_context(service.files.take())
            form = await _read_form(limited)
            stack.push_async_callback(form.close)
            hang_up = asyncio.ensure_future(_hang_up(request))
            stack.callback(hang_up.cancel)
            yield Upload(service, form, hang_up)
    except ClientDisconnect:
        raise Refusal(400, "the client hung up") from None
    except (OSError, MemoryError) as error:
        log.error("a file could not be transcribed: %r", error)
        raise Refusal(503, "the server is out of disk space or memory; try later") from None


def page_route(path: str, answer: Callable[[Query], object], kind: type[Query]) -> Route:
    """Make a route that takes JSON of type `kind`, under the key and the limits of an upload.

    `answer` runs in a thread, and returns a `Response` or a value to send as JSON.
    """

    async def endpoint(request: Request) -> Response:
        try:
            async with _within_limits(request) as limited:
                query = msgspec.json.decode(await limited.body(), type=kind)
        except (ValueError, RecursionError, ClientDisconnect) as error:
            message = f"not a request of this release's page ({error}); reload it"
            raise Refusal(400, message) from None
        try:
            result = await run_in_threadpool(answer, query)
        except (AsrError, OSError) as error:
            raise Refusal(400, f"{error}.") from None
        if isinstance(result, Response):
            return result
        return Response(msgspec.json.encode(result), media_type="application/json")

    return Route(path, endpoint, methods=["POST"])


class Upload:
    """A form's `file`, kept as an unlinked temporary file and read through its descriptor.

    So the system frees it however the server ends, and nothing of the client's file name reaches
    the audio libraries.
    """

    def __init__(self, service: Service, form: FormData, hang_up: asyncio.Future[None]) -> None:
        file = form.get("file")
        if not isinstance(file, UploadFile):
            raise Refusal(400, "no audio; send it as the `file` of a multipart form")
        self.form, self.name = form, file.filename or ""
        self.progress: float | None = None  # the share that is decoded; None while in the queue
        self._service, self._file, self._hang_up = service, file.file, hang_up
        self._recording = Recording(f"/dev/fd/{self._file.fileno()}")
        self._seconds = 0.0  # as its header says
        self._abandoned, self._truncated = threading.Event(), threading.Event()
        hang_up.add_done_callback(lambda _: self._abandoned.set())

    def samples(self) -> Iterator[np.ndarray]:
        """Yield the audio in blocks at the model's rate. Raise if the client has left."""
        count, rate = 0, self._service.sample_rate
        self._file.seek(0)  # outside Linux, opening /dev/fd/N shares the descriptor's position
        for block in stream_audio(self._recording, rate, on_truncated=self._truncated.set):
            if self._abandoned.is_set():
                raise ClientDisconnect
            count += len(block)
            self._check_length(count / rate)  # its header may have understated it
            yield block
            self.progress = min(1.0, count / max(1, self._seconds * rate))

    async def transcribe(self) -> Transcript:
        try:
            self._file.seek(0)  # which also writes out what is buffered
            limit = 60 * self._service.limits.minutes
            self._seconds = await run_in_threadpool(_length, self._recording, limit)
            self._check_length(self._seconds)
            job = self._service.files.threads.submit(self._decode)
            done = asyncio.wrap_future(job)
            either: list[asyncio.Future] = [done, self._hang_up]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if job.cancel():  # it was still in the queue
                raise ClientDisconnect
            return await done
        except AsrError as error:
            raise Refusal(400, str(error).replace(self._recording.source, "the file")) from None

    def _decode(self) -> Transcript:
        self.progress = 0.0
        decoder, source = next(self._service.in_turn), Source("an upload", None, self.samples())
        result = transcribe([decoder], source, diarize=self._service.diarizes)
        return replace(result, truncated=self._truncated.is_set())

    def _check_length(self, seconds: float) -> None:
        if seconds > 60 * self._service.limits.minutes:
            limit = f"{self._service.limits.minutes:g} minutes"
            raise Refusal(413, f"the audio is longer than the limit of {limit}; split it")


async def _read_form(request: Request) -> FormData:
    try:
        return await request.form(max_files=1, max_fields=100, max_part_size=_FORM_BYTES)
    except (HTTPException, ValueError, LookupError) as error:
        reason = error.detail if isinstance(error, HTTPException) else error
        raise Refusal(400, f"the multipart form cannot be read ({reason})") from None


def _length(recording: Recording, limit: float) -> float:
    """Read the length from the header, or else from the audio, up to just past `limit`."""
    with open_recording(recording) as reader:
        if reader.seconds is None:
            reader.advance_to(round((limit + 1) * reader.sample_rate))
        return reader.seconds or reader.position / reader.sample_rate


async def _hang_up(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
