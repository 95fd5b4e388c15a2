"""Stage 7: decodes each dev and test set from its audio, as `asr.decode` does, and scores it."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import cache, partial

from asr.console import progress
from asr.corpus.transcripts import read_kaldi_text
from asr.decoding.decoder import Decoder
from asr.decoding.loading import load_decoders
from asr.decoding.transcription import sources_of, transcribe_all
from asr.errors import AsrError
from asr.output.formats import render
from asr.pipeline.corpus import Catalog, utterances_of
from asr.pipeline.dev import references_of
from asr.pipeline.experiment import Experiment, recipe_command
from asr.pipeline.reporting import write_run_report
from asr.report.content import ScoredSet
from asr.scoring.wer import Score, score
from asr.storage.atomic import write_text
from asr.storage.formats import Format
from asr.text.normalize import normalize_words

RESULTS = Format("results", 1)


def evaluate(exp: Experiment, jobs: int, gpus: str | None = None) -> None:
    catalog = Catalog.load(exp)
    decoders = cache(lambda: load_decoders(exp.root / "model", gpus))
    for name in catalog.scored:
        exp.run(
            f"decode/{name}",
            partial(_decode, exp, name, decoders, jobs),
            inputs={},
            after=["model", f"audio/{name}"],
            outputs=[f"decode/{name}.txt"],
        )
    sets = [_scored_set(exp, name) for name in catalog.scored]
    scores = {item.name: score(item.references, item.hypotheses) for item in sets}
    seconds = _stage_seconds(exp, catalog)
    results = {
        "wer": {name: round(result.wer, 2) for name, result in scores.items()},
        "seconds": seconds,
        "cer": {name: round(result.cer, 2) for name, result in scores.items()},
        "scores": {name: asdict(result) for name, result in scores.items()},
        "tuned_on": catalog.tuning,
        "synthetic": exp.inputs.synthetic,
    }
    RESULTS.write(exp.root / "results.json", results)
    write_run_report(exp, sets, seconds)
    print(_summary(exp, scores, seconds))


def _decode(exp: Experiment, name: str, load: Callable[[], list[Decoder]], jobs: int) -> None:
    decoders = load()
    sources = sources_of(utterances_of(exp, name), decoders[0].model.front_end.features.sample_rate)
    results, lines = transcribe_all(decoders, sources, jobs=jobs), []
    for key, result in progress(results, f"decoding {name}", total=len(sources)):
        if isinstance(result, AsrError):
            raise AsrError(f"{result}; if the corpus changed or moved, run `{exp.command(1)}`")
        lines.append(render("text", key, result))
    write_text(exp.root / "decode" / f"{name}.txt", "".join(lines))


def _scored_set(exp: Experiment, name: str) -> ScoredSet:
    texts = read_kaldi_text(exp.root / "decode" / f"{name}.txt")
    hypotheses = {key: normalize_words(text) for key, text in texts.items()}
    speakers = {utterance.id: utterance.speaker for utterance in utterances_of(exp, name)}
    return ScoredSet(name, references_of(exp, name), hypotheses, speakers)


def _stage_seconds(exp: Experiment, catalog: Catalog) -> dict[str, float]:
    steps = {
        "corpus": ["corpus"],
        "features": [f"features/{name}" for name in catalog.sets],
        "language": ["lexicon", "lm"],
        "alignments": ["alignments", "heldout"],
        "train": ["train"],
        "graph": ["graph"],
        "tuning": ["model"],
        "decode": [f"decode/{name}" for name in catalog.scored],
    }
    stamps = {stage: filter(None, map(exp.stamp, names)) for stage, names in steps.items()}
    return {stage: round(sum(stamp.seconds for stamp in stamps[stage]), 1) for stage in steps}


def _summary(exp: Experiment, scores: Mapping[str, Score], seconds: Mapping[str, float]) -> str:
    lines = ["", f"{'set':<14}{'WER':>7}{'95% interval':>16}{'CER':>8}{'SER':>8}{'words':>9}"]
    for name, s in scores.items():
        interval = "{:.1f} to {:.1f}".format(*s.interval)
        lines.append(f"{name:<14}{s.wer:>7.2f}{interval:>16}{s.cer:>8.2f}{s.ser:>8.2f}{s.words:>9}")
    lines += ["", f"{'stage':<14}{'seconds':>7}"]
    times = {**seconds, "total": sum(seconds.values())}
    lines += [f"{stage:<14}{time:>7.0f}" for stage, time in times.items()]
    lines += ["", f"model:  {exp.root / 'model'}", f"report: {exp.root / 'report.html'}"]
    if exp.inputs.synthetic:
        lines += [
            "",
            "The sample is synthetic: it shows that the pipeline runs, not how accurate it is.",
            f"For real speech: {recipe_command('librispeech')} --download mini",
        ]
    return "\n".join(lines)
