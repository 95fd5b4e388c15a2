"""What the routes share: the model, who may use it, the limits and the threads that decode."""

import ipaddress
import secrets
import socket
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, Response

from asr.recognition.decoding.decoder import Decoder

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "2"}}

_STALL_SECONDS = 30


class Refusal(Exception):
    """A request that is turned down, with an HTTP status and a message for the client."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    def response(self) -> Response:
        """Write the refusal as OpenAI's API writes its errors."""
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        error = {"message": str(self), "type": kind, "param": None, "code": None}
        return JSONResponse({"error": error}, self.status, _HEADERS.get(self.status))


@dataclass(frozen=True)
class Access:
    """Who may use the server: holders of the key, and of web pages only its own and those allowed.

    A browser lets any page post a form or open a WebSocket to any address, loopback included, and
    names that page in `Origin`. A page can also point its own host name at this machine (DNS
    rebinding). Its `Origin` then agrees with `Host`, so without a key `Host` is checked too.
    """

    key: str | None = None
    origins: tuple[str, ...] = ()  # as browsers write them, or "*"
    host: str = "127.0.0.1"  # the name or address that the server was told to listen on
    loopback: bool = True  # only this machine can connect

    def check_key(self, connection: HTTPConnection) -> None:
        """Refuse a wrong key. It may be in the address: browsers cannot set WebSocket headers."""
        if self.key is None:
            return
        header = connection.headers.get("authorization", "").partition(" ")[2].strip()
        given = header or connection.query_params.get("key", "")
        if not secrets.compare_digest(given.encode(), self.key.encode()):
            raise Refusal(401, "the key is missing or wrong; send `Authorization: Bearer KEY`")

    def check_site(self, origin: str | None, host: str | None) -> None:
        """Refuse another site's page, given a request's `Origin` and `Host` headers."""
        if "*" in self.origins or origin in self.origins:
            return
        if origin is not None and origin.lower().partition("://")[2] != (host or "").lower():
            raise Refusal(
                403,
                f"pages of {origin[:200]!r} may not use this server; "
                "start it with --allow-origin and that address",
            )
        # On a network, programs reach the server by names that it cannot know, and send no Origin.
        must_be_ours = self.key is None and (self.loopback or origin is not None)
        if host is not None and must_be_ours and not self._is_our_name(host):
            raise Refusal(
                403,
                f"{host[:200]!r} is not a name of this server; use its IP address, or start it "
                "with a key, or with --allow-origin and that address",
            )

    def _is_our_name(self, host: str) -> bool:
        """Test whether `host` is a name that no stranger can point at this machine."""
        known = {"localhost", self.host.lower(), socket.gethostname().lower()}
        known |= {urlsplit(origin).hostname or "" for origin in self.origins}
        try:
            name = urlsplit(f"//{host}").hostname or ""
            if name not in known and not name.endswith(".localhost"):
                ipaddress.ip_address(name)
        except ValueError:  # it is malformed, or not an IP address
            return False
        return True


@dataclass(frozen=True)
class Limits:
    jobs: int  # files that are decoded at once
    queue: int  # more that may be uploading or waiting
    streams: int
    upload_mb: float
    minutes: float  # of one file
    idle_seconds: float  # for which a stream may send nothing

    @property
    def stall_seconds(self) -> float:
        """Bound the time that a client takes over its headers, or pauses in sending or reading."""
        return min(_STALL_SECONDS, self.idle_seconds)


class Slots:
    """Counts the clients of one kind. Only the event loop uses it, so it needs no lock."""

    def __init__(self, total: int, kind: str, threads: int) -> None:
        self.taken, self._total, self._limit = 0, total, f"{total} {kind}"
        self.threads = ThreadPoolExecutor(threads, kind)

    @contextmanager
    def take(self) -> Iterator[None]:
        if self.taken >= self._total:
            raise Refusal(503, f"the server is at its limit of {self._limit}; try later")
        self.taken += 1
        try:
            yield
        finally:
            self.taken -= 1


@dataclass(eq=False)
class Service:
    """The state of a server. Streams have their own threads, so no long file holds them up."""

    decoders: Sequence[Decoder]
    model_name: str
    limits: Limits
    access: Access
    stream_rate: int  # the sample rate of a stream that states none
    diarizes: bool = False  # the words of a file get speakers

    def __post_init__(self) -> None:
        self.in_turn, self.sample_rate = cycle(self.decoders), self.decoders[0].model.sample_rate
        self.files = Slots(self.limits.jobs + self.limits.queue, "files", self.limits.jobs)
        self.streams = Slots(self.limits.streams, "streams", self.limits.streams)
        self.started, self.ending_streams = time.time(), False
