"""Detect the form of a corpus, and read its utterances with the reader for that form."""

import gc
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

from asr.base.console import log
from asr.base.errors import AsrError
from asr.corpus.annotations import TIMED, unread_format
from asr.corpus.audio.opening import is_missing
from asr.corpus.audio.recording import UNKNOWN_RAW_SUFFIXES, Recording
from asr.corpus.datadir import read_data_dir, read_transcripts
from asr.corpus.folder import read_folder, read_timed_file
from asr.corpus.lhotse import lhotse_kind
from asr.corpus.manifest import MANIFESTS, read_manifest
from asr.corpus.options import DEFAULT_OPTIONS, CorpusOptions
from asr.corpus.paths import absolute, file_ids, is_audio, suffix_of, walk_files, with_distinct_ids
from asr.corpus.sets import by_split, first_split, joined, split_named, without_repeats
from asr.corpus.utterance import NotACorpusError, Utterance
from asr.corpus.xml_transcripts import is_other_xml

SCORED = ("dev", "test")

_FORMS = "a Kaldi data directory, a manifest, or a folder of audio"


def read_corpus(
    path: Path,
    options: CorpusOptions = DEFAULT_OPTIONS,
    *,
    need_text: bool = True,
    with_text_only: bool = False,
) -> list[Utterance]:
    """Read a corpus in any form, with all its splits, sorted by id. Text is as written.

    An utterance that lacks its transcript or its audio is included, for the validator to list. With
    `need_text`, the sentences of a draft that nobody has touched are not.
    """
    utterances = _read_all(path, options, need_text)
    if need_text and (guesses := sum(utterance.is_guess for utterance in utterances)):
        note = (
            f"{path}: {guesses} of its {len(utterances)} sentences are unchanged guesses of a "
            "model, and are left out; correct them, or add a * to each that is right"
        )
        if guesses == len(utterances):
            raise AsrError(note)
        log.warning("%s", note)
        utterances = [utterance for utterance in utterances if not utterance.is_guess]
    texts = [utterance.id for utterance in utterances if utterance.text_only]
    if texts and not options.text_only:
        note = f"{len(texts)} sentences, such as {texts[0]}, have no audio or no times"
        log.warning("%s: %s, and serve only as LM text", path, note)
    return [u for u in utterances if with_text_only or not u.text_only]


def read_guesses(path: Path, options: CorpusOptions) -> list[Utterance]:
    """Read the untouched sentences of drafts, which `read_corpus` leaves out."""
    return [u for u in _read_all(path, options, True) if u.is_guess and not u.text_only]


def read_recordings(paths: Sequence[Path], options: CorpusOptions) -> list[Utterance]:
    """Read audio files and folders, and corpora whose text is not needed. Ids may repeat."""

    def is_corpus(path: Path) -> bool:
        if path.is_dir():
            return (path / "wav.scp").exists() or not any(map(is_audio, walk_files(path)))
        return is_listing(path)

    corpora = list(filter(is_corpus, paths))
    options = replace(options, text_suffix=None, text_dir=None)
    listed = [u for path in corpora for u in read_corpus(path, options, need_text=False)]
    return listed + utterances_from_paths([p for p in paths if p not in corpora], options.track)


def is_listing(path: Path) -> bool:
    """Tell whether a file is a manifest or a timed transcript."""
    if path.suffix.lower() == ".xml":
        return path.is_file() and not is_other_xml(path)
    return path.name == "wav.scp" or suffix_of(path) in (*TIMED, *MANIFESTS)


def read_references(path: Path, options: CorpusOptions = DEFAULT_OPTIONS) -> dict[str, str]:
    """Read raw text by the ids that decoding gives, from a Kaldi `text`, a `trn` or any corpus.

    A file is told by its suffix. Only a folder of recordings needs its audio.
    """
    if (path / "text").is_file():
        path /= "text"
    if not (path.is_dir() or is_listing(path)):
        return read_transcripts(path, options.encoding)
    utterances = read_corpus(path, options)
    if fault := next((u.fault for u in utterances if u.fault), None):
        raise AsrError(fault)
    return {u.id: u.text for u in utterances if u.text is not None}


def utterances_from_paths(paths: Sequence[Path], track: int | None = None) -> list[Utterance]:
    """Make an utterance, its own speaker, of each file named or found in a named folder, in order.

    A missing file, one of raw samples or a folder without audio is kept, to fail alone when read.
    """
    files = []
    for path in map(Path, map(absolute, paths)):
        below = list(walk_files(path)) if path.is_dir() else []
        found = list(filter(is_audio, below))
        converted = {file.with_suffix("") for file in found}
        raw = [file for file in below if file.suffix.lower() in UNKNOWN_RAW_SUFFIXES]
        files += found + [file for file in raw if file.with_suffix("") not in converted] or [path]
    return [
        Utterance(key, Recording(str(path), track=track), key)
        for key, path in zip(file_ids(files), files, strict=True)
    ]


def _read_all(path: Path, options: CorpusOptions, need_text: bool) -> list[Utterance]:
    was_collecting = gc.isenabled()
    gc.disable()  # its passes over new records take longer than making them
    try:
        utterances = _read(path, options, need_text)
    finally:
        if was_collecting:
            gc.enable()
    if not utterances:
        raise AsrError(f"{path}: lists no utterances; check that it is the right one")
    if options.track:
        utterances = [
            replace(u, recording=replace(u.recording, track=options.track)) for u in utterances
        ]
    return joined([utterances])


def _read(path: Path, options: CorpusOptions, need_text: bool) -> list[Utterance]:
    if not path.exists():
        raise AsrError(f"{path}: no such file or folder; name {_FORMS}")
    if path.name == "wav.scp":
        path = path.parent
    if (path / "wav.scp").exists():
        return read_data_dir(path, options, need_text=need_text)
    if path.is_dir():
        files = list(walk_files(Path(absolute(path))))
        if not (need_text or options.tiers) and any(map(is_audio, files)):
            with suppress(AsrError):  # where there are transcripts, the ids are those of scoring
                return _with_audio_at_hand(path, files, options)
        try:
            return read_folder(path, files, options, need_text=need_text)
        except NotACorpusError as error:
            return _read_lists(path, files, options, need_text, error)
    if path.suffix.lower() in TIMED:
        return read_timed_file(path, options, need_text=need_text)
    if is_audio(path):
        raise AsrError(f"{path}: a single audio file; name {_FORMS}")
    if fault := unread_format(path):
        raise AsrError(fault)
    if path.is_fifo():  # whose format could not be looked at before it is read
        with NamedTemporaryFile(prefix="piped-") as copy:
            Path(copy.name).write_bytes(path.read_bytes())
            return read_manifest(Path(copy.name), options, need_text=need_text)
    return read_manifest(path, options, need_text=need_text)


def _with_audio_at_hand(
    folder: Path, files: Sequence[Path], options: CorpusOptions
) -> list[Utterance]:
    """Read a folder's utterances for decoding. A recording that no manifest names is one, whole."""
    try:
        listed = read_folder(folder, files, options, need_text=True)
    except NotACorpusError as error:
        listed = _read_lists(folder, files, options, True, error)
        named = {utterance.recording.source for utterance in listed}
        others = [file for file in files if is_audio(file) and str(file) not in named]
        listed = with_distinct_ids(listed + utterances_from_paths(others))
    return [u for u in listed if not (u.text_only or is_missing(u.recording))]


def _read_lists(
    folder: Path, files: Sequence[Path], options: CorpusOptions, need_text: bool, error: AsrError
) -> list[Utterance]:
    """Read a folder by the manifests in it, of the first format in which any lists utterances.

    Where the names of some say their split, the others are passed over, as Common Voice's
    `validated.tsv` must be. `error` says why the folder's files are no corpus by themselves.
    """
    root, errors = Path(absolute(folder)), []
    lists = [file for file in files if file.name == "wav.scp" or suffix_of(file) in MANIFESTS]
    splits = {file: first_split(file.relative_to(root).parts[::-1]) for file in lists}
    if "train" in splits.values() or len(set(splits.values()) - {""}) > 1:
        lists = [file for file in lists if splits[file]]
    for suffix in (*MANIFESTS, ".scp"):
        found = {}
        for file in _without_partners([file for file in lists if suffix_of(file) == suffix]):
            try:
                found[file] = _read(file, options, need_text)
            except NotACorpusError as refusal:
                errors.append(refusal)
        if found:
            names = [file.relative_to(root) for file in found]
            listed = ", ".join(map(str, names[:6])) + (", ..." if names[6:] else "")
            if len({_shape(name.parts) for name in names}) > 1:  # as of several languages
                raise AsrError(f"{root}: holds several corpora; name each that you want: {listed}")
            log.info("%s: reading %s", folder, listed)
            marked = (
                (file, [u if u.split else replace(u, split=splits[file]) for u in found[file]])
                for file in found
            )
            return joined(without_repeats(marked))
    telling = [refusal for refusal in errors if "no transcripts" in str(refusal)]
    raise telling[0] if telling else error


def _without_partners(lists: list[Path]) -> list[Path]:
    """Keep one kind of Lhotse's manifests, since they describe the same utterances."""
    kinds = {file: suffix_of(file).startswith(".json") and lhotse_kind(file) for file in lists}
    best = next((k for k in ("supervisions", "cuts", "recordings") if k in kinds.values()), None)
    return [file for file in lists if not best or kinds[file] == best]


def _shape(parts: Sequence[str]) -> tuple[str, ...]:
    """Remove splits and digits from a path, so that one corpus's manifests give the same result."""
    return tuple(re.sub(r"\d", "", part) for part in parts if not split_named(part))


class Training(NamedTuple):
    corpora: list[list[Utterance]]
    scored: dict[str, list[Utterance]]  # the dev and test sets that the first corpus names
    texts: list[Utterance]  # transcripts that lack a recording or times


def read_training(paths: Sequence[Path], options: CorpusOptions) -> Training:
    """Read the training corpora, less what they mark as dev or test."""
    corpora, scored, texts = [], {}, []
    for number, path in enumerate(paths):
        utterances = read_corpus(path, options, with_text_only=True)
        if groups := by_split(utterances):
            if "train" not in groups:
                raise AsrError(f"{path}: all of it is marked as dev or test; name a training set")
            sizes = ", ".join(f"{len(groups[name])} {name}" for name in sorted(groups) if name)
            log.info("%s: has its own splits: %s", path, sizes)
            if "" in groups:
                count = len(groups[""])
                log.warning("%s: %d utterances are in no split, and are left out", path, count)
            utterances = groups["train"]
        if not number:
            scored = {n: [u for u in groups[n] if not u.text_only] for n in SCORED if n in groups}
        texts += [u for u in utterances if u.text_only]
        corpora.append((path, [u for u in utterances if not u.text_only]))
    return Training(without_repeats(corpora), {n: scored[n] for n in scored if scored[n]}, texts)


def read_scored(name: str, path: Path, options: CorpusOptions) -> list[Utterance]:
    """Read a dev or test set. Of a corpus with splits, it is the split of that name."""
    utterances = read_corpus(path, options)
    if (groups := by_split(utterances)) and name not in groups:
        raise AsrError(
            f"--{name} {path}: has several splits, but none for {name}; name one of them"
        )
    return groups[name] if groups else utterances
