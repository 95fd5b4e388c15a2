"""Find audio files, and name utterances after them."""

# pathlib is ten times slower than os.path, and raises for long names and unknown users.
# ruff: noqa: PTH111, PTH118, PTH119, PTH122

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path
from urllib.parse import unquote

from asr.corpus.audio.embedded import clip_in
from asr.corpus.audio.recording import TELEPHONE_CODINGS
from asr.corpus.utterance import Utterance

VIDEO_SUFFIXES = (
    *(".3gp", ".webm", ".mkv", ".mp4", ".mov", ".avi", ".m4v", ".mpg", ".mpeg", ".mts", ".m2ts"),
    *(".ts", ".vob", ".wmv", ".asf", ".flv", ".ogv", ".mxf"),
)
# In order of preference, where a corpus has one recording in several formats.
AUDIO_SUFFIXES = (
    *(".flac", ".wav", ".sph", ".aiff", ".aif", ".aifc", ".au", ".caf", ".w64", ".rf64", ".nist"),
    *(".wv", ".ogg", ".oga", ".opus", ".mp3", ".mp2", ".m4a", ".m4b", ".aac", ".wma", ".amr"),
    *(".spx", ".ac3", ".mka", ".awb", ".3ga", ".dss", ".wav49", ".g722", ".g729"),
    *TELEPHONE_CODINGS,
    *VIDEO_SUFFIXES,
)
AUDIO_FOLDERS = {"audio", "audios", "clips", "data", "flac", "mp3", "recordings", "wav", "wavs"}

_AUDIO = frozenset(AUDIO_SUFFIXES)
_NOT_IN_IDS = re.compile(r"[\s\ud800-\udfff]")


def is_audio(path: Path | str) -> bool:
    return os.path.splitext(path)[1].lower() in _AUDIO


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def walk_files(directory: Path) -> Iterator[Path]:
    """Yield all files below `directory` in order, through links, without hidden ones."""
    visited = set()
    for folder, folders, names in os.walk(directory, onerror=_raise, followlinks=True):
        real = os.path.realpath(folder)
        if real in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))


def audio_by_stem(directory: Path) -> dict[str, Path]:
    """Find the audio files directly in `directory`, each in its best format."""
    files = [path for path in directory.glob("[!.]*") if is_audio(path)]
    files.sort(key=lambda path: AUDIO_SUFFIXES.index(path.suffix.lower()), reverse=True)
    return {path.stem: path for path in files}


def suffix_of(path: Path) -> str:
    """Return the suffix in lower case, without a `.gz` after it."""
    return os.path.splitext(path.name.lower().removesuffix(".gz"))[1]


def recipe_folders(folder: Path) -> list[Path]:
    """List where Kaldi's and Lhotse's relative paths may start: usually two above their folder."""
    return [folder, Path.cwd(), folder.parent, folder.parent.parent]


def locate(written: str, bases: Sequence[Path]) -> str:
    """Return the absolute path of a file that a list names, under the first of `bases` that has it.

    Lists made on Windows or macOS spell separators and accents differently from the disk.
    """
    if _is_plain(written) and written.isascii() and "\\" not in written:
        return written
    path = os.path.expanduser(written)
    slashed = path.replace("\\", "/")
    forms = (path, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD")))
    places = (os.path.join(base, form) for form in dict.fromkeys(forms) for base in bases)
    files = filterfalse(os.path.isdir, filter(os.path.exists, places))
    found = next(files, None) or os.path.join(bases[0], path)
    return found if _is_plain(found) else absolute(Path(found))


def locate_audio(written: str, bases: Sequence[Path]) -> str:
    """Locate a file whose suffix the list may leave out, as LJSpeech's does."""
    if is_audio(written) or clip_in(written):
        return locate(written, bases)
    candidates = (locate(written + suffix, bases) for suffix in ("", ".wav", *AUDIO_SUFFIXES))
    return next(filter(os.path.isfile, candidates), None) or locate(written, bases)


def locate_link(link: str, folder: Path) -> Path:
    """Find the recording that a transcript in `folder` names, in any format and folder nearby."""
    name = unquote(link).replace("\\", "/").rpartition("/")[2]
    names = (link.removeprefix("file://"), name, os.path.splitext(name)[0])
    bases = [folder, *audio_folders_near(folder)]
    places = [locate_audio(each, bases) for each in names[: 3 if is_audio(name) else 2]]
    return Path(next(filter(os.path.isfile, places), places[1]))


def audio_folders_near(folder: Path) -> list[Path]:
    """List the folders such as `wav` that lie in `folder` or beside it."""
    names = sorted({*AUDIO_FOLDERS, "sph"})
    return list(filter(os.path.isdir, (b / n for b in (folder, folder.parent) for n in names)))


def absolute(path: Path) -> str:
    """Make a path absolute and free of `..`. It keeps its own name, even where that is a link."""
    path = path.absolute()
    return str(Path(os.path.realpath(path.parent), path.name) if ".." in path.parts else path)


def as_id(name: str) -> str:
    """Make `name` one field of a Kaldi table: spaces and bytes that are not UTF-8 become `_`."""
    return name if name.isprintable() and " " not in name else _NOT_IN_IDS.sub("_", name)


def file_ids(paths: Sequence[Path | str]) -> list[str]:
    """Give each file a distinct id: its stem, or among namesakes its path from their common folder.

    Names that still collide, like `a b.wav` and `a_b.wav`, get `-2`, `-3` and so on.
    """
    stems = [as_id(os.path.splitext(os.path.basename(path))[0]) for path in paths]
    counts, namesakes = Counter(stems), defaultdict(set)
    for stem, path in zip(stems, paths, strict=True):
        if counts[stem] > 1:
            namesakes[stem].add(Path(path))
    roots = {
        stem: os.path.commonpath([path.parent for path in group])
        for stem, group in namesakes.items()
        if len(group) > 1
    }
    wanted = [
        as_id(str(Path(path).relative_to(roots[stem]))) if stem in roots else stem or "_"
        for stem, path in zip(stems, paths, strict=True)
    ]
    return number_repeats(wanted)


def with_distinct_ids(utterances: Sequence[Utterance]) -> list[Utterance]:
    """Rename the later utterances of an id, as `number_repeats` does."""
    pairs = zip(number_repeats([u.id for u in utterances]), utterances, strict=True)
    return [u if u.id == key else replace(u, id=key) for key, u in pairs]


def number_repeats(names: list[str]) -> list[str]:
    """Rename the second `a` to `a-2`, or to the next number that is not among the names."""
    if len(reserved := set(names)) == len(names):
        return names
    chosen: dict[str, None] = {}
    tried: dict[str, int] = {}
    for name in names:
        candidate, number = name, tried.get(name, 1)
        while candidate in chosen or (candidate != name and candidate in reserved):
            number += 1
            candidate = f"{name}-{number}"
        chosen[candidate], tried[name] = None, number
    return list(chosen)


def _is_plain(path: str) -> bool:
    """Check that a path is absolute already, and has nothing to tidy."""
    return path[:1] == "/" and "/." not in path and "//" not in path and path[-1] != "/"


def _raise(error: OSError) -> None:
    raise error
