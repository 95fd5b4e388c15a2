"""Gathers what a finished run is diagnosed from, and the command for each remedy."""

import shlex
from collections.abc import Sequence

from asr.experiment.folder import Experiment, free_name, recipe_command
from asr.experiment.sets import TRAIN, Catalog, features_of
from asr.features.fbank import FRAMES_PER_SECOND
from asr.lm.heldout import measure
from asr.lm.ngram import NgramModel
from asr.lm.units import suitable_pieces
from asr.model.vocabulary import NOT_WORDS, Vocabulary
from asr.nnet.description import describe
from asr.report.diagnosis import Diagnosis, Findings, Fit, Remedy, diagnose, judge_fit
from asr.stages.alignments import has_encoder, tree_of
from asr.stages.coverage import unknown_words
from asr.stages.language import lm_of, transcripts_of
from asr.training.history import read_history

ENCODER = "openai/whisper-base"
ENGLISH_LM = "distilbert/distilgpt2"
_FEWEST_EPOCHS = 8
_EXAMPLES = 5
_NO_ENCODER = "none; the network takes filterbanks and fMLLR features"


def diagnose_run(exp: Experiment, wer: float, misfits: Sequence[float]) -> Diagnosis:
    """`wer` is the tuning set's, and `misfits` the scores of the worst-aligned utterances."""
    vocabulary, lm = Vocabulary.load(exp.root / "graph"), lm_of(exp)
    texts = list(transcripts_of(exp, Catalog.load(exp).tuning, vocabulary).values())
    share, unknown = unknown_words(vocabulary, lm, texts)
    tuning, fit = exp.require("model").results, _fit(exp)
    tuned = tuning.get("utterances", len(texts))
    findings = Findings(
        system=_describe_system(exp, vocabulary, lm),
        wer=wer,
        unknown=100 * share,
        commonest_unknown=unknown[:_EXAMPLES],
        fit=fit,
        perplexity=measure(lm, texts, vocabulary.tokens)["perplexity"],
        oracle_wer=tuning.get("oracle_wer"),
        tuned_wer=tuning.get("wer"),
        tuned_on=f"the tuning part of dev ({tuned:,} of its {len(texts):,} utterances)",
        minutes=_minutes(exp),
        unaligned=len(exp.require("alignments").results["dropped"])
        / len(features_of(exp, TRAIN).fbank),
        misfits=sorted(misfits, reverse=True),
    )
    commands = _training_commands(exp, fit) | _other_commands(exp, vocabulary)
    return diagnose(findings, commands)


def pretrained_encoder(exp: Experiment) -> str | None:
    return (
        exp.require("encoder").results.get("name", "that of --init") if has_encoder(exp) else None
    )


def _fit(exp: Experiment) -> Fit:
    """Dev WERs can be compared only where the same LM gave them."""
    history = read_history(exp.root / "nnet")
    errors = [
        None if e.heldout_accuracy is None else 100 - 100 * e.heldout_accuracy for e in history
    ]
    comparable = (epoch for epoch in history if epoch.dev_lm == history[-1].dev_lm)
    return judge_fit(errors, {e.epoch: e.dev_wer for e in comparable if e.dev_wer is not None})


def _minutes(exp: Experiment) -> float:
    return int(features_of(exp, TRAIN).fbank.lengths.sum()) / FRAMES_PER_SECOND / 60


def _describe_system(exp: Experiment, vocabulary: Vocabulary, lm: NgramModel) -> dict[str, str]:
    store, tree = features_of(exp, TRAIN), tree_of(exp)
    minutes = _minutes(exp)
    length = f"{minutes / 60:.1f} hours" if minutes >= 90 else f"{minutes:.1f} minutes"
    encoder = pretrained_encoder(exp)
    speakers = len(set(store.speakers.values()))
    who = f"{speakers:,} speaker{'s' * (speakers != 1)}"
    units = "letters" if vocabulary.graphemic else "phones from a lexicon"
    tokens = "whole words" if vocabulary.subwords is None else "subwords, which spell any word"
    rescorers = ["a larger n-gram"] * (exp.root / "model" / "rescore_lm").is_dir()
    rescorers += filter(None, [_neural_lm(exp)])
    return {
        "speech": f"{length} for training, "
        + (who if speakers < len(store.fbank) else "no speakers"),
        "units": f"{len(vocabulary.lexicon.phones)} {units}, in {tree.num_pdfs:,} pdfs",
        "vocabulary": f"{len(set(lm.words) - NOT_WORDS):,} {tokens}",
        "LM": f"{len(lm.counts)}-gram with {sum(lm.counts):,} n-grams, {_lm_source(exp)}"
        + (f"; rescored by {' and '.join(rescorers)}" if rescorers else ""),
        "network": describe(exp.root / "model" / "network"),
        "encoder": f"{encoder}, pretrained on other speech" if encoder else _NO_ENCODER,
    }


def _neural_lm(exp: Experiment) -> str | None:
    return None if exp.inputs.neural_lm == "none" else exp.inputs.neural_lm


def _lm_source(exp: Experiment) -> str:
    inputs = exp.require("lm").inputs
    if inputs.get("lm"):
        return "from an ARPA file"
    return "made from --lm-text" if inputs.get("lm_text") else "made from the transcripts"


def _training_commands(exp: Experiment, fit: Fit) -> dict[Remedy, str]:
    def train(epochs: int, label: str = "") -> str:
        root = free_name(exp.root, label) if label else exp.root
        places = [*(["--from", str(exp.root)] if label else []), "--exp", str(root)]
        finish = f"{recipe_command(exp.inputs.recipe)} --exp {shlex.quote(str(root))} --stage 6"
        return f"python -m asr.train {shlex.join(places)} --epochs {epochs} && {finish}"

    done = len(read_history(exp.root / "nnet"))
    usual = exp.config.preset.settings.train.epochs
    can_resume = (exp.root / "nnet" / "last.pt").exists()
    return {
        "more epochs": train(max(2 * done, usual, _FEWEST_EPOCHS), "" if can_resume else "longer"),
        "fewer epochs": train(max(fit.best_epoch, 2), "shorter"),
    }


def _other_commands(exp: Experiment, vocabulary: Vocabulary) -> dict[Remedy, str]:
    """Each starts a new experiment, so that `asr.compare` can tell whether it helped."""
    inputs = exp.inputs

    def branch(label: str, *options: object) -> str:
        places = ["--from", exp.root, "--exp", free_name(exp.root, label)]
        return f"{recipe_command(inputs.recipe)} {shlex.join(map(str, [*places, *options]))}"

    if inputs.synthetic:
        return {"real speech": f"{recipe_command('librispeech')} --download mini"}
    texts = ["--lm-text", *inputs.lm_texts] if inputs.lm_texts else []
    pieces = ["--subwords", inputs.subwords] if inputs.subwords else []
    commands: dict[Remedy, str] = {
        "corrected": branch("corrected"),
        "more text": branch("text", *(texts or ["--lm-text"]), "TEXT", *pieces),
    }
    if vocabulary.subwords is None and not inputs.rescore_lm:
        words = sum(map(len, transcripts_of(exp, TRAIN, vocabulary).values()))
        words = max(words, sum(s["words"] for s in exp.require("lm").results.get("sources", [])))
        pieces = ["--subwords", suitable_pieces(words), *texts]
        if vocabulary.graphemic:
            commands["subwords"] = branch("subwords", *pieces)
        elif not inputs.init:
            commands["letters"] = branch("subwords", "--lexicon", "none", *pieces)
    if not inputs.encoder and not inputs.init:
        commands["encoder"] = branch("encoder", "--encoder", ENCODER)
    if not _neural_lm(exp) and inputs.recipe == "librispeech":
        commands["neural lm"] = branch("neural-lm", "--neural-lm", ENGLISH_LM)
    return commands
