"""Short hashes of content. None depends on a path, so a folder can move."""

import hashlib
import os
from pathlib import Path

import msgspec
import numpy as np

from asr.errors import AsrError


def fingerprint(*parts: object) -> str:
    """A hash of arrays, dataclasses and anything that JSON can hold."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(f"{part.dtype.str}{part.shape}".encode())
            digest.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            digest.update(msgspec.json.encode(part, order="sorted") + b"\n")
    return digest.hexdigest()[:16]


def file_fingerprint(path: Path) -> str:
    if not path.is_file():
        raise AsrError(f"{path}: no such file; check the path")
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]


def cache_directory() -> Path:
    """Where derived files that can always be rebuilt are kept."""
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("ASR_CACHE") or Path(base) / "asr")
