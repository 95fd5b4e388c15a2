"""Utterances from whatever the user points at."""

from collections.abc import Sequence
from pathlib import Path

from asr.audio.recording import Recording
from asr.corpus.annotations import TIMED
from asr.corpus.datadir import read_data_dir
from asr.corpus.folder import read_folder, read_timed_file
from asr.corpus.manifest import read_manifest
from asr.corpus.options import DEFAULT_OPTIONS, CorpusOptions
from asr.corpus.paths import absolute, file_ids, is_audio, walk_files
from asr.corpus.utterance import Utterance
from asr.errors import AsrError

_FORMS = "a Kaldi data directory, a CSV, TSV or JSON Lines manifest, or a folder of audio"


def read_corpus(
    path: Path,
    options: CorpusOptions = DEFAULT_OPTIONS,
    *,
    need_text: bool = True,
) -> list[Utterance]:
    """A data directory, manifest, folder or timed transcript, sorted by id; text is as written.

    An utterance that lacks its transcript or its audio is included, for the validator to list.
    """
    if not path.exists():
        raise AsrError(f"{path}: no such file or folder; name {_FORMS}")
    if path.name == "wav.scp":
        path = path.parent
    if (path / "wav.scp").exists():
        utterances = read_data_dir(path, allow_pipes=options.allow_pipes, need_text=need_text)
    elif path.is_dir():
        utterances = read_folder(path, options, need_text=need_text)
    elif path.suffix.lower() in TIMED:
        utterances = read_timed_file(path, options, need_text=need_text)
    elif is_audio(path):
        raise AsrError(f"{path}: a single audio file; name {_FORMS}")
    else:
        utterances = read_manifest(path, need_text=need_text)
    if not utterances:
        raise AsrError(f"{path}: lists no utterances; check that it is the right one")
    return sorted(utterances, key=lambda utterance: utterance.id)


def utterances_from_paths(paths: Sequence[Path]) -> list[Utterance]:
    """One utterance, its own speaker, for each file named or found in a named folder, in order.

    A missing file, or a folder without audio, is kept, so that it fails alone when it is read.
    """
    files = []
    for path in map(Path, map(absolute, paths)):
        found = list(filter(is_audio, walk_files(path))) if path.is_dir() else []
        files += found or [path]
    return [
        Utterance(key, Recording(str(path)), key)
        for key, path in zip(file_ids(files), files, strict=True)
    ]
