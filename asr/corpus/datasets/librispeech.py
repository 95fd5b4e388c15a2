"""LibriSpeech and Mini LibriSpeech (Panayotov et al., 2015): on disk, or from OpenSLR."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from asr.base.errors import AsrError
from asr.corpus.audio.recording import Recording
from asr.corpus.datadir import read_kaldi_text
from asr.corpus.datasets import Resources, first_file
from asr.corpus.datasets.fetch import download_error, extract, fetch, fetch_checksums
from asr.corpus.paths import absolute, audio_by_stem
from asr.corpus.utterance import Utterance

OPENSLR = "https://www.openslr.org/resources"

_EVALUATION = ("dev-clean", "dev-other", "test-clean", "test-other")
SUBSETS = {
    "mini": ("train-clean-5", "dev-clean-2"),
    "100": ("train-clean-100", *_EVALUATION),
    "960": ("train-clean-100", "train-clean-360", "train-other-500", *_EVALUATION),
}
LEXICON = "librispeech-lexicon.txt"
TRIGRAM = "3-gram.pruned.3e-7.arpa.gz"
LARGER_TRIGRAM = "3-gram.pruned.1e-7.arpa.gz"
FOURGRAM = "4-gram.arpa.gz"

_AUDIO_RESOURCE = {"mini": 31, "100": 12, "960": 12}
_LANGUAGE_RESOURCE = 11


def find_sets(root: Path, size: str | None = None) -> dict[str, list[Utterance]]:
    """List `train`, then the dev sets, then the test sets. A speaker is a reader in one chapter.

    `root` is or holds `LibriSpeech/`. Without `size`, the largest that is on disk is taken.
    """
    corpus = _corpus_folder(root)
    names = _subsets_on_disk(corpus) if size is None else SUBSETS[size]
    if missing := _missing(corpus, names):
        raise AsrError(f"{corpus}: no {', '.join(missing)} here; get it with --download {size}")
    training = [name for name in names if name.startswith("train")]
    if not training:
        raise AsrError(f"{corpus}: no train-* folder here; add one, or use --download")
    evaluation = {name: _read_subsets(corpus, [name]) for name in names if name not in training}
    return {"train": _read_subsets(corpus, training), **evaluation}


def detect_size(root: Path) -> str:
    """Return the largest size whose training sets are all on disk, or else "mini"."""
    present = set(_subset_folders(_corpus_folder(root)))
    for size in ("960", "100"):
        if present >= set(SUBSETS[size]) - set(_EVALUATION):
            return size
    return "mini"


def find_resources(root: Path, size: str | None = None) -> Resources:
    """Find the lexicon and LMs, under OpenSLR's names, in or beside `LibriSpeech/`."""
    corpus = _corpus_folder(root)

    def find(*names: str) -> Path | None:
        return first_file(*(folder / name for name in names for folder in (corpus, corpus.parent)))

    rescore_lm = None if (size or detect_size(corpus)) == "mini" else find(FOURGRAM)
    return Resources(find(LEXICON), find(TRIGRAM, LARGER_TRIGRAM), rescore_lm)


def download(
    size: str, directory: Path, mirror: str = OPENSLR, *, lexicon: bool = True, lm: bool = True
) -> None:
    """Fetch what `directory` lacks. `mirror` holds the folders 11, 12 and 31, or `resources/`."""
    wanted = [LEXICON] * lexicon + [TRIGRAM] * lm + [FOURGRAM] * (lm and size != "mini")
    files = [name for name in wanted if not (directory / name).is_file()]
    corpus, resource = directory / "LibriSpeech", _AUDIO_RESOURCE[size]
    if not (files or _missing(corpus, SUBSETS[size])):
        return
    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(directory / ".download.lock"):  # another run may be fetching the same
        base, checksums = _open_mirror(mirror, resource)
        for subset in _missing(corpus, SUBSETS[size]):
            archive, url = directory / f"{subset}.tar.gz", f"{base}/{resource}"
            if archive.name not in checksums:
                raise download_error(f"{url}/md5sum.txt: no checksum for {archive.name}")
            brought_by_user = archive.exists()
            fetch(f"{url}/{archive.name}", archive, checksums[archive.name])
            _unpack_subset(archive, subset, corpus)
            if not brought_by_user:
                archive.unlink()
        if files:
            url = f"{base}/{_LANGUAGE_RESOURCE}"
            checksums = fetch_checksums(f"{url}/md5sum.txt")
            for name in files:
                fetch(f"{url}/{name}", directory / name, checksums.get(name))


def _missing(corpus: Path, subsets: Sequence[str]) -> list[str]:
    return [name for name in subsets if not (corpus / name).is_dir()]


def _open_mirror(mirror: str, resource: int) -> tuple[str, dict[str, str]]:
    """Return the URL above the numbered folders, and the checksums of the audio."""
    mirror = mirror.rstrip("/")
    if not mirror.startswith(("http://", "https://", "file://")):
        raise AsrError(f"--mirror {mirror}: not a URL; write one like {OPENSLR}")
    for base in (mirror, f"{mirror}/resources"):
        if checksums := fetch_checksums(f"{base}/{resource}/md5sum.txt"):
            return base, checksums
    raise download_error(f"{mirror}: no {resource}/md5sum.txt there")


def _unpack_subset(archive: Path, subset: str, corpus: Path) -> None:
    """Unpack a subset and rename it into place last, so that one that exists is complete."""
    staging = archive.with_name(f".{subset}.unpacking")
    shutil.rmtree(staging, ignore_errors=True)
    try:
        extract(archive, staging)
        unpacked = staging / "LibriSpeech"
        if not (unpacked / subset).is_dir():
            raise download_error(f"{archive}: holds no LibriSpeech/{subset}")
        corpus.mkdir(exist_ok=True)
        for notice in unpacked.glob("*.TXT"):
            notice.replace(corpus / notice.name)
        (unpacked / subset).rename(corpus / subset)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _subset_folders(corpus: Path) -> list[str]:
    patterns = ("train-*", "dev-*", "test-*")
    return [p.name for pattern in patterns for p in sorted(corpus.glob(pattern)) if p.is_dir()]


def _corpus_folder(root: Path) -> Path:
    for folder in (root / "LibriSpeech", root):
        if _subset_folders(folder):
            return Path(absolute(folder))
    raise AsrError(
        f"{root}: no LibriSpeech here; give --corpus the folder that is or holds LibriSpeech/, "
        "with sets like train-clean-5 and dev-clean-2 inside"
    )


def _subsets_on_disk(corpus: Path) -> list[str]:
    """Choose among the subsets on disk. Mini's are parts of the full ones, so never take both."""
    present = _subset_folders(corpus)
    size = detect_size(corpus)
    if size == "mini":
        if SUBSETS["mini"][0] in present:
            present = [n for n in present if n in SUBSETS["mini"] or not n.startswith("train")]
        return sorted(present, key=lambda name: name not in SUBSETS["mini"])
    names = [name for name in SUBSETS[size] if name in present]
    if not any(name.startswith("dev") for name in names):
        names = [name for name in present if name.startswith("dev")] + names
    return names


def _read_subsets(corpus: Path, names: Sequence[str]) -> list[Utterance]:
    utterances = []
    for name in names:
        chapters = [path for path in (corpus / name).glob("[!.]*/[!.]*") if path.is_dir()]
        found = [utterance for chapter in chapters for utterance in _read_chapter(chapter)]
        if not found:
            raise AsrError(f"{corpus / name}: no READER/CHAPTER/ folders of audio; unpack it again")
        utterances += found
    return sorted(utterances, key=lambda utterance: utterance.id)


def _read_chapter(chapter: Path) -> list[Utterance]:
    speaker = f"{chapter.parent.name}-{chapter.name}"
    listing = chapter / f"{speaker}.trans.txt"
    texts = read_kaldi_text(listing) if listing.exists() else {}
    audio = {key: chapter / f"{key}.flac" for key in texts} | audio_by_stem(chapter)
    return [Utterance(key, Recording(str(audio[key])), speaker, texts.get(key)) for key in audio]
