"""From the paths that a user names to sources of text, each of which gets a weight of its own."""

import atexit
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from asr.base.console import log
from asr.base.errors import AsrError
from asr.base.storage.fingerprint import file_fingerprint, fingerprint
from asr.corpus.annotations import unread_format
from asr.corpus.options import DEFAULT_OPTIONS, CorpusOptions
from asr.corpus.paths import is_audio, suffix_of, walk_files
from asr.corpus.sets import by_split
from asr.corpus.sources import is_listing, read_corpus
from asr.corpus.utterance import NotACorpusError

MAX_SOURCES = 8
TEXT_SUFFIXES = (".txt", ".text", ".md", ".rst", "")


class Source(NamedTuple):
    name: str
    files: list[Path]


def find_sources(paths: Sequence[Path], options: CorpusOptions = DEFAULT_OPTIONS) -> list[Source]:
    """Make a source of each path. Too many, as from `books/*`, are pooled by their folders."""
    sources = [Source(str(path), _files(path, options)) for path in paths]
    if len(sources) > MAX_SOURCES:
        pools: dict[str, list[Path]] = defaultdict(list)
        for path, source in zip(paths, sources, strict=True):
            pools[str(path.parent)] += source.files
        sources = [Source(*pool) for pool in pools.items()]
    if len(sources) > MAX_SOURCES:
        sources = [Source(f"{len(paths)} paths", [f for source in sources for f in source.files])]
    seen: dict[Path, Path] = {}
    for source in sources:  # a file that is named twice is read once
        unseen = [file for file in source.files if seen.setdefault(file.resolve(), file) is file]
        source.files[:] = dict.fromkeys(unseen)
    return [source for source in sources if source.files]


def sources_fingerprint(sources: Sequence[Source]) -> str:
    """Hash the sources' contents. A single file keeps its own hash."""
    hashes = [[file_fingerprint(file) for file in source.files] for source in sources]
    return hashes[0][0] if sum(map(len, hashes)) == 1 else fingerprint(hashes)


def _files(path: Path, options: CorpusOptions) -> list[Path]:
    """List a path's files of prose. The words of a corpus or a transcript are put into one."""
    if not path.exists():
        raise AsrError(f"{path}: no such file or folder; check the path")
    if not path.is_dir():
        if fault := unread_format(path):
            raise AsrError(fault)
        is_kaldi_text = path.name == "text" and path.with_name("wav.scp").exists()
        corpus = path.parent if is_kaldi_text else path
        return ((is_kaldi_text or is_listing(path)) and _spoken(corpus, options)) or [path / ""]
    everything = list(walk_files(path))
    has_audio = any(is_audio(file) or file.name == "wav.scp" for file in everything)
    spoken = _spoken(path, options) if has_audio or any(map(is_listing, everything)) else []
    if spoken and has_audio:
        return spoken
    files = [file for file in everything if _is_prose(file, options.text_suffix)]
    if not (files or spoken):
        raise AsrError(f"{path}: holds no .txt or .md files and no transcripts; check the path")
    others = sorted(file for file in {*everything} - {*files} if not (spoken and is_listing(file)))
    if others:
        log.warning(
            "%s: %d files are left out, such as %s; name any that are plain text by themselves",
            path,
            len(others),
            others[0].relative_to(path),
        )
    return files + spoken


def _is_prose(file: Path, text_suffix: str | None) -> bool:
    suffix = suffix_of(file)
    is_named = bool(text_suffix and file.name.endswith(text_suffix) and not is_listing(file))
    return (suffix in TEXT_SUFFIXES or suffix[1:].isdecimal() or is_named) and file.is_file()


def _spoken(path: Path, options: CorpusOptions) -> list[Path]:
    """Write a corpus's text, less dev and test, to a temporary file; none if it is no corpus."""
    try:
        utterances = read_corpus(path, replace(options, text_only=True), with_text_only=True)
    except NotACorpusError:
        if suffix_of(path) in (".parquet", ".json", ".jsonl", ".yaml", ".yml"):  # never prose
            raise
        return []
    if fault := next((u.fault for u in utterances if u.fault), None):
        raise AsrError(fault)
    kept = by_split(utterances).get("train", utterances)
    file = Path(_scratch().name, f"{fingerprint(str(path.resolve()))}.txt")
    file.write_text("".join(f"{u.text}\n\n" for u in kept if u.text), "utf-8")
    return [file]


@cache
def _scratch() -> TemporaryDirectory[str]:
    """Make a folder that lasts until the program ends."""
    folder = TemporaryDirectory(prefix="asr-text-")
    atexit.register(folder.cleanup)
    return folder
