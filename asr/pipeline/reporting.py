"""Gathers what `EXP/report.html` shows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict

from asr.decoding.decoder import timed_words
from asr.features.fbank import FRAMES_PER_SECOND
from asr.gmm.misfit import Misfit
from asr.hmm.alignment import Alignment
from asr.pipeline.alignments import aligned_training_set, front_end_of, tree_of
from asr.pipeline.corpus import Catalog, dropped_utterances
from asr.pipeline.experiment import Experiment
from asr.pipeline.features import features_of
from asr.report.content import DroppedRow, Run, ScoredSet, SetCounts, Suspect
from asr.report.page import write_report
from asr.training.history import read_history


def write_run_report(
    exp: Experiment, sets: Sequence[ScoredSet], seconds: Mapping[str, float]
) -> None:
    catalog, corpus = Catalog.load(exp), exp.require("corpus").results
    counts, dropped = {}, []
    for name in catalog.sets:
        rows = [DroppedRow(name, *row) for row in dropped_utterances(exp, name)]
        fbank, gone = features_of(exp, name).fbank, {row.id for row in rows}
        used = [
            n for key, n in zip(fbank.ids, fbank.lengths.tolist(), strict=True) if key not in gone
        ]
        counts[name] = SetCounts(
            corpus["listed"][name], len(used), sum(used) / FRAMES_PER_SECOND / 3600
        )
        dropped += rows
    run = Run(
        title=exp.root.resolve().name,
        synthetic=exp.inputs.synthetic,
        sets=sets,
        tuning_set=catalog.tuning,
        epochs=[asdict(epoch) for epoch in read_history(exp.root / "nnet")],
        seconds=seconds,
        counts=counts,
        dropped=dropped,
        suspects=list(_suspects(exp)),
        notes=corpus["warnings"],
    )
    write_report(exp.root / "report.html", run)


def _suspects(exp: Experiment) -> Iterator[Suspect]:
    corpus, tree, adapter = aligned_training_set(exp), tree_of(exp), front_end_of(exp).adapter
    misfit = Misfit(adapter.mixtures)
    for key in exp.require("alignments").results["suspects"]:
        alignment, words = Alignment(corpus.alignments[key]), corpus.transcripts[key]
        score, by_frame = misfit(corpus.features(key, adapter.projection), tree.labels(alignment))
        timed = timed_words(words, alignment, tree.phone_set)
        yield Suspect(key, " ".join(words), score, corpus.store.fbank[key], timed, by_frame)
