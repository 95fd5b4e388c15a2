"""Downloads that resume and are verified, and safe unpacking of untrusted tar archives."""

import gzip
import hashlib
import http.client
import re
import tarfile
import time
import urllib.error
import urllib.request
import zlib
from pathlib import Path

from asr.base.console import log, progress
from asr.base.errors import AsrError

TIMEOUT_SECONDS = 15
RETRY_PAUSES = (1, 3, 10)  # seconds; the count starts again whenever more data has arrived

_BLOCK = 1 << 16
_NETWORK_ERRORS = (urllib.error.URLError, http.client.HTTPException, ConnectionError, TimeoutError)


def download_error(fault: str) -> AsrError:
    remedy = "try another --mirror URL, or give a copy that is on disk with --corpus DIR"
    return AsrError(f"{fault}; rerun to continue, {remedy}")


def fetch_checksums(url: str) -> dict[str, str]:
    """Fetch an `md5sum` listing as sums by file name. It is empty if the server has none."""
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            listing = response.read(1 << 20).decode(errors="replace")
    except (*_NETWORK_ERRORS, OSError, ValueError) as error:
        if _is_absent(error):
            return {}
        raise download_error(f"{url}: {_describe(error)}") from None
    entries = re.findall(r"^([0-9a-fA-F]{32})\s+\*?(\S+)", listing, re.MULTILINE)
    return {Path(name).name: md5.lower() for md5, name in entries}


def fetch(url: str, path: Path, md5: str | None = None) -> None:
    """Download to `path`, continuing an earlier attempt.

    Without `md5`, the length that the server states and gzip's own checksum are all there is.
    """
    if path.exists():
        if _is_intact(path, md5, path.suffix):
            return
        raise AsrError(f"{path}: does not match its checksum; delete it and rerun")
    partial = path.with_name(f"{path.name}.partial")
    partial.parent.mkdir(parents=True, exist_ok=True)
    log.info("Downloading %s", url)
    for _ in range(2 if partial.exists() else 1):  # the fault may lie in what was there before
        _transfer_with_retries(url, partial)
        if _is_intact(partial, md5, path.suffix):
            partial.replace(path)
            return
        partial.unlink()
    raise download_error(f"{url}: the download does not match its checksum")


def _transfer_with_retries(url: str, partial: Path) -> None:
    partial.touch()
    failures, furthest = 0, partial.stat().st_size
    while True:
        try:
            return _transfer(url, partial)
        except _NETWORK_ERRORS as error:
            if partial.stat().st_size > furthest:
                failures, furthest = 0, partial.stat().st_size
            if _is_absent(error) or failures == len(RETRY_PAUSES):
                raise download_error(f"{url}: {_describe(error)}") from None
            log.warning("%s: %s; trying again", url, _describe(error))
            time.sleep(RETRY_PAUSES[failures])
            failures += 1


def _transfer(url: str, partial: Path) -> None:
    have = partial.stat().st_size
    request = urllib.request.Request(url, headers={"Range": f"bytes={have}-"} if have else {})
    try:
        response = urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS)
    except urllib.error.HTTPError as error:
        if error.code == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # nothing is missing
            return
        raise
    if response.status != http.HTTPStatus.PARTIAL_CONTENT:
        have = 0
    length = response.headers.get("Content-Length", "")
    total = have + int(length) if length.isdecimal() else None
    bar = progress(None, partial.stem, total=total, initial=have, unit="B", unit_scale=True)
    with response, bar, partial.open("ab" if have else "wb") as stream:
        while block := _receive(response):
            stream.write(block)
            bar.update(len(block))
        if total is not None and stream.tell() < total:
            raise ConnectionError("the connection closed early")


def _receive(response: http.client.HTTPResponse) -> bytes:
    """Read a block. Raise `ConnectionError` on failure, to tell it from a disk's `OSError`."""
    try:
        return response.read(_BLOCK)
    except OSError as error:
        raise ConnectionError(str(error)) from None


def _is_intact(path: Path, md5: str | None, suffix: str) -> bool:
    with path.open("rb") as stream:
        if md5 is not None:
            digest = hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False))
            return digest.hexdigest() == md5
        if suffix == ".gz":
            try:
                with gzip.open(stream) as unzipped:
                    while unzipped.read(_BLOCK):
                        pass
            except (EOFError, gzip.BadGzipFile, zlib.error):
                return False
    return path.stat().st_size > 0


def _is_absent(error: Exception) -> bool:
    if isinstance(error, urllib.error.HTTPError):
        return error.code in (403, 404, 410)  # object stores answer 403 for a missing file
    return isinstance(getattr(error, "reason", None), FileNotFoundError)


def _describe(error: Exception) -> str:
    if isinstance(error, urllib.error.HTTPError):
        return f"the server answered {error.code} {error.reason}"
    return f"cannot be fetched ({getattr(error, 'reason', error)})"


def extract(archive: Path, directory: Path) -> None:
    """Unpack into the empty `directory`. Links, devices and paths that leave it are refused."""
    try:
        with tarfile.open(archive, "r|*") as members:
            # Debian 12's Python has no filter, so the members are checked here too.
            members.extraction_filter = getattr(tarfile, "data_filter", None)
            for member in progress(members, f"unpacking {archive.name}", unit=" files"):
                is_inside = not member.name.startswith("/") and ".." not in member.name.split("/")
                if not (is_inside and (member.isfile() or member.isdir())):
                    raise AsrError(
                        f"{archive}: {member.name!r} is not a plain file inside the archive's "
                        "folder; delete the archive, and use another --mirror"
                    )
                members.extract(member, directory, set_attrs=False)
    except (tarfile.TarError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise AsrError(f"{archive}: damaged ({error}); delete it and rerun") from None
