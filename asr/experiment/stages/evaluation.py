"""Stage 7: decode each dev and test set as `asr decode` does, then score, report and summarise."""

import contextlib
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache
from itertools import islice
from typing import Any

import numpy as np

from asr.base.errors import AsrError
from asr.base.storage.atomic import write_text
from asr.corpus.audio.samples import stream_audio
from asr.corpus.datadir import read_kaldi_text
from asr.experiment.folder import RESULTS, TRAIN, Experiment
from asr.experiment.resources import Resources
from asr.experiment.stages import alignments
from asr.experiment.stages.copies import frame_counts
from asr.experiment.stages.corpus import dropped_utterances
from asr.experiment.stages.diagnosis import diagnose_run, new_words_of, pretrained_encoder
from asr.experiment.tuning.dev import references_of
from asr.features.fbank import FRAMES_PER_SECOND
from asr.hmm.alignment import Alignment
from asr.hmm.tree import Tree
from asr.output.formats import render
from asr.output.report.accuracy import Leak, ScoredSet, SetCounts, cautions_for, in_plain_words
from asr.output.report.clips import SAMPLE_RATE, as_mp3
from asr.output.report.diagnosis import Diagnosis
from asr.output.report.page import DroppedRow, Run, write_report
from asr.output.report.spectrogram import Suspect
from asr.output.scoring.wer import FEWEST_UTTERANCES, Score, is_mostly_unspaced, score
from asr.recognition.decoding.decoder import timed_words
from asr.recognition.decoding.sources import Source
from asr.recognition.decoding.transcription import transcribe_all
from asr.recognition.model.vocabulary import stored_rule
from asr.training.history import read_history

_PRINTED_STEPS = 3


def decode_set(exp: Experiment, resources: Resources, name: str) -> None:
    encoded = alignments.dev_cache(exp) if name == exp.catalog.tuning else None
    decoders = alignments.decoders_of(exp.paths.model, exp, resources, encoded)
    sources, jobs = list(map(Source.of, exp.utterances(name))), resources.jobs
    lines = []
    for key, result, _ in transcribe_all(decoders, sources, jobs=jobs, label=f"decoding {name}"):
        if isinstance(result, AsrError):
            raise AsrError(f"{result}; if the corpus changed or moved, run `{exp.command(1)}`")
        lines.append(render("text", key, result))
    write_text(exp.paths.transcripts(name), "".join(lines))


def write_results(exp: Experiment, seconds: Mapping[str, float]) -> None:
    catalog = exp.catalog
    sets = [scored_set(exp, name) for name in catalog.scored]
    scores = {item.name: score(item.references, item.hypotheses) for item in sets}
    results = {
        "wer": {name: round(result.wer, 2) for name, result in scores.items()},
        "seconds": seconds,
        "cer": {name: round(result.cer, 2) for name, result in scores.items()},
        "scores": {name: asdict(result) for name, result in scores.items()},
        "tuned_on": catalog.tuning,
        "synthetic": exp.inputs.synthetic,
        "pretrained_encoder": pretrained_encoder(exp),
        "dropped": {name: len(dropped_utterances(exp, name)) for name in catalog.sets},
        "second_round": exp.require("model").results.get("second_round"),
        "leaked": {item.name: item.leak.count for item in sets},
    }
    RESULTS.write(exp.paths.results, results)
    diagnosis = _write_report(exp, sets, scores, seconds)
    print(_summary(exp, scores, seconds, diagnosis))


def _summary(
    exp: Experiment, scores: Mapping[str, Score], seconds: Mapping[str, float], diagnosis: Diagnosis
) -> str:
    lines = ["", diagnosis.headline, ""]
    lines += [f"{'set':<14}{'WER':>7}{'95% interval':>16}{'CER':>8}{'SER':>8}{'words':>9}"]
    for name, s in scores.items():
        interval = (
            "{:.1f} to {:.1f}".format(*s.interval) if s.utterances >= FEWEST_UTTERANCES else "-"
        )
        lines.append(f"{name:<14}{s.wer:>7.2f}{interval:>16}{s.cer:>8.2f}{s.ser:>8.2f}{s.words:>9}")
    for name, cautions in diagnosis.cautions.items():
        lines += [_wrapped(f"! {name}: ", caution) for caution in cautions]
    lines += ["", f"{'stage':<14}{'seconds':>7}"]
    times = {**seconds, "total": sum(seconds.values())}
    lines += [f"{stage:<14}{time:>7.0f}" for stage, time in times.items()]
    lines += ["", *(_wrapped(f"{name:<15}", text) for name, text in diagnosis.rows.items())]
    lines += ["", f"model:  {exp.paths.model}", f"report: {exp.paths.report}"]
    if exp.inputs.synthetic:
        note = "The sample is synthetic: it shows that the pipeline runs, not how accurate it is."
        lines += ["", note]
    lines += ["", "Next steps:" if diagnosis.steps else "Next steps: nothing stands out."]
    for number, step in enumerate(diagnosis.steps[:_PRINTED_STEPS], 1):
        reason = f"{step.topic}. {step.reason} {step.promise}"
        lines += [_wrapped(f"{number}. ", reason), f"     {step.command}"]
    lines += ["The report has more."] * (len(diagnosis.steps) > _PRINTED_STEPS)
    return "\n".join(lines)


def _wrapped(head: str, text: str) -> str:
    return textwrap.fill(text, 100, initial_indent=head, subsequent_indent=" " * len(head))


def scored_set(exp: Experiment, name: str) -> ScoredSet:
    texts, rule = read_kaldi_text(exp.paths.transcripts(name)), stored_rule(exp.paths.lang)
    hypotheses = {key: rule.words(text) for key, text in texts.items()}
    lm, speakers = exp.require("lm").results, exp.features(name).speakers
    leak = Leak(lm.get("leaked", {}).get(name, 0), lm.get("leaked_ids", {}).get(name, ()))
    return ScoredSet(name, references_of(exp, name), hypotheses, speakers, leak)


def epochs_of(exp: Experiment) -> list[dict[str, Any]]:
    """Read the history, less each dev WER that was measured with another LM than the present."""
    graph = exp.require("graph").fingerprint if exp.is_current("graph") else None
    epochs = [asdict(epoch) for epoch in read_history(exp.paths.nnet)]
    return [e if graph and e.get("dev_lm") == graph else e | {"dev_wer": None} for e in epochs]


def _write_report(
    exp: Experiment,
    sets: Sequence[ScoredSet],
    scores: Mapping[str, Score],
    seconds: Mapping[str, float],
) -> Diagnosis:
    catalog, corpus = exp.catalog, exp.require("corpus").results
    counts, dropped = {}, []
    for name in catalog.sets:
        rows = [DroppedRow(name, *row) for row in dropped_utterances(exp, name)]
        frames, gone = frame_counts(exp.features(name)), {row.id for row in rows}
        used = [count for key, count in frames.items() if key not in gone]
        hours = sum(used) / FRAMES_PER_SECOND / 3600
        counts[name] = SetCounts(corpus["listed"][name], len(used), hours)
        dropped += rows
    suspects, epochs = list(_suspects(exp)), epochs_of(exp)
    measured = sum(epoch.dev_wer is not None for epoch in read_history(exp.paths.nnet))
    new_words, by_name = new_words_of(exp, sets), {scored.name: scored for scored in sets}
    diagnosis = diagnose_run(exp, by_name[catalog.tuning], new_words, [s.score for s in suspects])
    test = next((name for name in by_name if name != catalog.tuning), catalog.tuning)
    headline = in_plain_words(test, scores[test], is_mostly_unspaced(by_name[test].references))
    notes = [f"The model has an encoder, {diagnosis.rows['encoder']}."] if exp.has_encoder else []
    if (cut := exp.stamp("segments")) and cut.results.get("yield"):
        notes.append(f"Of the long training recordings, {cut.results['yield']}")
    run = Run(
        title=exp.root.resolve().name,
        synthetic=exp.inputs.synthetic,
        sets=sets,
        tuning_set=catalog.tuning,
        epochs=epochs,
        seconds=seconds,
        counts=counts,
        dropped=dropped,
        suspects=suspects,
        notes=[*notes, *corpus["warnings"]],
        diagnosis=replace(diagnosis, cautions=cautions_for(sets, counts), headline=headline),
        older_dev_wers=measured - sum(epoch["dev_wer"] is not None for epoch in epochs),
        new_words=new_words,
        clip=_clipper(exp),
    )
    write_report(exp.paths.report, run)
    return run.diagnosis


def _clipper(exp: Experiment) -> Callable[[str, str], bytes]:
    """Make `Run.clip`. It gives about a minute at most, and nothing of a corpus that has moved."""
    utterances = cache(lambda name: {each.id: each for each in exp.utterances(name)})

    def clip(name: str, key: str) -> bytes:
        with contextlib.suppress(AsrError, KeyError):
            utterance = utterances(name)[key]
            recording, span = utterance.recording, utterance.span
            blocks = stream_audio(recording, SAMPLE_RATE, span, block_seconds=10)
            if first := list(islice(blocks, 7)):
                return as_mp3(np.concatenate(first))
        return b""

    return clip


def _suspects(exp: Experiment) -> Iterator[Suspect]:
    corpus, tree = alignments.aligned_set(exp, TRAIN, exp.paths), Tree.load(exp.paths.tree)
    adapter = alignments.gmm_front_end_of(exp).adapter
    misfit = adapter.mixtures.misfit
    for key in exp.require("alignments").results["suspects"]:
        alignment, words = Alignment(corpus.alignments[key]), corpus.transcripts[key]
        score, by_frame = misfit(corpus.features(key, adapter.projection), tree.labels(alignment))
        timed = timed_words(words, alignment, tree.phone_set)
        yield Suspect(TRAIN, key, " ".join(words), score, corpus.store.fbank[key], timed, by_frame)
