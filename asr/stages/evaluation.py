"""Stage 7: decodes each dev and test set from its audio, as `asr.decode` does, and scores it."""

import textwrap
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path

from asr.analysis.diagnosis import pretrained_encoder
from asr.analysis.reporting import scored_set, write_run_report
from asr.console import progress
from asr.decoding.decoder import Decoder
from asr.decoding.loading import load_decoders
from asr.decoding.transcription import sources_of, transcribe_all
from asr.errors import AsrError
from asr.experiment.folder import Experiment
from asr.output.formats import render
from asr.report.diagnosis import Diagnosis
from asr.scoring.wer import Score, score
from asr.stages.alignments import has_encoder
from asr.stages.copies import copy_numbers
from asr.stages.corpus import Catalog, utterances_of
from asr.storage.atomic import write_text
from asr.storage.formats import Format

RESULTS = Format("results", 1)


def evaluate(exp: Experiment, jobs: int, gpus: str | None = None) -> None:
    catalog = Catalog.load(exp)
    decoders = cache(lambda: load_decoders(exp.root / "model", gpus, allow_code=True))
    for name in catalog.scored:
        exp.run(
            f"decode/{name}",
            partial(_decode, exp, name, decoders, jobs),
            inputs={},
            after=["model", f"audio/{name}"],
            outputs=[f"decode/{name}.txt"],
        )
    sets = [scored_set(exp, name) for name in catalog.scored]
    scores = {item.name: score(item.references, item.hypotheses) for item in sets}
    seconds = _stage_seconds(exp, catalog)
    results = {
        "wer": {name: round(result.wer, 2) for name, result in scores.items()},
        "seconds": seconds,
        "cer": {name: round(result.cer, 2) for name, result in scores.items()},
        "scores": {name: asdict(result) for name, result in scores.items()},
        "tuned_on": catalog.tuning,
        "synthetic": exp.inputs.synthetic,
        "pretrained_encoder": pretrained_encoder(exp),
    }
    RESULTS.write(exp.root / "results.json", results)
    diagnosis = write_run_report(exp, sets, seconds, scores[catalog.tuning].wer)
    print(_summary(exp, scores, seconds, diagnosis))


def _decode(exp: Experiment, name: str, load: Callable[[], list[Decoder]], jobs: int) -> None:
    decoders = load()
    sources = sources_of(utterances_of(exp, name), decoders[0].model.front_end.features.sample_rate)
    lines = []
    with progress(None, f"decoding {name}", total=len(sources)) as bar:
        for key, result in transcribe_all(decoders, sources, jobs=jobs, on_progress=bar.update):
            if isinstance(result, AsrError):
                raise AsrError(f"{result}; if the corpus changed or moved, run `{exp.command(1)}`")
            lines.append(render("text", key, result))
    write_text(exp.root / "decode" / f"{name}.txt", "".join(lines))


def _stage_seconds(exp: Experiment, catalog: Catalog) -> dict[str, float]:
    steps = {
        "corpus": ["segments", "corpus"],
        "features": [f"features/{name}" for name in catalog.sets],
        "language": ["lexicon", "lm"],
        "alignments": ["alignments", "heldout"],
        "copies": [f"copies/{number}" for number in copy_numbers(exp)],
        "encoder": _current(exp, "encoder") + _current(exp, "encoded/**/*")
        if has_encoder(exp)
        else [],
        "train": ["train"],
        "graph": ["graph"],
        "tuning": ["model"],
        "decode": [f"decode/{name}" for name in catalog.scored],
    }
    stamps = {stage: filter(None, map(exp.stamp, names)) for stage, names in steps.items() if names}
    return {stage: round(sum(stamp.seconds for stamp in stamps[stage]), 1) for stage in stamps}


def _current(exp: Experiment, pattern: str) -> list[str]:
    folder = exp.root / "stamps"
    steps = (path.relative_to(folder).with_suffix("") for path in folder.glob(f"{pattern}.json"))
    return list(filter(exp.is_current, map(Path.as_posix, steps)))


def _summary(
    exp: Experiment, scores: Mapping[str, Score], seconds: Mapping[str, float], diagnosis: Diagnosis
) -> str:
    lines = ["", f"{'set':<14}{'WER':>7}{'95% interval':>16}{'CER':>8}{'SER':>8}{'words':>9}"]
    for name, s in scores.items():
        interval = "{:.1f} to {:.1f}".format(*s.interval)
        lines.append(f"{name:<14}{s.wer:>7.2f}{interval:>16}{s.cer:>8.2f}{s.ser:>8.2f}{s.words:>9}")
    lines += ["", f"{'stage':<14}{'seconds':>7}"]
    times = {**seconds, "total": sum(seconds.values())}
    lines += [f"{stage:<14}{time:>7.0f}" for stage, time in times.items()]
    lines += ["", *(_wrapped(f"{name:<15}", text) for name, text in diagnosis.rows.items())]
    lines += ["", f"model:  {exp.root / 'model'}", f"report: {exp.root / 'report.html'}"]
    if exp.inputs.synthetic:
        lines += [
            "",
            "The sample is synthetic: it shows that the pipeline runs, not how accurate it is.",
        ]
    lines += ["", "Next steps:" if diagnosis.steps else "Next steps: nothing stands out."]
    for number, step in enumerate(diagnosis.steps, 1):
        reason = f"{step.topic.capitalize()}. {step.reason}"
        lines += [_wrapped(f"{number}. ", reason), f"     {step.command}"]
    return "\n".join(lines)


def _wrapped(head: str, text: str) -> str:
    return textwrap.fill(text, 100, initial_indent=head, subsequent_indent=" " * len(head))
