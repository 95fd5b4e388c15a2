"""Ties a model's files together: `model.json` lists a hash of each, whatever part wrote it.

Hashing a gigabyte takes longer than the rest of start-up allows. So a large file that has passed
is noted in the cache folder, and is hashed again only when the file system says that it changed.
"""

import contextlib
import hashlib
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import xxhash

from asr.base.errors import AsrError, some
from asr.base.storage.atomic import write_text
from asr.base.storage.fingerprint import cache_directory, fingerprint

REMEDY = "copy the whole model directory again"
_TEXT_SUFFIXES = (".json", ".txt", ".model")  # git on Windows changes the ends of their lines
_LARGE_BYTES = 16 << 20
_SETTLED_SECONDS = 2  # the coarsest file systems give changes this close the same time


def checksums_of(directory: Path) -> dict[str, str]:
    """Hash every file but the hidden ones, which `cp model/*` leaves behind."""
    files = sorted(filter(Path.is_file, directory.rglob("[!.]*")))
    return {file.relative_to(directory).as_posix(): _checksum(file) for file in files}


def wrong_files(directory: Path, checksums: Mapping[str, str]) -> list[str]:
    return [name for name, wanted in checksums.items() if not _matches(directory / name, wanted)]


def verify(directory: Path, checksums: Mapping[str, str]) -> None:
    """Refuse a model whose files are not as they were written. Unlisted files are ignored."""
    if not (wrong := wrong_files(directory, checksums)):
        return
    hint = " (to change its words, use `asr customize`)" if wrong == ["lexicon.txt"] else ""
    raise AsrError(
        f"{directory}: {some(wrong, 4)}: missing, damaged, or not from the same model as "
        f"model.json; {REMEDY}{hint}"
    )


def check_once(name: str, files: Iterable[Path], check: Callable[[], object]) -> bool:
    """Run `check`, unless `files` as they are now have passed it. It fails by returning False.

    Where the cache cannot be written, the check is made at every start.
    """
    stats = [file.stat() for file in files]
    states = [f"{s.st_dev} {s.st_ino} {s.st_size} {s.st_mtime_ns} {s.st_ctime_ns}" for s in stats]
    is_settled = all(time.time() - s.st_ctime > _SETTLED_SECONDS for s in stats)
    receipt = Path("checked", fingerprint(name, states))
    with contextlib.suppress(OSError, RuntimeError):  # the latter: no home folder
        if (cache_directory() / receipt).exists():
            return True
    if check() is False:
        return False
    if is_settled:
        with contextlib.suppress(OSError, RuntimeError):
            write_text(cache_directory() / receipt, "")
    return True


def _matches(file: Path, wanted: str) -> bool:
    if file.is_file() and file.stat().st_size >= _LARGE_BYTES:
        return check_once(wanted, [file], lambda: _checksum(file) == wanted)
    return file.is_file() and _checksum(file) == wanted


def _checksum(file: Path) -> str:
    if file.suffix in _TEXT_SUFFIXES:
        return xxhash.xxh3_64_hexdigest(file.read_bytes().replace(b"\r\n", b"\n"))
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, xxhash.xxh3_64).hexdigest()
