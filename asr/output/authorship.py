"""Telling the transcripts that asr wrote, and nobody has changed since, from people's own files.

The content cannot tell: `yes` in yes.txt may be ours or typed. So each file is marked with its
hash. The mark is an extended attribute, which leaves the folder holding transcripts alone. Where
the file system has none, it is a line in a hidden list in the folder.
"""

import contextlib
import hashlib
import os
from functools import cached_property
from pathlib import Path

from asr.storage.atomic import atomic_file

_ATTRIBUTE = "user.asr.written.v1"
_LIST = ".asr-written.v1"


class OutputFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def may_replace(self, name: str) -> bool:
        """Whether there is no such file, or it is as we wrote it."""
        file = self.path / name
        if not os.path.lexists(file):
            return True
        if file.is_symlink() or not file.is_file():
            return False
        mark = _mark(name, file.read_bytes())
        with contextlib.suppress(OSError, AttributeError):
            if os.getxattr(file, _ATTRIBUTE) == mark:
                return True
        return mark in self._listed

    def write(self, name: str, content: bytes) -> None:
        mark = _mark(name, content)
        with atomic_file(self.path / name) as partial:
            partial.write_bytes(content)
            try:
                os.setxattr(partial, _ATTRIBUTE, mark)
            except (OSError, AttributeError):  # only Linux has the call
                self._listed.add(mark)
                with (self.path / _LIST).open("ab") as stream:
                    stream.write(mark + b"\n")

    @cached_property
    def _listed(self) -> set[bytes]:
        path = self.path / _LIST
        return set(path.read_bytes().split()) if path.is_file() else set()


def _mark(name: str, content: bytes) -> bytes:
    """A file that somebody has renamed is theirs too."""
    return hashlib.sha256(os.fsencode(name) + b"/" + content).hexdigest()[:32].encode()
