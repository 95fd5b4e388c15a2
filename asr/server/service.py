"""What the routes share: the model, the key, the limits and the threads that decode."""

import secrets
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle

from starlette.requests import HTTPConnection

from asr.decoding.decoder import Decoder


@dataclass(frozen=True)
class Limits:
    jobs: int  # files that are decoded at once
    queue: int  # more that may be uploading or waiting
    streams: int
    upload_mb: float
    minutes: float  # of one file
    idle_seconds: float = 30  # for which a client may send nothing


class Refusal(Exception):
    """A request that will not be served, with its HTTP status. The message is for the client."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Places:
    """Counts the clients of one kind. Only the event loop uses it, so it needs no lock."""

    def __init__(self, total: int, kind: str, threads: int) -> None:
        self.taken, self._total, self._kind = 0, total, kind
        self.threads = ThreadPoolExecutor(threads, kind)

    @contextmanager
    def take(self) -> Iterator[None]:
        if self.taken >= self._total:
            raise Refusal(
                503, f"the server is at its limit of {self._total} {self._kind}; try later"
            )
        self.taken += 1
        try:
            yield
        finally:
            self.taken -= 1


class Service:
    """Streams have threads of their own, so that no long file can hold them up."""

    def __init__(self, decoders: Sequence[Decoder], limits: Limits, key: str | None) -> None:
        self.limits, self._key = limits, key
        self.decoders = cycle(decoders)
        self.sample_rate = decoders[0].model.front_end.features.sample_rate
        self.files = Places(limits.jobs + limits.queue, "files", limits.jobs)
        self.streams = Places(limits.streams, "streams", limits.streams)
        self.ending_streams = False

    @property
    def needs_key(self) -> bool:
        return self._key is not None

    def check_key(self, connection: HTTPConnection) -> None:
        """A browser cannot set a WebSocket's headers, so the key may be in the address too."""
        if self._key is None:
            return
        header = connection.headers.get("authorization", "").partition(" ")[2].strip()
        given = header or connection.query_params.get("key", "")
        if not secrets.compare_digest(given.encode(), self._key.encode()):
            raise Refusal(401, "the key is missing or wrong; send `Authorization: Bearer KEY`")
