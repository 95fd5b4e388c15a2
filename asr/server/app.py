"""The routes, and the server's start and stop."""

import asyncio
import ipaddress
import signal
import socket
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Mount, Route, WebSocketRoute
from starlette.staticfiles import StaticFiles
from threadpoolctl import threadpool_limits

from asr.console import log
from asr.decoding.decoder import Decoder
from asr.errors import AsrError
from asr.live.stream import Stream
from asr.server.openai_format import error_response
from asr.server.service import Limits, Service
from asr.server.uploads import transcriptions
from asr.server.vosk import MAX_MESSAGE_BYTES, recognize

STREAM_GRACE_SECONDS = 5
_STATIC = Path(__file__).with_name("static")
_POLICY = "default-src 'self'; media-src blob:; img-src data:; frame-ancestors 'none'"


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except (OSError, OverflowError, TypeError) as error:
        raise AsrError(
            f"cannot listen on {host}, port {port} ({error}); choose another --host or --port"
        ) from None


def serve(
    listener: socket.socket, decoders: Sequence[Decoder], limits: Limits, key: str | None
) -> None:
    """Until SIGTERM or SIGINT, and then until the requests in hand are answered."""
    service, (host, port) = Service(decoders, limits, key), listener.getsockname()[:2]
    if key is None and not ipaddress.ip_address(host).is_loopback:
        log.warning("anyone who can reach this machine can use the server; set ASR_KEY to limit it")
    config = uvicorn.Config(
        _application(service),
        lifespan="off",
        log_level="warning",
        access_log=False,  # an address may hold the key
        ws_max_size=MAX_MESSAGE_BYTES,
        ws_per_message_deflate=False,
        ws_ping_timeout=None,  # the answer to a ping waits behind any audio that was sent ahead
    )
    server = _Server(config, service)
    with threadpool_limits(1, user_api="blas"):
        _warm_up(decoders[0], service.sample_rate)
        for number in (signal.SIGTERM, signal.SIGINT):  # uvicorn raises them again when it is done
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        log.info("listening on http://%s:%d", f"[{host}]" if ":" in host else host, port)
        server.run([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service) -> None:
        super().__init__(config)
        self._service = service

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """uvicorn waits for HTTP requests, but would drop the streams and their last words."""
        log.info("stopping once the requests in hand are answered")
        for server in self.servers:
            server.close()
        asyncio.get_running_loop().call_later(
            STREAM_GRACE_SECONDS, setattr, self._service, "ending_streams", True
        )
        while self._service.streams.taken and not self.force_exit:
            await asyncio.sleep(0.1)
        await super().shutdown(sockets)


def _application(service: Service) -> Starlette:
    routes = [
        WebSocketRoute("/{path:path}", recognize),  # Vosk's server ignores the path
        Route("/", _page),
        Route("/health", _health),
        Route("/v1/audio/transcriptions", transcriptions, methods=["POST"]),
        Mount("/static", StaticFiles(directory=_STATIC)),
    ]
    application = Starlette(routes=routes, exception_handlers={HTTPException: _no_route})
    application.state.service = service
    return application


async def _page(request: Request) -> Response:
    return FileResponse(_STATIC / "index.html", headers={"Content-Security-Policy": _POLICY})


async def _health(request: Request) -> Response:
    service: Service = request.app.state.service
    load = {"files": service.files.taken, "streams": service.streams.taken}
    limits = asdict(service.limits)
    return JSONResponse({"status": "ok", **load, "limits": limits, "key": service.needs_key})


async def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    advice = "send audio to POST /v1/audio/transcriptions"
    return error_response(error.status_code, f"{error.detail}; {advice}")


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
