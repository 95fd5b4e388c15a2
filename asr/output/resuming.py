"""Which files of an `--out` folder are finished: made from this audio, model and options."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import astuple, replace
from pathlib import Path

from asr.corpus.utterance import Utterance
from asr.errors import AsrError
from asr.storage.fingerprint import file_fingerprint, fingerprint
from asr.storage.ownership import add_file, added_files


class FinishedFiles:
    """A finished file has a second hash in the folder's `.written`, of it and all its inputs.

    Audio is known by its content, so an archive can be moved or copied. It is hashed only where
    there is a file to judge or to record, so a first run starts at once.
    """

    def __init__(self, folder: Path, settings: str, utterances: Iterable[Utterance]) -> None:
        """`settings` is a hash of the model and of the options that affect the output."""
        self._folder, self._settings, self._recorded = folder, settings, added_files(folder)
        self._states = {u.recording.source: _state(u.recording.source) for u in utterances}
        self._hashes: dict[str, str] = {}

    def has(self, name: str, utterances: Sequence[Utterance]) -> bool:
        exists = (self._folder / name).is_file()
        return exists and (name, self._stamp(name, utterances)) in self._recorded

    def add(self, name: str, utterances: Sequence[Utterance]) -> None:
        if stamp := self._stamp(name, utterances):
            add_file(self._folder, name, stamp)

    def _stamp(self, name: str, utterances: Sequence[Utterance]) -> str | None:
        """None for audio that a command makes, that cannot be read, or that changed in this run."""
        inputs = []
        for utterance in utterances:
            source = utterance.recording.source
            if utterance.recording.is_command or _state(source) != self._states[source]:
                return None
            try:
                audio = self._hashes.get(source) or file_fingerprint(Path(source))
            except (AsrError, OSError):
                return None
            self._hashes[source] = audio
            if name.endswith(".eaf"):  # it links to its audio
                audio += source
            recording = replace(utterance.recording, source=audio)
            inputs.append(astuple(replace(utterance, recording=recording)))
        return fingerprint(self._settings, inputs, file_fingerprint(self._folder / name))


def _state(source: str) -> tuple[int, int] | None:
    with contextlib.suppress(OSError, ValueError):
        status = Path(source).stat()
        return status.st_size, status.st_mtime_ns
    return None
