"""Write, then rename: a reader sees the old thing or the new one, never half of one."""

import ctypes
import errno
import itertools
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import AcquireReturnProxy, FileLock, Timeout

from asr.base.console import NO_SPACE, log
from asr.base.errors import AsrError
from asr.base.storage.ownership import LISTING, edited_files, foreign_files, list_files

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_LEAST_FREE_BYTES = 1 << 16


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block ends without an error.

    A pipe or a device cannot be replaced, and is yielded itself.
    """
    if path.is_fifo() or path.is_char_device():
        with naming_full_disk(path):
            yield path
        return
    if path.is_dir():
        raise AsrError(f"{path}: is a folder; name a file")
    path.parent.mkdir(parents=True, exist_ok=True)
    # Not the process id: threads share one, and so may processes on two machines.
    partial = path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.partial")
    try:
        with naming_full_disk(path):
            yield partial
            _flush_to_disk(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_directory(path: Path) -> Iterator[Path]:
    """Yield an empty directory that replaces `path` if the block ends without an error.

    Only what asr wrote is replaced: the user's files move into the new directory, and so does an
    edited text file, as `NAME.edited.txt`. A second writer is refused. A symbolic link is followed,
    since people link large stages to a scratch disk.
    """
    path = path.resolve()
    if path.exists() and not path.is_dir():
        raise AsrError(f"{path}: is a file; name a folder")
    if Path.cwd().is_relative_to(path):
        raise AsrError(f"{path}: writing here would replace the current folder; name a new one")
    partial, previous = _beside(path, "partial"), _beside(path, "previous")
    with sole_writer(path):
        _settle(path)
        try:
            with naming_full_disk(path):
                partial.mkdir()
                yield partial
                list_files(partial)
                for file in filter(Path.is_file, partial.rglob("*")):
                    _flush_to_disk(file)
            for name in foreign_files(path):
                if os.path.lexists(partial / name):
                    raise AsrError(
                        f"{path / name}: was not written by asr, and would be replaced; "
                        "move it away, or choose another folder"
                    )
            if path.exists():
                _swap(partial, path, previous)
            else:
                partial.rename(path)
        finally:
            _settle(path)


def remove_directory(path: Path) -> None:
    """Remove what `atomic_directory` wrote there, all at once. The user's files stay."""
    if path.is_dir():
        with atomic_directory(path):
            pass
        (path / LISTING).unlink()
        with suppress(OSError):
            path.rmdir()


def _swap(partial: Path, path: Path, previous: Path) -> None:
    """Put `partial` at `path`, and what was there at `previous`."""
    partial.rename(previous)
    if not _exchange(previous, path):
        previous.rename(partial)
        path.rename(previous)
        partial.rename(path)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two names in one step, which Python has no call for. False where it cannot be: NFS."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if rename is None:
        return False
    return not rename(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE)


def _settle(path: Path) -> None:
    """Finish or undo a replacement of `path`, wherever it stopped, in this run or a killed one."""
    partial, previous = _beside(path, "partial"), _beside(path, "previous")
    shutil.rmtree(partial, ignore_errors=True)
    if previous.exists() and not path.exists():
        previous.rename(path)
    elif previous.exists():
        for name in foreign_files(previous):
            _keep(previous / name, path / name)
        for name in edited_files(previous, replacement=path):
            kept = _keep(previous / name, path / name.with_suffix(f".edited{name.suffix}"))
            log.warning("%s may hold your edits, so it is kept as %s", path / name, kept.name)
        shutil.rmtree(previous.rename(partial), ignore_errors=True)


def _keep(file: Path, wanted: Path) -> Path:
    """Move `file` to `wanted`, or to a numbered name if that is taken."""
    numbered = (wanted.with_suffix(f".{number}{wanted.suffix}") for number in itertools.count(2))
    free = next(path for path in itertools.chain([wanted], numbered) if not os.path.lexists(path))
    free.parent.mkdir(parents=True, exist_ok=True)
    return file.rename(free)


def _beside(path: Path, role: str) -> Path:
    return path.with_name(f".{path.name}.{role}")


def _flush_to_disk(path: Path) -> None:
    """Sync a file, so that a power cut cannot keep its rename and lose its content."""
    with path.open("rb") as stream:
        os.fsync(stream.fileno())


@contextmanager
def naming_full_disk(path: Path) -> Iterator[None]:
    """Report any library's out-of-space failure as ENOSPC, with `path`.

    Enter it inside any block that cleans up, since that frees the space again.
    """
    try:
        yield
    except AsrError:
        raise
    except Exception as error:
        is_unexplained = isinstance(error, RuntimeError) and path.parent.is_dir()  # PyTorch's
        is_full = is_unexplained and shutil.disk_usage(path.parent).free < _LEAST_FREE_BYTES
        if is_full or NO_SPACE.search(str(error)):
            raise OSError(errno.ENOSPC, "No space left: the disk is full", str(path)) from error
        raise


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="surrogateescape", newline="\n")


@contextmanager
def exclusive(directory: Path) -> Iterator[None]:
    """Lock `directory` against other runs. The lock dies with its process, so it is never stale."""
    with _locked(directory / ".lock", directory, "--exp"):
        yield  # not the lock: rank zero sends what it gets to the others, and a lock has no pickle


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Lock a file or folder that is replaced whole. Locks may be nested.

    `atomic_directory` takes it. Take it earlier to refuse a second run before its work, not after.
    """
    path = path.resolve()
    file = _beside(path, "lock")
    with _locked(file, path, "place") as lock:
        try:
            yield
        finally:
            if lock.lock_counter == 1:
                with suppress(OSError):
                    file.unlink()


def _locked(file: Path, subject: Path, choice: str) -> AcquireReturnProxy:
    """Take the lock `file` at once, for a `with` block to release."""
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(file, is_singleton=True).acquire(timeout=0)
    except Timeout:
        raise AsrError(
            f"{subject}: another run is writing here; wait for it, or choose another {choice}"
        ) from None
