"""Carnegie Mellon's AN4: spelled names, numbers and addresses."""

from functools import cache
from pathlib import Path

from asr.base.errors import AsrError
from asr.base.storage.textfile import read_lines
from asr.corpus.audio.recording import Recording
from asr.corpus.datadir import read_transcripts
from asr.corpus.datasets import Resources, first_file
from asr.corpus.paths import absolute, audio_by_stem
from asr.corpus.utterance import Utterance

_HOLD_OUT_EVERY = 10


def find_sets(root: Path) -> dict[str, list[Utterance]]:
    """List `train`, `dev` and `test`. Dev is every tenth training speaker of each sex."""
    corpus = _corpus_folder(root)
    training = _read_part(corpus, "train")
    speakers = sorted({utterance.speaker for utterance in training})
    held_out = set()
    for sex in "fm":  # the first letter of a speaker's name
        group = [speaker for speaker in speakers if speaker.startswith(sex)]
        held_out.update(group[1::_HOLD_OUT_EVERY][: max(1, round(len(group) / _HOLD_OUT_EVERY))])
    return {
        "train": [utterance for utterance in training if utterance.speaker not in held_out],
        "dev": [utterance for utterance in training if utterance.speaker in held_out],
        "test": _read_part(corpus, "test"),
    }


def find_resources(root: Path) -> Resources:
    etc = _corpus_folder(root) / "etc"
    return Resources(first_file(etc / "an4.dic"), first_file(etc / "an4.lm", etc / "an4.ug.lm"))


def _corpus_folder(root: Path) -> Path:
    for folder in (root, root / "an4"):
        if (folder / "etc" / "an4_train.transcription").is_file():
            return Path(absolute(folder))
    raise AsrError(
        f"{root}: no etc/an4_train.transcription here; give --corpus the folder that holds "
        "AN4's etc/ and wav/"
    )


def _read_part(corpus: Path, part: str) -> list[Utterance]:
    texts = read_transcripts(corpus / "etc" / f"an4_{part}.transcription")
    listing = cache(audio_by_stem)
    utterances = []
    for _, line in read_lines(corpus / "etc" / f"an4_{part}.fileids"):
        stem = corpus / "wav" / line.strip()
        audio = listing(stem.parent).get(stem.name, f"{stem}.wav")
        text = texts.get(stem.name)
        utterances.append(Utterance(stem.name, Recording(str(audio)), stem.parent.name, text))
    return sorted(utterances, key=lambda utterance: utterance.id)
