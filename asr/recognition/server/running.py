"""The server's connections and routes, and its start and stop."""

import asyncio
import signal
import socket
from dataclasses import asdict
from pathlib import Path

import numpy as np
import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose
from threadpoolctl import threadpool_limits
from uvicorn.protocols.http.h11_impl import H11Protocol

from asr.base.allocator import keep_freed_memory
from asr.base.console import log
from asr.recognition.decoding.decoder import Decoder
from asr.recognition.live import Stream
from asr.recognition.server.openai_api import models, transcriptions
from asr.recognition.server.page import Corrected, PageTranscription, corrected_file
from asr.recognition.server.service import Refusal, Service
from asr.recognition.server.uploads import page_route
from asr.recognition.server.vosk import MAX_MESSAGE_BYTES, recognize

STREAM_GRACE_SECONDS = 5
_STATIC = Path(__file__).with_name("static")
_POLICY = "default-src 'self'; media-src blob:; img-src data:; frame-ancestors 'none'"

TRANSCRIBING_ROUTES: list[BaseRoute] = [
    WebSocketRoute("/{path:path}", recognize),  # Vosk's server ignores the path
    Route("/v1/models", models),
    Route("/v1/models/{name:path}", models),
    Route("/v1/audio/transcriptions", transcriptions, methods=["POST"]),
    Route("/page/transcription", PageTranscription, methods=["POST"]),
    page_route("/page/file", corrected_file, Corrected),
]


def serve(listener: socket.socket, service: Service, page: str, routes: list[BaseRoute]) -> None:
    """Serve until SIGTERM or SIGINT, and then until the requests in hand are answered."""
    host, port = listener.getsockname()[:2]
    config = uvicorn.Config(
        _application(service, page, routes),
        http=_with_header_timeout(service.limits.stall_seconds),
        lifespan="off",
        log_level="warning",
        access_log=False,  # an address may hold the key
        # Both commands use one port, and an upgrade must not leave half of the old page cached.
        headers=[("Cache-Control", "no-cache")],
        ws_max_size=MAX_MESSAGE_BYTES,
        ws_per_message_deflate=False,
        ws_ping_interval=None,  # Asterisk reads nothing between prompts, and then expects only text
    )
    server = _Server(config, service)
    keep_freed_memory(128 << 10, 128 << 10)  # or each thread keeps as much as it ever needed
    with threadpool_limits(1, user_api="blas"):
        _warm_up(next(service.in_turn), service.sample_rate)
        for number in (signal.SIGTERM, signal.SIGINT):  # uvicorn raises them again when it is done
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        log.info("listening on http://%s:%d", f"[{host}]" if ":" in host else host, port)
        server.run([listener])


def _with_header_timeout(seconds: float) -> type[H11Protocol]:
    """Make an HTTP protocol that closes connections whose headers take longer than `seconds`.

    uvicorn's own timer starts only after a first answer, and any byte stops it.
    """

    class Protocol(H11Protocol):
        _header_timer: asyncio.TimerHandle

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._header_timer = self.loop.call_later(seconds, self._close_if_waiting)

        def on_response_complete(self) -> None:
            self._header_timer.cancel()
            self._header_timer = self.loop.call_later(seconds, self._close_if_waiting)
            super().on_response_complete()

        def connection_lost(self, exc: Exception | None) -> None:
            self._header_timer.cancel()
            super().connection_lost(exc)

        def _close_if_waiting(self) -> None:
            is_http = self in self.connections  # a WebSocket has passed to another protocol
            if is_http and (self.cycle is None or self.cycle.response_complete):
                self.transport.close()

    return Protocol


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service) -> None:
        super().__init__(config)
        self._service = service

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Let the streams end first. uvicorn waits only for HTTP, and would drop their words."""
        log.info("stopping once the requests in hand are answered")
        for server in self.servers:
            server.close()
        asyncio.get_running_loop().call_later(
            STREAM_GRACE_SECONDS, setattr, self._service, "ending_streams", True
        )
        while self._service.streams.taken and not self.force_exit:
            await asyncio.sleep(0.1)
        await super().shutdown(sockets)


def _warm_up(decoder: Decoder, rate: int) -> None:
    """Decode a warble, so that the first client does not wait for the kernels to be compiled."""
    seconds = np.arange(2 * rate) / rate
    stream = Stream(decoder, rate, None, 0)
    stream.accept(0.3 * np.sin(2 * np.pi * 1500 * seconds + 300 * np.sin(25 * seconds)))
    stream.finish()
    if decoder.model.front_end.adapts:
        decoder.estimate_transform([])
    if decoder.model.neural_lm is not None:
        decoder.model.neural_lm.load()


def _application(service: Service, page: str, routes: list[BaseRoute]) -> ASGIApp:
    """Put the routes behind the check on who is asking."""

    async def home(request: Request) -> Response:
        return FileResponse(_STATIC / page, headers={"Content-Security-Policy": _POLICY})

    routed = Starlette(exception_handlers={HTTPException: _refused, Refusal: _refused})
    routed.routes.extend([Route("/", home), *routes, Route("/health", _health)])
    routed.mount("/static", StaticFiles(directory=_STATIC))
    routed.state.service = service
    with_cors = CORSMiddleware(
        routed,
        allow_origins=service.access.origins,
        allow_methods=["GET", "POST"],
        allow_headers=["*"],
        expose_headers=["Retry-After", "X-Audio-Truncated"],
    )

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        answer: ASGIApp = with_cors
        try:
            service.access.check_site(headers.get("origin"), headers.get("host"))
        except Refusal as refusal:
            log.warning("%s", refusal)  # the browser shows that page nothing of the answer
            answer = refusal.response() if scope["type"] == "http" else WebSocketClose()
        await answer(scope, receive, send)

    return guarded


async def _health(request: Request) -> Response:
    service: Service = request.app.state.service
    load = {"files": service.files.taken, "streams": service.streams.taken}
    limits, needs_key = asdict(service.limits), service.access.key is not None
    return JSONResponse({"status": "ok", **load, "limits": limits, "key": needs_key})


async def _refused(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):  # there is no such route
        advice = "send audio to POST /v1/audio/transcriptions"
        error = Refusal(error.status_code, f"{error.detail}; {advice}")
    assert isinstance(error, Refusal)
    return error.response()
