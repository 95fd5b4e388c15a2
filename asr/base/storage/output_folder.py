"""A folder that asr adds files to, one at a time, without ever replacing a person's own."""

import os
from collections.abc import Iterable
from pathlib import Path

from asr.base.errors import AsrError
from asr.base.storage.atomic import atomic_file
from asr.base.storage.fingerprint import file_fingerprint
from asr.base.storage.ownership import AddedFiles


class OutputFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._ours = AddedFiles(path)

    def may_replace(self, name: str) -> bool:
        """Return True if there is no such file, or asr wrote it and nobody has changed it."""
        file = self.path / name
        if not os.path.lexists(file):
            return True
        is_plain = file.is_file() and not file.is_symlink()
        return is_plain and self._ours.has(name, file_fingerprint(file))

    def check(self, names: Iterable[str], like_files: Iterable[str]) -> None:
        """Refuse names that may not be replaced, and a new folder with a suffix of `like_files`."""
        out, suffixes = self.path, {Path(name).suffix.lower() for name in like_files}
        if not out.is_dir() and (out.exists() or out.suffix.lower() in suffixes):
            raise AsrError(f"--out {out}: name a folder; for a single file, use `> {out}` instead")
        for name in names:
            if not self.may_replace(name):
                raise AsrError(
                    f"{out / name}: exists, and asr did not write it or it has been changed since, "
                    "so it is left alone; move it away, or choose another --out folder"
                )

    def write(self, name: str, content: bytes) -> None:
        with atomic_file(self.path / name) as partial:
            partial.write_bytes(content)
            # Before the rename, so that no run ever sees the file without its record.
            self._ours.add(name, file_fingerprint(partial))
