"""A folder of audio, with a transcript for each file beside it or in a parallel folder."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from asr.console import log
from asr.corpus.annotations import PLAIN, TIERED, TIMED, Transcript, transcript_in, utterances_in
from asr.corpus.options import CorpusOptions
from asr.corpus.pairing import AUDIO_FOLDERS, Name, name_of, pair
from asr.corpus.paths import absolute, as_id, file_ids, is_audio, number_repeats, walk_files
from asr.corpus.tiers import linked_media
from asr.corpus.timed import read_stm
from asr.corpus.transcripts import read_kaldi_text
from asr.corpus.utterance import Interval, Utterance
from asr.errors import AsrError

_NOT_TRANSCRIPTS = {"readme", "license", "licence", "copying", "notes"}


class _Found(NamedTuple):
    rank: int  # the lowest wins, where a recording has transcripts in several formats
    path: Path
    read: Transcript


def read_folder(directory: Path, options: CorpusOptions, *, need_text: bool) -> list[Utterance]:
    """Subfolders are speakers. With `need_text`, a plain transcript without audio is included."""
    root = Path(absolute(directory))
    files = list(walk_files(root))
    audio = [path for path in files if is_audio(path)]
    if not audio:
        raise AsrError(f"{directory}: no wav.scp here, and no audio files below; check the path")
    if options.text_dir:
        files = list(walk_files(Path(absolute(Path(options.text_dir)))))
    is_asked_for = bool(options.tiers or options.text_suffix or options.text_dir)
    found = _find_transcripts(files if need_text or is_asked_for else [], options)
    paired = _pair({name_of(path) for path in audio}, found)
    if not paired and (need_text or is_asked_for):
        raise AsrError(f"{directory}: no audio file has a transcript; {_advice(audio, files)}")
    if need_text and not options.text_dir:  # which may serve other sets too
        for name in sorted(found.keys() - paired.values()):
            path = found[name][0].path
            if path.suffix.lower() in TIMED:
                log.warning("%s: not used, as there is no audio named %s", path, name[-1])
            elif name[-1].lower() not in _NOT_TRANSCRIPTS:
                audio.append(Path(*name[:-1], f"{name[-1]}.wav"))
                paired[name] = name
    utterances = []
    for key, path, speaker in zip(file_ids(audio), audio, _speakers(audio, root), strict=True):
        text = paired.get(name_of(path))
        transcript = partial(_read_best, found[text]) if text else None
        utterances += utterances_in(transcript, path, key, speaker, need_text=need_text)
    return _with_distinct_ids(utterances)


def read_timed_file(path: Path, options: CorpusOptions, *, need_text: bool) -> list[Utterance]:
    """One ELAN, TextGrid, subtitle or STM file. Its audio is beside it, or in a folder nearby."""
    path = Path(absolute(path))
    found = _find_transcripts([path], replace(options, text_suffix=path.suffix))
    nearby = [base / name for base in path.parents[:2] for name in sorted({*AUDIO_FOLDERS, "sph"})]
    folders = filter(Path.is_dir, dict.fromkeys([path.parent, *nearby]))
    audio = {
        name_of(p): p for folder in folders for p in sorted(folder.glob("[!.]*")) if is_audio(p)
    }
    paired = {text: audio[name] for name, text in _pair(audio, found).items()}
    utterances = []
    for name, (entry, *_) in found.items():
        source = paired.get(name, path.parent / f"{name[-1]}.wav")
        utterances += utterances_in(entry.read, source, as_id(source.stem), "", need_text=need_text)
    if len(utterances) == 1 and utterances[0].fault:
        raise AsrError(utterances[0].fault)
    return _with_distinct_ids(utterances)


def _find_transcripts(files: Sequence[Path], options: CorpusOptions) -> dict[Name, list[_Found]]:
    """By the name of the audio that they would lie beside."""
    suffixes: Sequence[str] = TIERED if options.tiers else (*PLAIN, *TIMED)
    if options.text_suffix:
        written = options.text_suffix.lower()
        suffixes = [written if written.startswith((".", "_", "-")) else f".{written}"]
    found = defaultdict(list)
    for path in files:
        suffix = next(filter(path.name.lower().endswith, suffixes), None)
        if suffix and not is_audio(path):
            rank = 0 if suffix in PLAIN else suffixes.index(suffix)
            for name, read in _transcripts_in(path, suffix, options):
                found[name].append(_Found(rank, path, read))
    return dict(found)


def _transcripts_in(
    path: Path, suffix: str, options: CorpusOptions
) -> Iterator[tuple[Name, Transcript]]:
    """One, or one for each recording in an STM file or in LibriSpeech's `*.trans.txt`."""
    try:
        if path.name.endswith(".trans.txt"):
            listed = {
                key: [Interval(text)]
                for key, text in read_kaldi_text(path, options.encoding).items()
            }
        elif path.suffix.lower() == ".stm":
            listed = read_stm(path, options.encoding)
        else:
            yield name_of(path, suffix), transcript_in(path, options)
            return
    except AsrError as error:
        log.warning("%s", error)  # its recordings cannot be told, and will lack transcripts
        yield name_of(path, suffix), partial(_given, error)
        return
    for key, intervals in listed.items():
        yield name_of(path.parent / key), partial(_given, intervals)


def _given(result: list[Interval] | AsrError, audio: Path) -> list[Interval]:
    if isinstance(result, AsrError):
        raise result
    return result


def _read_best(found: Sequence[_Found], audio: Path) -> list[Interval]:
    first, *others = (entry for entry in found if entry.rank == min(e.rank for e in found))
    intervals = first.read(audio)
    for other in others:
        if other.read(audio) != intervals:
            raise AsrError(
                f"{other.path}: another transcript of this audio, {first.path.name}, differs; "
                "keep one, or choose with --text-suffix"
            )
    return intervals


def _pair(audio: Collection[Name], found: dict[Name, list[_Found]]) -> dict[Name, Name]:
    """By name, or else by the recording that an ELAN file says it was made with."""
    paired = pair(audio, found)
    for text in sorted(found.keys() - paired.values()):
        path = found[text][0].path
        with suppress(AsrError):
            media = linked_media(path) if path.suffix.lower() == ".eaf" else []
            names = [name_of(path.parent / name) for name in media]
            if free := [name for name in names if name in audio and name not in paired]:
                paired[free[0]] = text
    return paired


def _advice(audio: Sequence[Path], files: Sequence[Path]) -> str:
    stems = {path.stem for path in audio}
    suffixes = Counter(
        path.name[at:]
        for path in files
        for at, character in enumerate(path.name)
        if character in "._" and path.name[:at] in stems and not is_audio(path)
    )
    if suffixes:
        listed = " ".join(suffix for suffix, _ in suffixes.most_common(10))
        return f"give the transcripts' ending with --text-suffix. These occur: {listed}"
    lists = [path for path in files if path.suffix.lower() in (".csv", ".tsv", ".jsonl")]
    return (
        "put a NAME.txt, .lab, .eaf, .TextGrid, .srt or .vtt beside each, name their folder with "
        f"--text-dir, or name {lists[0] if lists else 'a manifest'} instead of the folder"
    )


def _speakers(audio: Sequence[Path], root: Path) -> list[str]:
    """The folders between `root` and each file, less those that all share; "" where none."""
    folders = [
        [part for part in path.parts[len(root.parts) : -1] if part.lower() not in AUDIO_FOLDERS]
        for path in audio
    ]
    while all(len(parts) > 1 and parts[0] == folders[0][0] for parts in folders):
        folders = [parts[1:] for parts in folders]
    return [as_id("-".join(parts)) for parts in folders]


def _with_distinct_ids(utterances: Sequence[Utterance]) -> list[Utterance]:
    ids = number_repeats([utterance.id for utterance in utterances])
    return [replace(utterance, id=key) for key, utterance in zip(ids, utterances, strict=True)]
