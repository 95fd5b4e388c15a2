"""Write a model's words into existing ELAN files and TextGrids: `--fill` and `--refresh`.

Decoding takes a while, so a file is read again just before it is written. Only the annotations
that are still as they were get the new words.
"""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from asr.base.console import log
from asr.base.errors import AsrError
from asr.base.storage.output_folder import OutputFolder
from asr.corpus.annotations import TIERED
from asr.corpus.audio.recording import Recording
from asr.corpus.drafts import (
    Guess,
    TierFile,
    Under,
    editing,
    guesses_in,
    mark_guesses,
    open_tiers,
    record_guesses,
)
from asr.corpus.elan import ElanFile
from asr.corpus.folder import audio_beside
from asr.corpus.options import DEFAULT_OPTIONS, CorpusOptions
from asr.corpus.paths import absolute, as_id, walk_files
from asr.corpus.tiers import candidates, choose_tiers, placed_in_audio
from asr.corpus.utterance import Interval, Tier, Utterance
from asr.output.tiers import word_tiers
from asr.output.timeline import Segment
from asr.output.transcript import Transcript

_SHORTEST_SECONDS = 0.1

Results = Iterable[tuple[str, Transcript | AsrError]]
# An annotation to transcribe, by its tier, times and text, which outlast a saving of its file
_Target = tuple[str, Guess]
_Choice = tuple[list[Tier], set[_Target]]  # the tiers of speech, and the targets in them


class FillingWriter:
    """A writer like `TranscriptWriter`, which saves a file when its last annotation is decoded.

    It fills empty annotations in a copy. With `refresh` it redoes the untouched guesses instead,
    and in the file itself unless there is an `out` folder.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        out: Path | None,
        options: CorpusOptions,
        written: bool,
        refresh: bool = False,
    ) -> None:
        self._files, self._options, self._written = _files(paths), options, written
        self._refresh, self.changed = refresh, 0
        self._choose = _untouched if refresh else _blanks
        if out is None and len(self._files) > 1 and not refresh:
            raise AsrError(
                f"there are {len(self._files)} files to fill; add --out DIR for the copies"
            )
        self._folder = OutputFolder(out) if out else None
        if self._folder:
            for name, path in self._files.items():
                if (self._folder.path / name).resolve() == path.resolve():
                    raise AsrError(f"{path}: --out writes a copy; choose another folder")
            self._folder.check(self._files, self._files)
        self._targets = {name: self._find(name) for name in self._files}
        self.utterances = [u for own in self._targets.values() for u in own.values()]
        self._names = {u.id: name for name, own in self._targets.items() for u in own.values()}
        if not self.utterances and refresh:
            log.info("%s: has no untouched guesses, so nothing changes", paths[0])
        elif not self.utterances:
            raise AsrError(
                f"{paths[0]}: no empty annotations; mark the speech with some first, or leave out "
                "--fill for a draft of the whole recording"
            )

    def unfinished(self) -> list[Utterance]:
        return self.utterances

    def file_of(self, utterance: Utterance) -> str:
        return self._names[utterance.id]

    def write_all(self, results: Results) -> int:
        """Write each file and return an exit status. An annotation that fails stays as it is."""
        gathered: dict[str, dict[str, Transcript | None]] = {}
        status = 0
        for key, result in results:
            own = gathered.setdefault(name := self._names[key], {})
            own[key] = None if isinstance(result, AsrError) or result.truncated else result
            if own[key] is None:
                cut = f"{key}: its audio is not whole"
                log.error("%s", result if isinstance(result, AsrError) else cut)
                status = 1
            if len(own) == len(self._targets[name]):
                try:
                    self._write(name, gathered.pop(name))
                except AsrError as error:
                    log.error("%s", error)
                    status = 1
        return status

    def _find(self, name: str) -> dict[_Target, Utterance]:
        file = open_tiers(self._files[name], self._options.encoding)
        tiers = file.tiers(with_gaps=not self._refresh)
        chosen, wanted = self._choose(file, tiers, self._options.tiers)
        if not wanted:
            return {}
        targets = [
            (tier.name, Guess.of(interval)) for tier in chosen for interval in tier.intervals
        ]
        placed = placed_in_audio(file, _audio_of(file), chosen, self._options)
        found = {}
        for number, (target, heard) in enumerate(zip(targets, placed, strict=True), 1):
            if target in wanted:
                key = f"{as_id(name)}-{number}"
                speaker = f"{as_id(name)} {heard.speaker}" if heard.speaker else key
                track = self._options.track
                audio = Recording(str(heard.audio), channel=heard.channel, track=track)
                found[target] = Utterance(key, audio, speaker, None, heard.start, heard.end)
        return found

    def _write(self, name: str, results: Mapping[str, Transcript | None]) -> None:
        path, encoding = self._files[name], self._options.encoding
        heard = {t: found for t, u in self._targets[name].items() if (found := results[u.id])}
        has_copy = self._folder and (self._folder.path / name).exists()
        if not heard or (has_copy and len(heard) < len(results)):
            raise AsrError(f"{name}: not written, as some of its audio could not be read")
        if self._refresh and not self._folder:
            with editing(path, encoding) as file:
                count = self._put(file, heard)
        else:
            count = self._put(file := open_tiers(path, encoding), heard)
            if self._folder:
                file.relink((self._folder.path / name).parent)
                self._folder.check([name], [])
                self._folder.write(name, file.to_bytes())
            else:
                sys.stdout.buffer.write(file.to_bytes())
        self.changed += count
        kind = "untouched sentences" if self._refresh else "empty annotations"
        log.info("%s: transcribed %d of its %d %s", name, count, len(results), kind)

    def _put(self, file: TierFile, heard: Mapping[_Target, Transcript]) -> int:
        """Write the transcripts whose annotations are still wanted, and return how many."""
        tiers = file.tiers(with_gaps=not self._refresh)
        chosen, wanted = self._choose(file, tiers, self._options.tiers)
        edits, guesses = [], []
        for tier in chosen:
            for interval in tier.intervals:
                target = tier.name, Guess.of(interval)
                if target in wanted and target in heard and heard[target].words:
                    segment = Segment.of("", heard[target], self._written, start=interval.start)
                    edits.append((tier, interval, segment))
                    guesses.append(Guess.of(interval._replace(text=segment.text)))
                elif interval.is_guess:  # it may be the other half of one that is replaced
                    guesses.append(Guess.of(interval))
        record_guesses(file, guesses, [Guess.of(interval) for _, interval, _ in edits])
        for tier in chosen:
            _replace_words(file, tier, tiers, [edit[1:] for edit in edits if edit[0] is tier])
        for tier, interval, segment in edits:
            file.set_text(tier.name, interval.place, segment.text)
        return len(edits)


def refresh(
    path: Path,
    transcribe: Callable[[list[Utterance]], Results],
    options: CorpusOptions = DEFAULT_OPTIONS,
) -> int:
    """Transcribe again the untouched sentences of a draft, or of a folder's, and count them."""
    writer = FillingWriter([path], None, options, True, refresh=True)
    if writer.utterances and writer.write_all(transcribe(writer.utterances)) and not writer.changed:
        raise AsrError(f"{path}: could not be refreshed; check that its audio is there and whole")
    return writer.changed


def _audio_of(file: TierFile) -> Path:
    """Find a file's recording, without searching a large folder where its one link says."""
    linked = [medium.path for medium in file.media()] if isinstance(file, ElanFile) else []
    is_plain = [path.with_suffix("") for path in linked] == [file.path.with_suffix("")]
    return linked[0] if is_plain and linked[0].is_file() else audio_beside(file.path)


def _replace_words(
    file: TierFile, tier: Tier, tiers: Sequence[Tier], edits: Sequence[tuple[Interval, Segment]]
) -> None:
    """Replace the words, confidences and phones that a draft has under these sentences."""
    below = {kind: Under(tier, kind, tiers) for kind in ("words", "confidence", "phones")}
    if not below["confidence"].name:
        return
    file.remove(i.place for under in below.values() for old, _ in edits for i in under.of(old))
    for sentence, segment in edits:
        for kind, intervals in word_tiers([segment]).items():
            for start, end, label in intervals if below[kind].name else ():
                start, end = max(start, sentence.start), min(end, sentence.end or end)
                if start < end:
                    file.add(below[kind].name, start, end, label)


def _untouched(file: TierFile, tiers: Sequence[Tier], names: Sequence[str]) -> _Choice:
    """Return the tiers of speech and their guesses, unless the words were edited or glossed."""
    if not guesses_in(file.path, tiers):
        return [], set()
    chosen, targets = mark_guesses(file.path, tiers, choose_tiers(file.path, tiers, names)), set()
    for tier in chosen:
        words, scores = Under(tier, "words", tiers), Under(tier, "confidence", tiers)
        hanging = [t for t in tiers if t.parent and t.parent in (words.name, scores.name)]
        notes = [i for t in hanging if t.name != scores.name for i in t.intervals if i.text]
        glosses = Under(tier, "words", [Tier(words.name, notes)])
        for own in (interval for interval in tier.intervals if interval.is_guess):
            if all(word.text in own.text for word in words.of(own)) and not glosses.of(own):
                targets.add((tier.name, Guess.of(own)))
    return chosen, targets


def _blanks(file: TierFile, tiers: Sequence[Tier], names: Sequence[str]) -> _Choice:
    """Return the tiers of speech and their empty annotations."""
    chosen = choose_tiers(file.path, tiers, names or _speech_tiers(file.path, tiers))
    typed = [interval for tier in chosen for interval in tier.intervals if interval.text]
    # In a TextGrid, one speaker's empty interval is often only the time in which another speaks.
    spoken = [] if isinstance(file, ElanFile) else typed
    blanks = [(tier, i) for tier in chosen for i in tier.intervals if _is_blank(i)]
    others = [tier.name for tier in candidates(file.tiers()) if any(map(_is_blank, tier.intervals))]
    if others and not (names or blanks):
        raise AsrError(
            f"{file.path}: its empty annotations are in {', '.join(others)}; if they are for what "
            "is said, name that tier with --tier"
        )
    return chosen, {(tier.name, Guess.of(i)) for tier, i in blanks if not _is_covered(i, spoken)}


def _speech_tiers(path: Path, tiers: Sequence[Tier]) -> list[str]:
    """Name the evident tiers, and those of further participants in which nothing is written."""
    evident = choose_tiers(path, tiers, ())
    known = {tier.participant for tier in evident} | {""}
    more = [
        tier
        for tier in candidates(tiers)
        if tier.participant not in known
        and not (tier.parent or any(interval.text for interval in tier.intervals))
    ]
    unnamed = [tier.name for tier in evident if tier.intervals and not tier.participant]
    if len(unnamed) > 1 and not any(i.text for tier in evident for i in tier.intervals):
        raise AsrError(
            f"{path}: {', '.join(unnamed)} are all empty; give --tier for each that is for speech"
        )
    return [tier.name for tier in [*evident, *more] if tier.intervals]


def _is_blank(interval: Interval) -> bool:
    return not interval.text and (interval.end or 0) - interval.start >= _SHORTEST_SECONDS


def _is_covered(blank: Interval, spoken: Sequence[Interval]) -> bool:
    start, end = blank.start, blank.end or 0
    shared = sum(max(0, min(end, i.end or 0) - max(start, i.start)) for i in spoken)
    return shared > min(1.0, (end - start) / 2)


def _files(paths: Sequence[Path]) -> dict[str, Path]:
    """Find the ELAN files and TextGrids, by the names that their copies would have."""
    files: dict[str, Path] = {}
    for path in (Path(absolute(path)) for path in paths):
        below = walk_files(path) if path.is_dir() else [path]
        found = [file for file in below if file.suffix.lower() in TIERED and file.is_file()]
        if not found:
            raise AsrError(f"{path}: no ELAN file or TextGrid; name those, or their folder")
        for file in found:
            name = file.relative_to(path).as_posix() if path.is_dir() else file.name
            if files.setdefault(name, file) != file:
                raise AsrError(f"{file}: has the name of {files[name]}; name their common folder")
    return files
