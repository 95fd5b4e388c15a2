"""Stage 1: the corpus, checked, as Kaldi data directories in `EXP/data`."""

import contextlib
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from asr.audio.recording import Recording
from asr.console import log
from asr.corpus.datadir import read_data_dir, write_data_dir
from asr.corpus.sources import read_corpus
from asr.corpus.split import hold_out_speakers
from asr.corpus.utterance import Utterance
from asr.corpus.validation import check_sets
from asr.datasets import an4, librispeech
from asr.datasets.resources import Resources
from asr.errors import AsrError
from asr.lang.lexicon import read_lexicon
from asr.parallel import thread_map
from asr.pipeline.config import NO_LEXICON
from asr.pipeline.experiment import Experiment, Stamp
from asr.storage.atomic import write_text
from asr.storage.fingerprint import file_fingerprint, fingerprint
from asr.storage.formats import Format

CORPUS = Format("corpus", 1)
HASHES = Format("audio-hashes", 1)
TRAIN = "train"

Sets = Mapping[str, Sequence[Utterance]]


@dataclass(frozen=True)
class Catalog:
    """The sets, of which the first after `train` is for tuning, and what came with the corpus."""

    sets: list[str]
    lexicon: str | None
    lm: str | None
    rescore_lm: str | None

    @classmethod
    def load(cls, exp: Experiment) -> "Catalog":
        exp.require("corpus")
        return cls(**CORPUS.read(exp.root / "data" / "corpus.json"))

    @property
    def scored(self) -> list[str]:
        return [name for name in self.sets if name != TRAIN]

    @property
    def tuning(self) -> str:
        return self.scored[0]


def utterances_of(exp: Experiment, name: str) -> list[Utterance]:
    return read_data_dir(exp.root / "data" / name, allow_pipes=exp.inputs.allow_pipes)


def lexicon_path(exp: Experiment, catalog: Catalog) -> Path | None:
    """None where words are spelled by their letters, or by the lexicon of the `--init` model."""
    inputs = exp.inputs
    path = inputs.lexicon or (None if inputs.subwords or inputs.init else catalog.lexicon)
    return None if path is None or path == NO_LEXICON else Path(path)


def prepare_corpus(exp: Experiment, jobs: int) -> None:
    """The corpus is listed on every run, since it may have changed or moved."""
    sets, resources = _find(exp)
    if not any(name.startswith("dev") for name in sets):
        train, dev = hold_out_speakers(sets[TRAIN], exp.settings.corpus.dev_share)
        sets = {TRAIN: train, "dev": dev} | {n: sets[n] for n in sets if n != TRAIN}
    paths = resources.lexicon, resources.lm, resources.rescore_lm
    catalog = Catalog(list(sets), *(str(path) if path else None for path in paths))
    hashes = _audio_hashes(exp, sets, jobs)

    def audio(utterances: Sequence[Utterance]) -> str:
        return fingerprint(
            [(u.id, u.speaker, u.start, u.end, hashes[u.recording]) for u in utterances]
        )

    def text(utterances: Sequence[Utterance]) -> str:
        return fingerprint([(u.id, u.text) for u in utterances])

    listed = {name: {"audio": audio(sets[name]), "text": text(sets[name])} for name in sets}
    exp.run("corpus", lambda: _check(exp, sets, lexicon_path(exp, catalog), jobs), inputs=listed)
    CORPUS.write(exp.root / "data" / "corpus.json", asdict(catalog))
    for name, utterances in sets.items():
        dropped = dict(exp.require("corpus").results["dropped"][name])
        usable = [utterance for utterance in utterances if utterance.id not in dropped]
        write_data_dir(exp.root / "data" / name, usable)
        exp.record(f"audio/{name}", Stamp({"content": audio(usable)}, {}))
        exp.record(f"text/{name}", Stamp({"content": text(usable)}, {}))
    check_dropped(exp)
    exp.remember()


def dropped_utterances(exp: Experiment, name: str, through: str = "alignments") -> list[list[str]]:
    """`[stage, id, reason]` for each utterance of a set that is gone by the end of that stage."""
    rows = [["corpus", *row] for row in exp.require("corpus").results["dropped"][name]]
    if through != "corpus":
        rows += [["features", *row] for row in exp.require(f"features/{name}").results["dropped"]]
    if through == "alignments" and name == TRAIN:
        rows += [["alignments", *row] for row in exp.require("alignments").results["dropped"]]
    return rows


def check_dropped(exp: Experiment, through: str = "corpus") -> None:
    """List what has been dropped so far, and stop if that is much."""
    listed = exp.require("corpus").results["listed"]
    dropped = {name: dropped_utterances(exp, name, through) for name in listed}
    path = exp.root / "dropped.txt"
    rows = [[name, *row] for name in dropped for row in dropped[name]]
    write_text(path, "".join(" ".join(" ".join(row).split()) + "\n" for row in rows))
    for name, count in listed.items():
        if len(dropped[name]) > min(exp.settings.corpus.max_dropped * count, count - 1):
            _, key, reason = dropped[name][-1]
            raise AsrError(
                f"{name}: {len(dropped[name])} of {count} utterances cannot be used, such as {key} "
                f"({reason}); {path} lists them. Correct them, or raise max_dropped under [corpus]"
            )


def _find(exp: Experiment) -> tuple[Sets, Resources]:
    inputs = exp.inputs
    root = Path(inputs.corpus or "")
    if inputs.recipe == "custom":
        paths = {TRAIN: inputs.train, "dev": inputs.dev, "test": inputs.test}
        pipes = inputs.allow_pipes
        sets = {name: read_corpus(Path(p), allow_pipes=pipes) for name, p in paths.items() if p}
        return sets, Resources(root)
    if inputs.recipe == "an4":
        return an4.find_sets(root), an4.find_resources(root)
    if inputs.download:
        librispeech.download(
            inputs.download,
            root,
            inputs.mirror or librispeech.OPENSLR,
            lexicon=not (inputs.lexicon or inputs.subwords or inputs.init),
            lm=not (inputs.lm or inputs.lm_text or inputs.subwords),
        )
    size = inputs.download
    return librispeech.find_sets(root, size), librispeech.find_resources(root, size)


def _check(exp: Experiment, sets: Sets, lexicon: Path | None, jobs: int) -> dict[str, Any]:
    findings = check_sets(sets, vocabulary=read_lexicon(lexicon) if lexicon else None, jobs=jobs)
    log.info("%s", findings.summary(limit=5))
    rates = [info.sample_rate for info in findings.info[TRAIN].values()]
    return {
        "listed": {name: len(sets[name]) for name in sets},
        "dropped": {name: [(d.id, d.reason) for d in findings.dropped[name]] for name in sets},
        "warnings": findings.warnings,
        "sample_rate": statistics.median_low(rates or [0]),
    }


def _audio_hashes(exp: Experiment, sets: Sets, jobs: int) -> dict[Recording, str]:
    """A hash of each recording's content. A file is read again only if its size or time changed."""
    path = exp.root / "data" / "hashes.json"
    known: dict[str, str] = {}
    with contextlib.suppress(AsrError):
        known = HASHES.read(path)["hashes"]

    def identify(source: str) -> tuple[str, str]:
        try:
            status = Path(source).stat()
            key = f"{status.st_size} {status.st_mtime_ns} {source}"
            return key, known.get(key) or file_fingerprint(Path(source))
        except (OSError, ValueError, AsrError):
            return "", "unreadable"

    recordings = {utterance.recording for utterances in sets.values() for utterance in utterances}
    files = sorted({recording.source for recording in recordings if not recording.is_command})
    found = dict(zip(files, thread_map(identify, files, jobs), strict=True))
    HASHES.write(path, {"hashes": dict(found.values())})
    return {
        r: f"{r.source if r.is_command else found[r.source][1]} {r.channel} {r.sample_rate}"
        for r in recordings
    }
