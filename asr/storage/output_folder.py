"""A folder that asr adds files to, one at a time, without ever replacing a person's own."""

import hashlib
import os
from functools import cached_property
from pathlib import Path

from asr.storage.atomic import atomic_file
from asr.storage.ownership import add_file, added_files


class OutputFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def may_replace(self, name: str) -> bool:
        """Whether there is no such file, or asr wrote it and nobody has changed it since."""
        file = self.path / name
        if not os.path.lexists(file):
            return True
        is_plain = file.is_file() and not file.is_symlink()
        return is_plain and (name, _digest(file.read_bytes())) in self._ours

    def write(self, name: str, content: bytes) -> None:
        entry = name, _digest(content)
        with atomic_file(self.path / name) as partial:
            partial.write_bytes(content)
            if entry not in self._ours:  # before the rename, so that a killed run can be repeated
                add_file(self.path, *entry)
                self._ours.add(entry)

    @cached_property
    def _ours(self) -> set[tuple[str, str]]:
        return added_files(self.path)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
