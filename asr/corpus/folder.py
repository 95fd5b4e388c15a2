"""Read a folder of audio, and pair each file with its transcript there or in a parallel folder."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import itemgetter
from pathlib import Path

from asr.base.errors import AsrError
from asr.corpus.annotations import (
    LINKING,
    TIMED,
    Found,
    linked_audio,
    list_transcripts,
    unread_format,
    utterances_in,
)
from asr.corpus.audio.recording import Recording
from asr.corpus.options import CorpusOptions
from asr.corpus.paths import (
    AUDIO_FOLDERS,
    AUDIO_SUFFIXES,
    absolute,
    as_id,
    audio_folders_near,
    file_ids,
    is_audio,
    is_video,
    walk_files,
    with_distinct_ids,
)
from asr.corpus.sets import first_split, split_named
from asr.corpus.utterance import NotACorpusError, Utterance
from asr.corpus.xml_transcripts import is_other_xml

_Name = tuple[str, ...]  # the parts of a path, without its suffix

_TEXT_FOLDERS = {"txt", "text", "texts", "lab", "labels", "transcripts", "transcriptions"}
_KIND_FOLDERS = AUDIO_FOLDERS | _TEXT_FOLDERS
_NOT_TRANSCRIPTS = {"readme", "license", "licence", "copying", "notes"}
# SayMore keeps careful repetitions and oral translations beside a session's recording.
_RESPOKEN = re.compile(r"\.\w+_Annotations/|\.oralAnnotations\.")


def read_folder(
    directory: Path, files: Sequence[Path], options: CorpusOptions, *, need_text: bool
) -> list[Utterance]:
    """Read a folder's `files`. With `need_text`, transcripts without audio are included."""
    root = Path(absolute(directory))
    audio = [p for p in files if is_audio(p) and not (need_text and _RESPOKEN.search(str(p)))]
    if not (audio or options.text_only):
        linking = [p for p in files if p.suffix.lower() in LINKING and not is_other_xml(p)]
        if not linking:
            fault = next(filter(None, map(unread_format, files)), "check the path")
            raise NotACorpusError(f"{directory}: no audio files or manifests below; {fault}")
        each = (read_timed_file(path, options, need_text=need_text) for path in linking)
        return with_distinct_ids([utterance for own in each for utterance in own])  # as drafts are
    if options.text_dir and audio:
        files = list(walk_files(Path(absolute(Path(options.text_dir)))))
    is_asked_for = bool(options.tiers or options.text_suffix or options.text_dir)
    candidates = files if audio else [path for path in files if path.suffix.lower() in TIMED]
    found = _find_transcripts(candidates if need_text or is_asked_for else [], options)
    audio, paired = _pair_transcripts(audio, found) if found else (audio, {})
    timed = {name for name in found if found[name][0].path.suffix.lower() in TIMED}
    if not (paired or (options.text_only and timed)) and (need_text or is_asked_for):
        advice = _advice(audio, files)
        raise NotACorpusError(f"{directory}: no audio file has a transcript; {advice}")
    orphans = []
    if need_text and not (options.text_dir and audio):  # which may serve other sets too
        for name in sorted(found.keys() - paired.values()):
            path = Path(*name[:-1], f"{name[-1]}.wav")
            if name in timed:
                orphans.append(path)
            elif name[-1].lower() not in _NOT_TRANSCRIPTS:
                audio.append(path)
            paired[name] = name

    def read(path: Path, key: str, speaker: str) -> list[Utterance]:
        transcripts = found.get(paired.get(_name_of(path), ()), [])
        whole = Utterance(key, Recording(str(path)), speaker)
        return utterances_in(transcripts, whole, options, need_text)

    splits = _splits([*audio, *orphans], root)
    speakers = _speakers(audio, root, bool(splits))
    contents = list(map(read, audio, file_ids(audio), speakers))
    if _is_folder_for_each_clip(audio, speakers, contents):
        above = _speakers([path.parent for path in audio], root, bool(splits))
        for own, old, new in zip(contents, speakers, above, strict=True):
            own[:] = [replace(u, speaker=new or u.id) if u.speaker == old else u for u in own]
    for path in orphans:
        contents.append([replace(u, text_only=True) for u in read(path, as_id(path.stem), "")])
    for number, split in enumerate(splits):
        contents[number] = [replace(u, split=split) for u in contents[number]]
    return with_distinct_ids([utterance for own in contents for utterance in own])


def read_timed_file(path: Path, options: CorpusOptions, *, need_text: bool) -> list[Utterance]:
    """Read one timed transcript. Its audio is beside it, or in a folder nearby."""
    utterances = []
    for entry, source in _with_audio(Path(absolute(path)), options):
        whole = Utterance(as_id(source.stem), Recording(str(source)), "")
        utterances += utterances_in([entry], whole, options, need_text)
    if len(utterances) == 1 and utterances[0].fault:
        raise AsrError(utterances[0].fault)
    return with_distinct_ids(utterances)


def audio_beside(path: Path) -> Path:
    """Find the recording of an ELAN file or a TextGrid."""
    return _with_audio(path, CorpusOptions())[0][1]


def _with_audio(path: Path, options: CorpusOptions) -> list[tuple[Found, Path]]:
    found = _find_transcripts([path], replace(options, text_suffix=path.suffix))
    folders = dict.fromkeys([path.parent, *audio_folders_near(path.parent)])
    audio = [p for folder in folders for p in sorted(folder.glob("[!.]*")) if is_audio(p)]
    audio += filter(os.path.isfile, linked_audio(path))
    audio, texts = _pair_transcripts(list(dict.fromkeys(audio)), found)
    paired = {texts[_name_of(file)]: file for file in audio if _name_of(file) in texts}
    return [
        (entry, paired.get(name, path.parent / f"{name[-1]}.wav"))
        for name, (entry, *_) in found.items()
    ]


def _name_of(path: Path) -> _Name:
    """Split a path into NFC parts, without an audio suffix, so that `a.wav` matches `a`."""
    parts = (*path.parent.parts, path.stem if is_audio(path) else path.name)
    return tuple(unicodedata.normalize("NFC", part) for part in parts)


def _find_transcripts(files: Sequence[Path], options: CorpusOptions) -> dict[_Name, list[Found]]:
    """Group the transcripts by the name that their audio would have in the same folder."""
    found: dict[_Name, list[Found]] = {}
    for audio, transcript in list_transcripts(files, options):
        found.setdefault(_name_of(audio), []).append(transcript)
    return found


def _pair_transcripts(
    audio: Sequence[Path], found: Mapping[_Name, list[Found]]
) -> tuple[list[Path], dict[_Name, _Name]]:
    """Return the recordings and their transcripts, paired by name or else by links.

    Of several files that one timed transcript describes, such as a video and its WAV, one is kept.
    """
    files = defaultdict(list)
    for path in audio:
        files[_name_of(path)].append(path)
    paired = _pair_by_name(files.keys(), found)
    namesakes = {text: name for name, text in paired.items()}
    used, described = set(), set()
    for text in sorted(found, key=lambda text: (text not in namesakes, text)):
        path = min(found[text], key=lambda entry: entry.rank).path
        if path.suffix.lower() not in TIMED:
            continue
        links = linked_audio(path)
        names = [*map(_name_of, links), *([namesakes[text]] if text in namesakes else [])]
        group = {file for n in names if paired.get(n, text) == text for file in files.get(n, [])}
        if group:
            best = min(group, key=partial(_preference, transcript=path, links=links))
            paired[_name_of(best)] = text
            used.add(best)
            described |= group
    return [path for path in audio if path in used or path not in described], paired


def _preference(
    audio: Path, transcript: Path, links: Sequence[Path]
) -> tuple[bool, bool, int, int, Path]:
    """Rank a recording, lowest first. Subtitles follow the video, and annotations the sound."""
    is_wrong_kind = is_video(audio) != (transcript.suffix.lower() in (".srt", ".vtt"))
    suffix = audio.suffix.lower()
    quality = AUDIO_SUFFIXES.index(suffix) if suffix in AUDIO_SUFFIXES else len(AUDIO_SUFFIXES)
    return audio not in links, is_wrong_kind, [*links, audio].index(audio), quality, audio


def _pair_by_name(audio: Collection[_Name], texts: Collection[_Name]) -> dict[_Name, _Name]:
    """Pair each recording with a transcript, by the first of these keys that only they share.

    1. The whole path.
    2. The path without folders such as `wav` and `txt`: `ann/wav/1` and `ann/txt/1`.
    3. The end of the path: `wav48/ann/1` and `typed/ann/1`. The folders just before that end must
       each belong to one side alone, or a missing file would pair `ann/1` with `bob/1`.
    """
    paired = {name: name for name in audio if name in texts}
    if len(paired) == min(len(audio), len(texts)):
        return paired
    matches = _unique_matches(audio, texts, _without_kinds)
    for depth in (4, 3, 2, 1):
        before = slice(-depth - 1, -depth)
        shared = {name[before] for name in audio} & {name[before] for name in texts}
        for name, text in _unique_matches(audio, texts, itemgetter(slice(-depth, None))):
            if name[before] not in shared and text[before] not in shared:
                matches.append((name, text))
    taken = set(paired)
    for name, text in matches:
        if name not in paired and text not in taken:
            paired[name] = text
            taken.add(text)
    return paired


def _without_kinds(name: _Name) -> _Name:
    folders = [folder for folder in name[:-1] if folder.lower() not in _KIND_FOLDERS]
    return (*folders, name[-1])


def _unique_matches(
    audio: Collection[_Name], texts: Collection[_Name], key: Callable[[_Name], _Name]
) -> list[tuple[_Name, _Name]]:
    groups: dict[_Name, tuple[list[_Name], list[_Name]]] = defaultdict(lambda: ([], []))
    for side, names in enumerate((audio, texts)):
        for name in names:
            groups[key(name)][side].append(name)
    return [
        (ours[0], theirs[0]) for ours, theirs in groups.values() if len(ours) == len(theirs) == 1
    ]


def _advice(audio: Sequence[Path], files: Sequence[Path]) -> str:
    """Say how a folder's transcripts could be found, or why they cannot be read."""
    stems = {path.stem for path in audio}
    namesakes = [
        (path.name[at:], path)
        for path in files
        if not is_audio(path)
        for at, character in enumerate(path.name)
        if character in "._" and path.name[:at] in stems
    ]
    faults = {suffix: _why_unread(path) for suffix, path in dict(namesakes).items()}
    if suffixes := Counter(suffix for suffix, _ in namesakes if not faults[suffix]):
        listed = " ".join(suffix for suffix, _ in suffixes.most_common(10))
        return f"give the transcripts' ending with --text-suffix. These occur: {listed}"
    return next(filter(None, faults.values()), None) or (
        "put a NAME.txt, .lab, .eaf, .TextGrid, .srt or .vtt beside each, name their folder with "
        "--text-dir, or name a manifest instead of the folder"
    )


def _why_unread(path: Path) -> str | None:
    with suppress(OSError), path.open(errors="replace", encoding="utf-8-sig") as stream:
        return unread_format(path, stream.read(100))
    return None


def _splits(audio: Sequence[Path], root: Path) -> list[str]:
    """Return each file's split, if most lie in folders named for training and for another."""
    splits = [first_split(path.parts[len(root.parts) : -1]) for path in audio]
    are_splits = "train" in splits and {"dev", "test"}.intersection(splits)
    return splits if are_splits and 2 * splits.count("") < len(splits) else []


def _speakers(audio: Sequence[Path], root: Path, has_splits: bool) -> list[str]:
    """Name each file's speaker after its folders below `root`, less those that all files share."""
    folders = []
    for path in audio:
        parts = [p for p in path.parts[len(root.parts) : -1] if p.lower() not in AUDIO_FOLDERS]
        folders.append([part for part in parts if not (has_splits and split_named(part))])
    while folders and all(len(parts) > 1 and parts[0] == folders[0][0] for parts in folders):
        folders = [parts[1:] for parts in folders]
    return [as_id("-".join(parts)) for parts in folders]


def _is_folder_for_each_clip(
    audio: Sequence[Path], speakers: Sequence[str], contents: Sequence[Sequence[Utterance]]
) -> bool:
    """Tell whether the folders are numbered and hold about one utterance each."""
    folders = {path.parent for path in audio}
    are_numbered = all(re.search(r"\d", folder.name) for folder in folders)
    return len(set(speakers)) > 2 and are_numbered and sum(map(len, contents)) < 1.5 * len(folders)
