"""Write, then rename: a reader sees the old thing or the new one, never half of one."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from asr.errors import AsrError


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block ends without an error.

    A pipe or a device cannot be replaced, and is yielded itself.
    """
    if path.is_fifo() or path.is_char_device():
        yield path
        return
    if path.is_dir():
        raise AsrError(f"{path}: is a folder; name a file")
    path.parent.mkdir(parents=True, exist_ok=True)
    # Not the process id: threads share one, and so may processes on two machines.
    partial = path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.partial")
    try:
        yield partial
        _flush_to_disk(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_directory(path: Path) -> Iterator[Path]:
    """Yield an empty directory that replaces `path` if the block ends without an error.

    A symbolic link is followed, since people link large stages to a scratch disk.
    """
    path = path.resolve()
    if path.exists() and not path.is_dir():
        raise AsrError(f"{path}: is a file; name a folder")
    if Path.cwd().is_relative_to(path):
        raise AsrError(f"{path}: writing here would replace the current folder; name a new one")
    partial = path.with_name(f".{path.name}.partial")
    previous = path.with_name(f".{path.name}.previous")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        for file in filter(Path.is_file, partial.rglob("*")):
            _flush_to_disk(file)
        shutil.rmtree(previous, ignore_errors=True)
        if path.exists():
            path.rename(previous)
        partial.rename(path)
        shutil.rmtree(previous, ignore_errors=True)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _flush_to_disk(path: Path) -> None:
    """Otherwise a power cut could keep the rename and lose the content."""
    with path.open("rb") as stream:
        os.fsync(stream.fileno())


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="surrogateescape", newline="\n")


@contextmanager
def exclusive(directory: Path) -> Iterator[None]:
    """Be the only writer of `directory`. The lock dies with its process, so it is never stale."""
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / ".lock", is_singleton=True)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise AsrError(
            f"{directory}: another run is writing here; wait for it, or choose another --exp"
        ) from None
    try:
        yield
    finally:
        lock.release()
