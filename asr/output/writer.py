"""Where transcripts go: to stdout, or to a file each in a folder."""

import argparse
import hashlib
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from tqdm import tqdm

from asr.console import log
from asr.errors import AsrError
from asr.output.formats import EXTENSIONS, FORMATS, ONE_RECORDING_FORMATS, check_format, render
from asr.output.transcript import Transcript
from asr.storage.atomic import write_text

_LONGEST_STEM_BYTES = 180  # of 255, leaving room for a hash, the extension and a temporary name
# What some file system refuses or hides, and the two characters that mark our own changes.
_UNSAFE_IN_NAME = re.compile(r'^\.|[\x00-\x1f\x7f/\\:*?"<>|\ud800-\udfff%~]')


def add_output_arguments(
    parser: argparse.ArgumentParser, default: str, formats: Sequence[str] = FORMATS
) -> None:
    parser.add_argument(
        "--format",
        type=str.lower,
        choices=formats,
        default=default,
        help="what to write (default: %(default)s)",
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="write a file for each utterance in this folder (default: all on stdout)",
    )


class TranscriptWriter:
    """Writes each transcript as it comes. What cannot work is refused before any decoding."""

    def __init__(
        self, format: str, out: Path | None, ids: Sequence[str], *, phones: bool = False
    ) -> None:
        check_format(format)
        if out is None and format in ONE_RECORDING_FORMATS and len(ids) > 1:
            raise AsrError(
                f"a {format} file holds one recording, and there are {len(ids)}; "
                "add --out DIR to get a file for each"
            )
        self._format, self._out, self._phones = format, out, phones
        self._names: dict[str, str] = {}
        if out is not None:
            _check_folder(out)
            self._names = {key: stem + EXTENSIONS[format] for key, stem in file_stems(ids).items()}
            if format == "text":
                for key, name in self._names.items():
                    _check_not_a_reference(out / name, key)

    def __enter__(self) -> Self:
        if self._out is not None:
            self._out.mkdir(parents=True, exist_ok=True)
        return self

    def __exit__(self, *exception: object) -> None:
        """Nothing is buffered, so an error later on loses no finished transcript."""

    def write(self, utterance_id: str, transcript: Transcript) -> None:
        text = render(self._format, utterance_id, transcript, phones=self._phones)
        if self._out is None:
            tqdm.write(text, file=sys.stdout, end="")  # clears any progress bar first
            sys.stdout.flush()
        else:
            write_text(self._out / self._names[utterance_id], text)

    def write_all(self, results: Iterable[tuple[str, Transcript | AsrError]]) -> int:
        """Write the transcripts and log the errors. Returns a command's exit status."""
        failures = total = 0
        for utterance_id, result in results:
            total += 1
            if isinstance(result, AsrError):
                log.error("%s", result)
                failures += 1
            else:
                self.write(utterance_id, result)
        if failures and total > 1:
            log.error("%d of %d failed; the others were written", failures, total)
        return int(failures > 0)


def file_stems(ids: Sequence[str]) -> dict[str, str]:
    """A file name for each id, without a folder in it, and distinct even where case is ignored.

    It is the id itself, with unsafe characters percent-encoded. One that is too long, or that a
    file system could confuse with another, ends in `~` and a hash of the id.
    """
    stems = {key: _UNSAFE_IN_NAME.sub(_percent_encoded, key) for key in ids}
    sharing = Counter(map(_caseless, stems.values()))
    for key, stem in stems.items():
        encoded = stem.encode()
        if not 0 < len(encoded) <= _LONGEST_STEM_BYTES or sharing[_caseless(stem)] > 1:
            head = encoded[:_LONGEST_STEM_BYTES].decode(errors="ignore")
            stems[key] = f"{head}~{hashlib.sha256(encoded).hexdigest()[:12]}"
    return stems


def _percent_encoded(match: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in match[0].encode(errors="surrogatepass"))


def _caseless(name: str) -> str:
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", name).casefold())


def _check_folder(out: Path) -> None:
    named_like_a_file = out.suffix.lower() in map(str.lower, EXTENSIONS.values())
    if not out.is_dir() and (out.exists() or named_like_a_file):
        raise AsrError(f"--out {out}: name a folder; for a single file, use `> {out}` instead")


def _check_not_a_reference(path: Path, utterance_id: str) -> None:
    """A corpus may keep someone's transcript of `a.wav` in `a.txt`. Ours starts with the id."""
    if not path.is_file():
        return
    key = re.escape(utterance_id.encode(errors="surrogateescape"))
    with path.open("rb") as stream:
        if not re.match(key + rb"(-1)?\s", stream.read(len(key) + 3)):
            raise AsrError(
                f"{path}: exists and is not the output of an earlier run, so it is left alone; "
                "choose another --out folder"
            )
