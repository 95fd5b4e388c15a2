"""Name the files of output, and record which are finished for this audio, model and options."""

import contextlib
import hashlib
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, replace
from itertools import chain
from pathlib import Path

from asr.base.console import log
from asr.base.errors import AsrError
from asr.base.storage.fingerprint import file_fingerprint, fingerprint
from asr.base.storage.output_folder import OutputFolder
from asr.base.storage.ownership import AddedFiles
from asr.corpus.audio.recording import Recording
from asr.corpus.utterance import Utterance
from asr.output.formats import EXTENSIONS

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

    def audio_hash(self, recording: Recording) -> str:
        """Hash the audio. Return "" if a command makes it, it is unreadable, or it changed."""
        source = recording.source
        if recording.is_command or file_state(source) != self._states[source]:
            return ""
        if source not in self._hashes:
            with contextlib.suppress(AsrError, OSError):
                self._hashes[source] = file_fingerprint(Path(source))
        return self._hashes.get(source, "")

    def of(self, utterances: Sequence[Utterance], *, with_paths: bool) -> str:
        """Hash a result's inputs, or return "". `with_paths` is for one that links to its audio."""
        inputs = []
        for utterance in utterances:
            if not (audio := self.audio_hash(utterance.recording)):
                return ""
            source = audio + utterance.recording.source * with_paths
            recording = replace(utterance.recording, source=source)
            inputs.append(astuple(replace(utterance, recording=recording)))
        return fingerprint(self._settings, inputs)


class ResultFolder:
    """A folder with a file for each result. `parts` has the utterances of each, by its name.

    With `settings`, a hash of the model and the options, it records each file's recording and
    inputs, so that a later run can resume.
    """

    def __init__(
        self, path: Path, format: str, parts: Mapping[str, list[Utterance]], settings: str | None
    ) -> None:
        self.path, self._folder, self._records = path, OutputFolder(path), AddedFiles(path)
        self._format, self._parts, self._stems = format, parts, file_stems(list(parts))
        self._inputs = InputStamps(settings or "", chain.from_iterable(parts.values()))
        self._resumes = bool(settings)
        self._folder.check(map(self._file, parts), (f"a{end}" for end in EXTENSIONS.values()))
        path.mkdir(parents=True, exist_ok=True)

    def is_finished(self, name: str) -> bool:
        """Test whether an earlier run made this result's file from the same inputs."""
        file = self._file(name)
        if not (self._is_there(file) and self._records.has(file, self._stamp(name, file))):
            return False
        self._record(file, self._origin(name, file))  # its audio may have been moved
        return True

    def write(self, name: str, text: str, is_whole: bool) -> None:
        file = self._file(name)
        self._folder.check([file], [])
        self._folder.write(file, text.encode(errors="surrogateescape"))
        if not file.startswith(f"{self._stems[name]}."):
            log.info("%s is written as %s, since another recording has its name", name, file)
        if self._resumes:
            self._record(file, self._origin(name, file))
            self._record(file, [self._stamp(name, file)] if is_whole else [])

    def _file(self, name: str) -> str:
        """Name the file: `talk.srt`, or `talk~2.srt` if that is of another recording."""
        stem, extension, number = self._stems[name], EXTENSIONS[self._format], 1
        file = stem + extension
        while self._is_there(file) and self._is_anothers(name, file):
            number += 1
            file = f"{stem}~{number}{extension}"
        return file

    def _is_there(self, file: str) -> bool:
        return self._resumes and (self.path / file).is_file()

    def _is_anothers(self, name: str, file: str) -> bool:
        """Test whether the file is of a recording with another path and other content."""
        is_recorded = (self._records.has(file, record) for record in self._origin(name, file))
        return next(is_recorded) and not any(is_recorded)

    def _record(self, file: str, records: Iterable[str]) -> None:
        for record in filter(None, records):
            self._records.add(file, record)

    def _origin(self, name: str, file: str) -> Iterator[str]:
        """Yield three records: that the file's audio is known, of its path, and of its content."""
        written, recording = file_fingerprint(self.path / file), self._parts[name][0].recording
        yield fingerprint("origin", written)
        yield fingerprint(recording.source, written)
        if content := self._inputs.audio_hash(recording):
            yield fingerprint(content, written)

    def _stamp(self, name: str, file: str) -> str:
        """Hash the file together with its inputs. Return "" if those cannot be hashed."""
        inputs = self._inputs.of(self._parts[name], with_paths=self._format == "eaf")
        return inputs and fingerprint(inputs, file_fingerprint(self.path / file))


def file_state(path: str | Path) -> tuple[int, int] | None:
    """Read a file's size and time, which show that it has changed. None if it is not there."""
    with contextlib.suppress(OSError, ValueError):
        status = Path(path).stat()
        return status.st_size, status.st_mtime_ns
    return None
