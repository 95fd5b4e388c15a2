"""A folder of audio, with a `.txt` or `.lab` transcript beside each file."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

from asr.audio.recording import Recording
from asr.corpus.paths import absolute, as_id, file_ids, is_audio, walk_files
from asr.corpus.transcripts import read_table
from asr.corpus.utterance import Utterance
from asr.errors import AsrError
from asr.storage.textfile import read_lines

_NOT_TRANSCRIPTS = {"readme", "license", "licence", "copying", "notes"}
_NOT_SPEAKERS = {"audio", "audios", "clips", "data", "flac", "mp3", "recordings", "wav", "wavs"}


def read_folder(directory: Path, *, need_text: bool = True) -> list[Utterance]:
    """Subfolders are speakers. With `need_text`, a transcript without audio is included."""
    root = Path(absolute(directory))
    files = list(walk_files(root))
    audio = [path for path in files if is_audio(path)]
    if not audio:
        raise AsrError(f"{directory}: no wav.scp here, and no audio files below; check the path")
    names = {_pairing_name(path) for path in audio}
    texts = _read_texts(files, names, need_text)
    if need_text:
        if not names & texts.keys():
            raise AsrError(
                f"{directory}: no audio file has a transcript; put NAME.txt or NAME.lab beside "
                "each, or name a manifest (CSV, TSV or JSON Lines) instead of the folder"
            )
        audio += [Path(f"{name}.wav") for name in sorted(texts.keys() - names)]
    return [
        Utterance(key, Recording(str(path)), speaker or key, texts.get(_pairing_name(path)))
        for key, path, speaker in zip(file_ids(audio), audio, _speakers(audio, root), strict=True)
    ]


def _pairing_name(path: Path) -> str:
    return unicodedata.normalize("NFC", str(path.with_suffix("")))


def _read_texts(files: Sequence[Path], audio_names: set[str], orphans: bool) -> dict[str, str]:
    """Transcripts by `_pairing_name`, including those of LibriSpeech's `*.trans.txt` lists."""
    texts: dict[str, str] = {}
    for path in files:
        if path.name.endswith(".trans.txt"):
            for key, entry in read_table(path).items():
                texts[_pairing_name(path.parent / f"{key}.wav")] = entry.value
        elif path.suffix.lower() in (".txt", ".lab"):
            named_after_file = is_audio(Path(path.stem))  # a.wav.txt
            name = _pairing_name(path.with_suffix("") if named_after_file else path)
            if name in audio_names or (orphans and path.stem.lower() not in _NOT_TRANSCRIPTS):
                text = " ".join(word for _, line in read_lines(path) for word in line.split())
                if texts.setdefault(name, text) != text:
                    raise AsrError(f"{path}: another transcript of this audio differs; keep one")
    return texts


def _speakers(audio: Sequence[Path], root: Path) -> list[str]:
    """The folders between `root` and each file, less those that all share; "" where none."""
    folders = [
        [part for part in path.relative_to(root).parts[:-1] if part.lower() not in _NOT_SPEAKERS]
        for path in audio
    ]
    while all(len(parts) > 1 and parts[0] == folders[0][0] for parts in folders):
        folders = [parts[1:] for parts in folders]
    return [as_id("-".join(parts)) for parts in folders]
