"""Where transcripts go: to stdout, or to a file each in a folder."""

import contextlib
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from asr.base.console import log, write_past_bars
from asr.base.errors import AsrError
from asr.corpus.audio.recording import WHOLE
from asr.corpus.audio.samples import audio_info
from asr.corpus.utterance import Utterance
from asr.output.files import ResultFolder, recording_names
from asr.output.formats import ONE_RECORDING_FORMATS, RENDERERS, uses_written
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
        if out is None and format in ONE_RECORDING_FORMATS and len(self._parts) > 1:
            raise AsrError(
                f"a {format} file holds one recording, and there are {len(self._parts)}; "
                "add --out DIR to get a file for each"
            )
        self._folder = ResultFolder(out, format, self._parts, settings) if out else None

    def unfinished(self) -> list[Utterance]:
        """List the utterances whose files an earlier run has not made from the same inputs."""
        done = set(filter(self._folder.is_finished, self._parts)) if self._folder else set()
        if done:
            log.info("%d of %d files are up to date, and stay", len(done), len(self._parts))
        return [u for u in self._utterances.values() if self._names[u.id] not in done]

    def file_of(self, utterance: Utterance) -> str:
        return self._names[utterance.id]

    def write_all(self, results: Iterable[tuple[str, Transcript | AsrError]]) -> int:
        """Write each file when its last result comes, and log errors. Return an exit status."""
        gathered: dict[str, list[Segment]] = defaultdict(list)
        awaited = Counter(self._names.values())
        failures = truncated = total = 0
        for key, result in results:
            name = self._names[key]
            total += 1
            awaited[name] -= 1
            if isinstance(result, AsrError):
                log.error("%s", result)
                failures += 1
            else:
                gathered[name].append(self._segment(self._utterances[key], result))
                if result.truncated:
                    log.error("%s: its audio is not whole, so words may be missing", key)
                    truncated += 1
            if not awaited[name] and name in gathered:
                self._write(self._timeline(self._utterances[key], gathered.pop(name)))
        if failures and total > 1:
            log.error("%d of %d failed; the others were written", failures, total)
        return int(failures + truncated > 0)

    def _segment(self, utterance: Utterance, transcript: Transcript) -> Segment:
        speaker, start, channel, is_excerpt = "", 0.0, 0, False
        if self._per_recording:
            speaker = "" if utterance.speaker == utterance.id else utterance.speaker.strip()
            start, is_excerpt = utterance.start, utterance.span != WHOLE
            channel = utterance.recording.channel or 0
        written = self._original_spelling
        segment = Segment.of(utterance.id, transcript, written, speaker=speaker, start=start)
        channel_name = utterance.channel_name or str(channel + 1)  # as an STM wrote it
        return replace(segment, channel=channel_name, is_excerpt=is_excerpt)

    def _timeline(self, utterance: Utterance, segments: list[Segment]) -> Timeline:
        segments.sort(key=lambda segment: segment.start)
        duration, audio = max(segment.end for segment in segments), None
        if not utterance.recording.is_command:
            if self._per_recording or not utterance.start:  # or else the times are not the file's
                audio = Path(utterance.recording.source)
            if self._per_recording:
                with contextlib.suppress(AsrError):
                    duration = max(duration, audio_info(utterance.recording).seconds)
        name, folder = self.file_of(utterance), self._folder.path if self._folder else None
        return Timeline(name, duration, segments, self._per_recording, audio, folder, self._phones)

    def _write(self, timeline: Timeline) -> None:
        name, render = timeline.name, RENDERERS[self._format]
        if self._folder is None:
            text = render(timeline)
            if self._format == "paragraphs" and len(self._parts) > 1:
                text = f"# {name}\n\n{text}\n"
            write_past_bars(text, sys.stdout)
        elif not self._folder.is_finished(name):  # it may be decoded only for a speaker or an index
            is_whole = len(timeline.segments) == len(self._parts[name]) and not timeline.truncated
            self._folder.write(name, render(timeline), is_whole)
