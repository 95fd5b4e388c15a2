"""Where transcripts go: to stdout, or to a file each in a folder."""

import argparse
import contextlib
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from tqdm import tqdm

from asr.audio.samples import audio_info
from asr.console import log
from asr.corpus.utterance import Utterance
from asr.errors import AsrError
from asr.output.authorship import OutputFolder
from asr.output.formats import (
    EXTENSIONS,
    FORMATS,
    ONE_RECORDING_FORMATS,
    check_format,
    render_timeline,
)
from asr.output.names import file_stems, recording_names
from asr.output.timeline import Segment, Timeline
from asr.output.transcript import Alternative, Transcript

# The first release left its files unmarked. One that starts so may be its work, and is accepted
# if it turns out to hold just what would be written.
_UNMARKED_OPENINGS = {
    "text": "{} ",
    "ctm": "{} 1 ",
    "json": '{{"version": 1, ',
    "srt": "1\n0",
    "vtt": "WEBVTT\n\n",
    "textgrid": 'File type = "ooTextFile"\n',
}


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
    parser.add_argument(
        "--per-recording",
        action="store_true",
        help="gather the segments of each recording, in its time and with a tier for each speaker",
    )
    parser.add_argument(
        "--original-spelling",
        action="store_true",
        help="write words as they were given, or as the model's texts usually write them",
    )


class TranscriptWriter:
    """Writes each transcript as it comes. What cannot work is refused before any decoding.

    `utterances` are those of `ids`, and say where their audio is. `per_recording` needs them.
    """

    def __init__(
        self,
        format: str,
        out: Path | None,
        ids: Sequence[str],
        *,
        utterances: Sequence[Utterance] = (),
        phones: bool = False,
        per_recording: bool = False,
        original_spelling: bool = False,
    ) -> None:
        check_format(format)
        self._format, self._phones = format, phones
        self._per_recording, self._original_spelling = per_recording, original_spelling
        self._utterances = {utterance.id: utterance for utterance in utterances}
        self._names = recording_names(utterances) if per_recording else {key: key for key in ids}
        self._awaited = Counter(self._names.values())
        self._gathered: dict[str, list[Segment]] = defaultdict(list)
        if out is None and format in ONE_RECORDING_FORMATS and len(self._awaited) > 1:
            raise AsrError(
                f"a {format} file holds one recording, and there are {len(self._awaited)}; "
                "add --out DIR to get a file for each"
            )
        self._folder = OutputFolder(out) if out else None
        stems = file_stems(list(self._awaited)) if out else {}
        self._files = {name: stem + EXTENSIONS[format] for name, stem in stems.items()}
        if self._folder:
            self._check_folder(self._folder)

    @classmethod
    def of(cls, args: argparse.Namespace, utterances: Sequence[Utterance]) -> Self:
        """For the flags of `add_output_arguments`, and a command's `--phones` and `--nbest`."""
        if args.per_recording and getattr(args, "nbest", 0):
            raise AsrError(
                "an n-best list is of one utterance; leave out --nbest or --per-recording"
            )
        return cls(
            args.format,
            args.out,
            [utterance.id for utterance in utterances],
            utterances=utterances,
            phones=getattr(args, "phones", False),
            per_recording=args.per_recording,
            original_spelling=args.original_spelling,
        )

    def __enter__(self) -> Self:
        if self._folder:
            self._folder.path.mkdir(parents=True, exist_ok=True)
        return self

    def __exit__(self, *exception: object) -> None:
        """A recording is written with its last segment, so a later error does not lose it."""

    def write(self, utterance_id: str, transcript: Transcript) -> None:
        speaker, start = "", 0.0
        if self._per_recording:
            utterance = self._utterances[utterance_id]
            start = utterance.start
            speaker = "" if utterance.speaker == utterance_id else utterance.speaker.strip()
        segment = Segment.of(
            utterance_id,
            transcript,
            speaker=speaker,
            start=start,
            original_spelling=self._original_spelling,
        )
        self._gathered[self._names[utterance_id]].append(segment)
        self._finish(utterance_id, transcript.alternatives)

    def write_all(self, results: Iterable[tuple[str, Transcript | AsrError]]) -> int:
        """Write the transcripts and log the errors. Returns a command's exit status."""
        failures = total = 0
        for utterance_id, result in results:
            total += 1
            if isinstance(result, AsrError):
                log.error("%s", result)
                failures += 1
                self._finish(utterance_id, ())
            else:
                self.write(utterance_id, result)
        if failures and total > 1:
            log.error("%d of %d failed; the others were written", failures, total)
        return int(failures > 0)

    def _finish(self, utterance_id: str, alternatives: Sequence[Alternative]) -> None:
        name = self._names[utterance_id]
        self._awaited[name] -= 1
        if self._awaited[name] > 0 or name not in self._gathered:
            return
        timeline = self._timeline(name, self._utterances.get(utterance_id))
        text = render_timeline(self._format, timeline, alternatives, phones=self._phones)
        if self._folder is None:
            tqdm.write(text, file=sys.stdout, end="")  # clears any progress bar first
            sys.stdout.flush()
            return
        file, content = self._files[name], text.encode(errors="surrogateescape")
        if self._folder.may_replace(file):
            self._folder.write(file, content)
        elif _beginning(self._folder.path / file, len(content) + 1) != content:
            raise _not_ours(self._folder.path / file)

    def _timeline(self, name: str, utterance: Utterance | None) -> Timeline:
        segments = sorted(self._gathered.pop(name), key=lambda segment: segment.start)
        duration, audio = max(segment.end for segment in segments), None
        if utterance and not utterance.recording.is_command:
            if self._per_recording or not utterance.start:  # or else the times are not the file's
                audio = Path(utterance.recording.source)
            if self._per_recording:
                with contextlib.suppress(AsrError):
                    duration = max(duration, audio_info(utterance.recording).seconds)
        folder = self._folder.path if self._folder else None
        return Timeline(name, duration, segments, self._per_recording, audio, folder)

    def _check_folder(self, folder: OutputFolder) -> None:
        out = folder.path
        named_like_a_file = out.suffix.lower() in map(str.lower, EXTENSIONS.values())
        if not out.is_dir() and (out.exists() or named_like_a_file):
            raise AsrError(f"--out {out}: name a folder; for a single file, use `> {out}` instead")
        for name, file in self._files.items():
            if not folder.may_replace(file):
                pattern = _UNMARKED_OPENINGS.get(self._format, "")
                opening = pattern.format(name).encode(errors="surrogateescape")
                if not opening or _beginning(out / file, len(opening)) != opening:
                    raise _not_ours(out / file)


def _beginning(path: Path, size: int) -> bytes | None:
    if not path.is_file():
        return None
    with path.open("rb") as stream:
        return stream.read(size)


def _not_ours(path: Path) -> AsrError:
    return AsrError(
        f"{path}: exists, and asr did not write it or it has been changed since, so it is left "
        "alone; move it away, or choose another --out folder"
    )
