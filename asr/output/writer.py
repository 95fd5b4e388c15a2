"""Where transcripts go: to stdout, or to a file each in a folder."""

import contextlib
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from asr.base.console import log, write_past_bars
from asr.base.errors import AsrError
from asr.base.storage.output_folder import OutputFolder
from asr.corpus.audio.recording import WHOLE
from asr.corpus.audio.samples import audio_info
from asr.corpus.utterance import Utterance
from asr.output.files import FinishedFiles, file_stems, recording_names
from asr.output.formats import EXTENSIONS, ONE_RECORDING_FORMATS, RENDERERS, uses_written
from asr.output.timeline import Segment, Timeline
from asr.output.transcript import Transcript


class TranscriptWriter:
    """Writes each transcript as it comes. What cannot work is refused before any decoding.

    With `settings`, a hash of the model and the options, a folder can be resumed.
    """

    def __init__(
        self,
        format: str,
        out: Path | None,
        utterances: Sequence[Utterance],
        *,
        phones: bool = False,
        per_recording: bool = False,
        original_spelling: bool | None = None,
        settings: str | None = None,
    ) -> None:
        self._format, self._phones, self._per_recording = format, phones, per_recording
        self._original_spelling = uses_written(format, original_spelling)
        self._utterances = {utterance.id: utterance for utterance in utterances}
        own_names = {key: key for key in self._utterances}
        self._names = recording_names(utterances) if per_recording else own_names
        self._parts: dict[str, list[Utterance]] = defaultdict(list)
        for utterance in utterances:
            self._parts[self.file_of(utterance)].append(utterance)
        self._awaited = Counter(self._names.values())
        self._gathered: dict[str, list[Segment]] = defaultdict(list)
        if out is None and format in ONE_RECORDING_FORMATS and len(self._parts) > 1:
            raise AsrError(
                f"a {format} file holds one recording, and there are {len(self._parts)}; "
                "add --out DIR to get a file for each"
            )
        self._folder = OutputFolder(out) if out else None
        self._stems = file_stems(list(self._parts)) if out else {}
        self._finished = FinishedFiles(out, settings, utterances) if out and settings else None
        if self._folder:
            like_files = (f"a{end}" for end in EXTENSIONS.values())
            self._folder.check(map(self._file, self._stems), like_files)
            self._folder.path.mkdir(parents=True, exist_ok=True)

    def unfinished(self) -> list[Utterance]:
        """List the utterances whose files an earlier run has not made from the same inputs."""
        done = set(filter(self._is_finished, self._parts))
        if done:
            log.info("%d of %d files are up to date, and stay", len(done), len(self._parts))
        return [u for u in self._utterances.values() if self._names[u.id] not in done]

    def file_of(self, utterance: Utterance) -> str:
        return self._names[utterance.id]

    def _file(self, name: str) -> str:
        """Name the file: `talk.srt`, or `talk~2.srt` if that is of another recording."""
        stem, extension, number = self._stems[name], EXTENSIONS[self._format], 1
        file = stem + extension
        while self._finished and self._finished.is_anothers(file, self._parts[name]):
            number += 1
            file = f"{stem}~{number}{extension}"
        return file

    def _is_finished(self, name: str) -> bool:
        if not (self._finished and self._finished.has(file := self._file(name), self._parts[name])):
            return False
        self._finished.add_origin(file, self._parts[name])  # its audio may have been moved
        return True

    def write(self, utterance_id: str, transcript: Transcript) -> None:
        """Take a transcript. A recording is written with its last segment, so no error loses it."""
        utterance = self._utterances[utterance_id]
        speaker, start, channel, is_excerpt = "", 0.0, 0, False
        if self._per_recording:
            speaker = "" if utterance.speaker == utterance_id else utterance.speaker.strip()
            start, is_excerpt = utterance.start, utterance.span != WHOLE
            channel = utterance.recording.channel or 0
        written = self._original_spelling
        segment = Segment.of(utterance_id, transcript, written, speaker=speaker, start=start)
        channel_name = utterance.channel_name or str(channel + 1)  # as an STM wrote it
        segment = replace(segment, channel=channel_name, is_excerpt=is_excerpt)
        self._gathered[self.file_of(utterance)].append(segment)
        self._finish(utterance_id)

    def write_all(self, results: Iterable[tuple[str, Transcript | AsrError]]) -> int:
        """Write the transcripts and log the errors. Returns a command's exit status."""
        failures = truncated = total = 0
        for utterance_id, result in results:
            total += 1
            if isinstance(result, AsrError):
                log.error("%s", result)
                failures += 1
                self._finish(utterance_id)
            else:
                self.write(utterance_id, result)
                if result.truncated:
                    log.error("%s: its audio is not whole, so words may be missing", utterance_id)
                    truncated += 1
        if failures and total > 1:
            log.error("%d of %d failed; the others were written", failures, total)
        return int(failures + truncated > 0)

    def _finish(self, utterance_id: str) -> None:
        name = self._names[utterance_id]
        self._awaited[name] -= 1
        if self._awaited[name] > 0 or name not in self._gathered:
            return
        timeline = self._timeline(name, self._utterances[utterance_id])
        if self._is_finished(name):  # it was decoded for its speaker's sake, or for an index
            return
        text = RENDERERS[self._format](timeline)
        if self._folder is None:
            if self._format == "paragraphs" and len(self._parts) > 1:
                text = f"# {name}\n\n{text}\n"
            write_past_bars(text, sys.stdout)
            return
        file, content = self._file(name), text.encode(errors="surrogateescape")
        self._folder.check([file], [])
        self._folder.write(file, content)
        is_whole = len(timeline.segments) == len(self._parts[name]) and not timeline.truncated
        if not file.startswith(f"{self._stems[name]}."):
            log.info("%s is written as %s, since another recording has its name", name, file)
        if self._finished:
            self._finished.add_origin(file, self._parts[name])
        if self._finished and is_whole:
            self._finished.add(file, self._parts[name])

    def _timeline(self, name: str, utterance: Utterance) -> Timeline:
        segments = sorted(self._gathered.pop(name), key=lambda segment: segment.start)
        duration, audio = max(segment.end for segment in segments), None
        if not utterance.recording.is_command:
            if self._per_recording or not utterance.start:  # or else the times are not the file's
                audio = Path(utterance.recording.source)
            if self._per_recording:
                with contextlib.suppress(AsrError):
                    duration = max(duration, audio_info(utterance.recording).seconds)
        folder = self._folder.path if self._folder else None
        return Timeline(name, duration, segments, self._per_recording, audio, folder, self._phones)
