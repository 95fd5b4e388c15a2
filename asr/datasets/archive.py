"""Unpacking a tar archive that nobody has vouched for."""

import gzip
import shutil
import tarfile
import zlib
from pathlib import Path, PurePosixPath

from asr.console import progress
from asr.errors import AsrError


def extract(archive: Path, directory: Path) -> None:
    """Unpack into the empty `directory`. Links, devices and paths that leave it are refused.

    `tarfile`'s data filter cannot serve: it came with Python 3.11.4, and Debian 12 has 3.11.2.
    """
    bar = progress(None, f"unpacking {archive.name}", unit=" files")
    try:
        with bar, tarfile.open(archive, "r|*") as members:
            for member in members:
                target = directory / _safe_name(archive, member)
                content = members.extractfile(member)
                if content is not None:
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with target.open("wb") as stream:
                        shutil.copyfileobj(content, stream)
                    bar.update()
    except (tarfile.TarError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise AsrError(f"{archive}: damaged ({error}); delete it and rerun") from None


def _safe_name(archive: Path, member: tarfile.TarInfo) -> PurePosixPath:
    name = PurePosixPath(member.name)
    if name.is_absolute() or ".." in name.parts or not (member.isfile() or member.isdir()):
        raise AsrError(
            f"{archive}: {member.name!r} is not a plain file inside the archive's folder; "
            "delete the archive, and use another --mirror"
        )
    return name
