"""Name the files of output, and record which are finished for this audio, model and options."""

import contextlib
import hashlib
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, replace
from pathlib import Path

from asr.base.errors import AsrError
from asr.base.storage.fingerprint import file_fingerprint, fingerprint
from asr.base.storage.ownership import AddedFiles
from asr.corpus.audio.recording import Recording
from asr.corpus.utterance import Utterance

_LONGEST_STEM_BYTES = 180  # of 255, leaving room for a hash, the extension and a temporary name
# What some file system refuses or hides, and the two characters that mark our own changes.
_UNSAFE_IN_NAME = re.compile(r'^\.|[\x00-\x1f\x7f/\\:*?"<>|\ud800-\udfff%~]')


def file_stems(ids: Sequence[str]) -> dict[str, str]:
    """Give each id a file name without a folder, distinct even where case is ignored.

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


def recording_names(utterances: Sequence[Utterance]) -> dict[str, str]:
    """Name each utterance's recording: by its id in the corpus, or else by its audio file.

    Where two files share a name, each is named by its path from the folder that holds them all.
    """
    files = {u.recording.source for u in utterances if not u.recording.is_command} - {""}
    uses = Counter(Path(file).stem for file in files)
    root = os.path.commonpath([Path(file).absolute() for file in files]) if files else ""
    names = {
        file: Path(file).stem if uses[Path(file).stem] == 1 else os.path.relpath(file, root)
        for file in files
    }
    return {
        u.id: u.recording_id or "_".join(names.get(u.recording.source, u.id).split())
        for u in utterances
    }


def _percent_encoded(match: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in match[0].encode(errors="surrogatepass"))


def _caseless(name: str) -> str:
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", name).casefold())


class InputStamps:
    """Hashes of a result's inputs. Audio counts by its content, so an archive can be moved, and is
    hashed only when there is a result to judge or to record, so a first run starts at once."""

    def __init__(self, settings: str, utterances: Iterable[Utterance]) -> None:
        """Take `settings`, a hash of the model and of the options that affect the result."""
        self._settings = settings
        self._states = {u.recording.source: file_state(u.recording.source) for u in utterances}
        self._hashes: dict[str, str] = {}

    def audio_hash(self, recording: Recording) -> str | None:
        """Hash the audio. Return None if a command makes it, it is unreadable, or it changed."""
        source = recording.source
        if recording.is_command or file_state(source) != self._states[source]:
            return None
        if source not in self._hashes:
            with contextlib.suppress(AsrError, OSError):
                self._hashes[source] = file_fingerprint(Path(source))
        return self._hashes.get(source)

    def of(self, utterances: Sequence[Utterance], *, with_paths: bool) -> str | None:
        """Hash all the inputs of a result. `with_paths` is for one that links to its audio."""
        inputs = []
        for utterance in utterances:
            if not (audio := self.audio_hash(utterance.recording)):
                return None
            source = audio + utterance.recording.source * with_paths
            recording = replace(utterance.recording, source=source)
            inputs.append(astuple(replace(utterance, recording=recording)))
        return fingerprint(self._settings, inputs)


class FinishedFiles:
    """A folder's records of each finished file's inputs, and of which recording each file is of."""

    def __init__(self, folder: Path, settings: str, utterances: Iterable[Utterance]) -> None:
        self._folder, self._recorded = folder, AddedFiles(folder)
        self._inputs = InputStamps(settings, utterances)

    def has(self, name: str, utterances: Sequence[Utterance]) -> bool:
        exists = (self._folder / name).is_file()
        return exists and self._recorded.has(name, self._stamp(name, utterances) or "")

    def add(self, name: str, utterances: Sequence[Utterance]) -> None:
        if stamp := self._stamp(name, utterances):
            self._recorded.add(name, stamp)

    def is_anothers(self, name: str, utterances: Sequence[Utterance]) -> bool:
        """Tell whether the file is of another recording: one with another path and content."""
        if not (self._folder / name).is_file():
            return False
        records = self._origin(name, utterances)
        is_known = self._recorded.has(name, next(records))
        return is_known and not any(self._recorded.has(name, record) for record in records)

    def add_origin(self, name: str, utterances: Sequence[Utterance]) -> None:
        for record in self._origin(name, utterances):
            self._recorded.add(name, record)

    def _origin(self, name: str, utterances: Sequence[Utterance]) -> Iterator[str]:
        """Yield the records that the file's origin is known, of its path, and of its content."""
        written, recording = file_fingerprint(self._folder / name), utterances[0].recording
        yield fingerprint("origin", written)
        yield fingerprint(recording.source, written)
        if content := self._inputs.audio_hash(recording):
            yield fingerprint(content, written)

    def _stamp(self, name: str, utterances: Sequence[Utterance]) -> str | None:
        inputs = self._inputs.of(utterances, with_paths=name.endswith(".eaf"))
        return inputs and fingerprint(inputs, file_fingerprint(self._folder / name))


def file_state(path: str | Path) -> tuple[int, int] | None:
    """Read a file's size and time, which show that it has changed. None if it is not there."""
    with contextlib.suppress(OSError, ValueError):
        status = Path(path).stat()
        return status.st_size, status.st_mtime_ns
    return None
