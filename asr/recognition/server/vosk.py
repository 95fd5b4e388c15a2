"""Live recognition over a WebSocket, as vosk-server's `websocket/asr_server.py` speaks it.

The client may send `{"config": {…}}`, which gets no answer. Then each message of audio gets exactly
one answer, partial or final, and so do `{"reset": 1}` and the closing `{"eof": 1}`.

The server's own page adds `page_recording`, a name, to its config. Its final answers then also hold
`sentences`, and the last one the `document` of the whole recording.
"""

import asyncio
import io
import wave
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from starlette.websockets import WebSocket, WebSocketDisconnect

from asr.base.console import log
from asr.base.errors import AsrError
from asr.corpus.text.normalize import join_words
from asr.output.formats import time_fields
from asr.output.transcript import Transcript, Word, times_of
from asr.recognition.live import Stream
from asr.recognition.server.page import document
from asr.recognition.server.service import Refusal, Service

MAX_MESSAGE_BYTES = 1 << 22
_MAX_BRACKETS = 100  # in a text message, which bounds how deeply its JSON is nested
_POLL_SECONDS = 0.5
_NORMAL, _GOING_AWAY = 1000, 1001
_CLOSE_CODES = {400: 1003, 401: 1008, 408: 1008, 503: 1013}  # by HTTP status


class _Config(msgspec.Struct):
    sample_rate: Annotated[float, msgspec.Meta(ge=4000, le=192_000)] | None = None
    words: bool | None = None
    max_alternatives: Annotated[int, msgspec.Meta(ge=0, le=100)] | None = None
    phrase_list: list[str] | None = None
    page_recording: str | None = None


class _Command(msgspec.Struct):
    config: _Config | None = None
    eof: bool = False
    reset: bool = False


async def recognize(socket: WebSocket) -> None:
    service: Service = socket.app.state.service
    with suppress(WebSocketDisconnect):
        await socket.accept()  # even to refuse: a browser cannot read why a handshake failed
        try:
            service.access.check_key(socket)
            with service.streams.take():
                code, reason = await _converse(socket, service), ""
        except Refusal as refusal:
            code, reason = _CLOSE_CODES[refusal.status], str(refusal)
            await _send(socket, {"error": reason})
        with suppress(RuntimeError):  # the connection has closed
            await socket.close(code, reason.encode()[:120].decode(errors="ignore"))


async def _converse(socket: WebSocket, service: Service) -> int:
    """Answer messages until the stream ends, and return the code to close with."""
    session, loop = _Session(service), asyncio.get_running_loop()
    while True:
        message = await _next_message(socket, service)
        command = _parse(message) if isinstance(message, str) else _Command(eof=message is None)
        if command.config is not None:
            session.configure(command.config)
            continue
        audio = message if isinstance(message, bytes) else None
        threads = service.streams.threads
        await _send(socket, await loop.run_in_executor(threads, session.hear, audio, command.eof))
        if command.eof:
            return _GOING_AWAY if message is None else _NORMAL


async def _next_message(socket: WebSocket, service: Service) -> str | bytes | None:
    """Wait for the client's next message. Return None if the server is stopping."""
    receiving, waited = asyncio.ensure_future(socket.receive()), 0.0
    try:
        while not service.ending_streams:
            if (await asyncio.wait([receiving], timeout=_POLL_SECONDS))[0]:
                message = receiving.result()
                if message["type"] == "websocket.disconnect":
                    raise WebSocketDisconnect
                return message["text"] if message.get("bytes") is None else message["bytes"]
            if (waited := waited + _POLL_SECONDS) >= service.limits.idle_seconds:
                raise Refusal(408, f"nothing came for {waited:g} s; connect again")
        return None
    finally:
        receiving.cancel()


def _parse(text: str) -> _Command:
    if text.count("[") + text.count("{") > _MAX_BRACKETS:
        raise Refusal(
            400, f"the JSON is nested too deeply: the limit is {_MAX_BRACKETS} opening brackets"
        )
    try:
        command = msgspec.json.decode(text, type=_Command, strict=False)
    except msgspec.DecodeError as error:
        raise Refusal(400, f"not a message of Vosk's protocol ({error})") from None
    if command == _Command():
        raise Refusal(400, "send audio as binary messages, and as text only config, reset or eof")
    return command


async def _send(socket: WebSocket, answer: dict[str, Any]) -> None:
    """Send with a timeout, so that a client that reads nothing loses its slot."""
    try:
        async with asyncio.timeout(socket.app.state.service.limits.stall_seconds):
            await socket.send_json(answer)
    except (RuntimeError, TimeoutError):  # the former: the connection has closed
        raise WebSocketDisconnect from None


class _Session:
    def __init__(self, service: Service) -> None:
        self._decoder = next(service.in_turn)
        self._rate, self._words, self._nbest = service.stream_rate, True, 0
        self._warning: dict[str, str] = {}
        self._page_recording: str | None = None
        self._page_words: list[Word] = []
        self._stream: Stream | None = None

    def configure(self, config: _Config) -> None:
        before = self._rate, self._nbest
        self._rate = round(config.sample_rate or self._rate)
        self._words = self._words if config.words is None else config.words
        self._nbest = self._nbest if config.max_alternatives is None else config.max_alternatives
        if self._stream is not None and before != (self._rate, self._nbest):
            raise Refusal(400, "sample_rate and max_alternatives must be set before any audio")
        self._page_recording = config.page_recording or self._page_recording
        if config.phrase_list:
            warning = "phrase_list is ignored; serve a model made by `asr customize --phrases`"
            log.warning("a client's %s", warning)
            self._warning = {"warning": warning}

    def hear(self, audio: bytes | None, is_last: bool) -> dict[str, Any]:
        """Answer a message of audio or, for None, give the final words so far."""
        try:
            if self._stream is None:
                if audio and audio[:4] + audio[8:12] == b"RIFFWAVE":
                    self._rate, audio = _without_header(audio)
                self._stream = Stream(self._decoder, self._rate, None, self._nbest)
            finals = self._stream.finish() if audio is None else self._stream.accept(audio)
        except AsrError as error:
            raise Refusal(400, str(error)) from None
        if audio is not None and not finals:
            return {"partial": self._stream.partial, **self._warning}
        # A long message can end several utterances, and still has one answer.
        whole = Transcript(tuple(word for final in finals for word in final.words), 0)
        return self._final(whole, finals) | self._for_page(whole, is_last) | self._warning

    def _for_page(self, latest: Transcript, is_last: bool) -> dict[str, Any]:
        if self._page_recording is None:
            return {}
        self._page_words += latest.words
        if not is_last:
            return {"sentences": document(_until_last(latest.words), "")["sentences"]}
        whole = self._decoder.model.finish(_until_last(self._page_words))
        return {"document": document(whole, self._page_recording)}

    def _final(self, whole: Transcript, finals: list[Transcript]) -> dict[str, Any]:
        words = [
            {"conf": round(word.confidence or 0, 4), **time_fields(start, end), "word": word.text}
            for start, end, word in times_of(whole.words)
        ]
        result = {"result": words} if self._words and finals else {}
        if not self._nbest:
            return {**result, "text": whole.text}
        earlier = [final.text for final in finals[:-1]]
        others = [
            {"confidence": other.score, "text": join_words([*earlier, other.text]).strip()}
            for other in (finals[-1].alternatives[1:] if finals else ())
        ]
        return {"alternatives": [{"confidence": 0.0, **result, "text": whole.text}, *others]}


def _until_last(words: Sequence[Word]) -> Transcript:
    return Transcript(tuple(words), max((word.end or 0 for word in words), default=0))


def _without_header(audio: bytes) -> tuple[int, bytes]:
    """Split a first message that begins a WAV file into its sample rate and its samples."""
    source = io.BytesIO(audio)
    with suppress(wave.Error, EOFError, RuntimeError), wave.open(source) as header:
        if (header.getnchannels(), header.getsampwidth()) == (1, 2):
            return header.getframerate(), source.read()
    raise Refusal(400, "a WAV file must be mono 16-bit PCM, with its header in the first message")
