"""Stage 1: the corpus, checked, as Kaldi data directories in `EXP/data`."""

import contextlib
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from asr.base.console import log
from asr.base.errors import AsrError
from asr.base.parallel import thread_map
from asr.base.storage.atomic import atomic_directory, write_text
from asr.base.storage.fingerprint import file_fingerprint, fingerprint
from asr.base.storage.formats import Format
from asr.base.storage.settings import differences, to_mapping
from asr.corpus.audio.embedded import clip_in
from asr.corpus.audio.opening import is_missing
from asr.corpus.audio.recording import Recording
from asr.corpus.datadir import write_data_dir
from asr.corpus.datasets import Resources, an4, librispeech
from asr.corpus.options import CorpusOptions
from asr.corpus.sets import hold_out_speakers, joined
from asr.corpus.sources import SCORED, Training, read_scored, read_training
from asr.corpus.text.rule import TextRule
from asr.corpus.utterance import Utterance
from asr.corpus.validation import check_sets
from asr.experiment.config import NO_LEXICON, Config, Inputs
from asr.experiment.folder import CORPUS, TRAIN, Catalog, Experiment, Stamp
from asr.experiment.migrations import list_unlisted_tables, rule_in_stamps
from asr.language.lang.lexicon import read_lexicon

HASHES = Format("audio-hashes", 1)
_UNREADABLE = "unreadable"
_NAME_THE_CORPUS = ("corpus", "download", "train", "dev", "test", "untranscribed")

Sets = Mapping[str, Sequence[Utterance]]
Hashes = Mapping[Recording, str]
Corpora = Sequence[Sequence[Utterance]]
Cutter = Callable[[Corpora, Hashes], Corpora]
"""Gives the training corpora with pieces in place of their long recordings."""


def corpus_options(inputs: Inputs, allow_pipes: bool) -> CorpusOptions:
    return replace(CorpusOptions.of(inputs), allow_pipes=allow_pipes)


def changes(exp: Experiment, before: Experiment) -> list[str]:
    """List the changed options that decide the utterances and their words. Listing is too slow."""

    def deciding(config: Config) -> dict[str, Any]:
        inputs, settings = config.inputs, config.settings
        return {
            **{name: getattr(inputs, name) for name in _NAME_THE_CORPUS},
            **to_mapping(CorpusOptions.of(inputs)),
            **to_mapping(replace(settings.corpus, max_dropped=0)),
            # A corpus that was read without one is Unicode.
            "encoding": before.inputs.encoding and inputs.encoding,
            "text": to_mapping(settings.text),
        }

    earlier = before.outdated.get("corpus")
    found = differences(deciding(before.config), deciding(exp.config))
    return [earlier] if earlier and not found else found


def lexicon_path(exp: Experiment, catalog: Catalog) -> Path | None:
    """Return the lexicon; None where words are spelled by letters, or by the `--init` model's."""
    inputs = exp.inputs
    path = inputs.lexicon or (None if inputs.subwords or inputs.init else catalog.lexicon)
    return None if path is None or path == NO_LEXICON else Path(path)


def prepare_corpus(exp: Experiment, jobs: int, cut: Cutter | None = None) -> None:
    """List and check the corpus. It is listed on every run, since it may have changed or moved."""
    (corpora, scored, texts), resources = _find(exp)
    hashes = audio_hashes(exp, [*corpora, *scored.values()], jobs)
    unread = (recording for recording in hashes if hashes[recording].startswith(_UNREADABLE))
    missing = set(filter(is_missing, unread)) if exp.inputs.recipe == "custom" else set()
    sets = _with_dev(exp, cut(corpora, hashes) if cut else corpora, scored, missing)
    unheard = [u for u in sets[TRAIN] if u.text and u.recording in missing]
    catalog = Catalog(list(sets), *(str(path) if path else None for path in resources))
    lexicon = lexicon_path(exp, catalog)
    check = partial(_check, exp, sets, unheard, lexicon, hashes, jobs)
    rule = exp.settings.text
    listing = {
        name: {"audio": audio_fingerprint(own, hashes), "text": text_fingerprint(own, rule)}
        for name, own in sets.items()
    }
    exp.run("corpus", check, inputs=listing)
    CORPUS.write(exp.paths.catalog, asdict(catalog))
    for name, utterances in sets.items():
        dropped = dict(exp.require("corpus").results["dropped"][name])
        usable = [utterance for utterance in utterances if utterance.id not in dropped]
        list_unlisted_tables(exp.paths, name)  # so that one which the user corrected here is kept
        with atomic_directory(exp.paths.data / name) as directory:
            write_data_dir(directory, usable)
        exp.record(f"audio/{name}", Stamp({"content": audio_fingerprint(usable, hashes)}, {}))
        exp.record(f"text/{name}", Stamp({"content": text_fingerprint(usable, rule)}, {}))
    check_dropped(exp)
    _write_text_without_audio(exp, [*unheard, *texts], sets)


def audio_fingerprint(utterances: Sequence[Utterance], hashes: Hashes) -> str:
    return fingerprint([(u.id, u.speaker, u.start, u.end, hashes[u.recording]) for u in utterances])


def text_fingerprint(utterances: Sequence[Utterance], rule: TextRule) -> str:
    return fingerprint([(u.id, u.text) for u in utterances], *rule_in_stamps(rule))


def dropped_utterances(exp: Experiment, name: str, stage: int = 4) -> list[list[str]]:
    """List `[step, id, reason]` for each utterance of a set that is gone after that stage."""
    rows = [["corpus", *row] for row in exp.require("corpus").results["dropped"][name]]
    if stage >= 2:
        rows += [["features", *row] for row in exp.require(f"features/{name}").results["dropped"]]
    if stage >= 4 and name == TRAIN:
        rows += [["alignments", *row] for row in exp.require("alignments").results["dropped"]]
    return rows


def check_dropped(exp: Experiment, stage: int = 1) -> None:
    """List what has been dropped so far, and stop if that is much.

    Transcripts without audio, and audio that dev or test has, count only if nothing else is left.
    """
    results = exp.require("corpus").results
    listed, excused = results["listed"], {TRAIN: results.get("excused", 0)}
    dropped = {name: dropped_utterances(exp, name, stage) for name in listed}
    path = exp.paths.dropped
    rows = [[name, *row] for name in dropped for row in dropped[name]]
    write_text(path, "".join(" ".join(" ".join(row).split()) + "\n" for row in rows))
    for name, count in listed.items():
        spare = excused.get(name, 0)
        allowed = spare + exp.settings.corpus.max_dropped * (count - spare)
        if len(dropped[name]) > min(allowed, count - 1):
            _, key, reason = dropped[name][-1]
            remedy = ", or raise max_dropped under [corpus]" * (len(dropped[name]) < count)
            raise AsrError(
                f"{name}: {len(dropped[name])} of {count} utterances cannot be used, such as {key} "
                f"({reason}); {path} lists them. Correct them{remedy}"
            )


def _find(exp: Experiment) -> tuple[Training, Resources]:
    """Read the training corpora and the dev and test sets, and find what came with them."""
    inputs = exp.inputs
    if inputs.recipe != "custom":
        sets, resources = _find_public(inputs)
        scored = {name: list(sets[name]) for name in sets if name != TRAIN}
        return Training([list(sets[TRAIN])], scored, []), resources
    options = corpus_options(inputs, exp.allows("pipes"))
    corpora, scored, texts = read_training(list(map(Path, inputs.train)), options)
    paths = {"dev": inputs.dev, "test": inputs.test}
    scored |= {name: read_scored(name, Path(path), options) for name, path in paths.items() if path}
    return Training(corpora, {n: scored[n] for n in SCORED if n in scored}, texts), Resources()


def _find_public(inputs: Inputs) -> tuple[Sets, Resources]:
    root = Path(inputs.corpus or "")
    if inputs.recipe == "an4":
        return an4.find_sets(root), an4.find_resources(root)
    if inputs.download:
        librispeech.download(
            inputs.download,
            root,
            inputs.mirror or librispeech.OPENSLR,
            lexicon=not (inputs.lexicon or inputs.subwords or inputs.init),
            lm=not inputs.names_lm,
        )
    size = inputs.download
    return librispeech.find_sets(root, size), librispeech.find_resources(root, size)


def _write_text_without_audio(exp: Experiment, texts: Sequence[Utterance], sets: Sets) -> None:
    """Keep for the LM those transcripts whose id, file name and words are not in dev or test."""
    scored = [u for name in sets if name != TRAIN and texts for u in sets[name]]
    words = exp.settings.text.words
    ids, said = {u.id for u in scored}, {tuple(words(u.text or "")) for u in scored} | {()}
    files = {Path(u.recording.source).stem for u in scored} - {""}
    kept = [
        u
        for u in texts
        if u.id not in ids
        and Path(u.recording.source).stem not in files
        and tuple(words(u.text or "")) not in said
    ]
    if kept:
        write_text(exp.paths.text_without_audio, "".join(f"{u.text}\n\n" for u in kept))
        log.info("%d transcripts without audio join the language model's text", len(kept))
    else:
        exp.paths.text_without_audio.unlink(missing_ok=True)


def _with_dev(exp: Experiment, corpora: Corpora, scored: Sets, missing: set[Recording]) -> Sets:
    """Hold out a dev set if there is none: from the first corpus, so adding others keeps it."""
    first, *others = corpora
    if not any(name.startswith("dev") for name in scored):
        heard = [u for u in first if u.recording not in missing]
        if heard[1:] and missing:
            first, others = heard, [*others, [u for u in first if u.recording in missing]]
        first, dev = hold_out_speakers(first, exp.settings.corpus.dev_share)
        scored = {"dev": dev, **scored}
    return {TRAIN: joined([first, *others]) if others else first, **scored}


def _check(
    exp: Experiment,
    sets: Sets,
    unheard: Sequence[Utterance],
    lexicon: Path | None,
    hashes: Hashes,
    jobs: int,
) -> dict[str, Any]:
    rule = exp.settings.text
    vocabulary = read_lexicon(lexicon, rule, exp.inputs.encoding) if lexicon else None
    findings = check_sets(sets, vocabulary=vocabulary, rule=rule, hashes=hashes, jobs=jobs)
    log.info("%s", findings.summary(limit=5))
    rates = [info.sample_rate for info in findings.info[TRAIN].values()]
    findings.dropped[TRAIN][:0] = findings.left_out
    return {
        "excused": len(unheard) + len(findings.left_out),
        "listed": {name: len(sets[name]) for name in sets},
        "dropped": {name: [(d.id, d.reason) for d in findings.dropped[name]] for name in sets},
        "warnings": findings.warnings,
        "sample_rate": statistics.median_low(rates or [0]),
        "cuts_long": exp.settings.corpus.cut_long,
    }


def audio_hashes(exp: Experiment, corpora: Corpora, jobs: int) -> dict[Recording, str]:
    """Hash each recording's content. A file is read again only if its size or time changed."""
    path = exp.paths.audio_hashes
    known: dict[str, str] = {}
    with contextlib.suppress(AsrError):
        known = HASHES.read(path)["hashes"]

    def identify(source: str) -> tuple[str, str]:
        try:
            status = Path(source).stat()
            key = f"{status.st_size} {status.st_mtime_ns} {source}"
            return key, known.get(key) or file_fingerprint(Path(source))
        except (OSError, ValueError, AsrError):
            return "", _UNREADABLE

    recordings = {utterance.recording for corpus in corpora for utterance in corpus}
    places = {r.source: clip_in(r.source) or (r.source, "") for r in recordings if not r.is_command}
    files = sorted({file for file, _ in places.values()})
    found = dict(zip(files, thread_map(identify, files, jobs), strict=True))
    kept = known if exp.inputs.untranscribed else {}  # which is listed apart from the rest
    HASHES.write(path, {"hashes": kept | dict(found.values())})
    contents = {source: f"{found[file][1]}{row}" for source, (file, row) in places.items()}
    return {
        r: f"{r.source if r.is_command else contents[r.source]} {r.channel} {r.sample_rate}"
        + (f" track {r.track}" if r.track else "")
        for r in recordings
    }
