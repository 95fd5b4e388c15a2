"""What a finished run is diagnosed from, and the command for each remedy that it can take."""

import re
import shlex
import shutil
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

import asr
from asr.experiment.folder import TRAIN, Experiment, recipe_command
from asr.experiment.location import free_name
from asr.experiment.stages.alignments import tree_of
from asr.experiment.stages.language import lm_of, transcripts_of, unknown_words
from asr.language.lang.subwords import suitable_pieces
from asr.language.lm.heldout import measure
from asr.language.lm.ngram import NgramModel
from asr.nnet.description import describe
from asr.output.report.accuracy import ScoredSet, alignments_of
from asr.output.report.diagnosis import REMEDIES, Diagnosis, Findings, Fit, diagnose, judge_fit
from asr.output.scoring.kinds import sort_errors
from asr.output.scoring.wer import word_error_rate
from asr.recognition.model.neural_lm import NO_NEURAL_LM
from asr.recognition.model.vocabulary import NOT_WORDS, Vocabulary
from asr.training.history import read_history

_EXAMPLES = 5
ENCODER = "facebook/w2v-bert-2.0"
ENGLISH_LM = "distilbert/distilgpt2"
TEXT, SPEECH, ARCHIVE = (
    REMEDIES[n]["folder"] for n in ("more text", "more speech", "untranscribed")
)
_FEWEST_EPOCHS = 8


def new_words_of(exp: Experiment, sets: Sequence[ScoredSet]) -> set[str]:
    """Find the words of `sets` that a model of words lacks, or that one of subwords never read."""
    vocabulary = Vocabulary.load(exp.paths.graph)
    texts = [words for scored in sets for words in scored.references.values()]
    if vocabulary.subwords is None:
        return set(unknown_words(vocabulary, lm_of(exp), texts)[1])
    if (recorded := exp.require("lm").results.get("new_words")) is not None:
        return set(recorded)
    trained = set(chain.from_iterable(transcripts_of(exp, TRAIN, vocabulary).values()))
    return set(chain.from_iterable(texts)) - trained - NOT_WORDS


def diagnose_run(
    exp: Experiment, dev: ScoredSet, new_words: set[str], misfits: Sequence[float]
) -> Diagnosis:
    """Diagnose by the tuning set. `misfits` are the scores of the worst-aligned utterances."""
    vocabulary, lm = Vocabulary.load(exp.paths.graph), lm_of(exp)
    texts = list(transcripts_of(exp, dev.name, vocabulary).values())
    kinds = sort_errors(alignments_of(dev).values(), new_words)
    new = Counter(filter(new_words.__contains__, chain.from_iterable(dev.references.values())))
    tuning, fit = exp.require("model").results, _fit(exp)
    oracle, tuned = tuning.get("oracle_wer"), tuning.get("wer")
    unaligned = exp.require("alignments").results["dropped"]
    findings = Findings(
        system=_describe_system(exp, vocabulary, lm),
        wer=word_error_rate(dev.references, dev.hypotheses),
        fit=fit,
        new=kinds.share(new=True),
        commonest_new=[word for word, _ in new.most_common(_EXAMPLES)],
        new_wrong=kinds.wrong(new=True),
        seen_wrong=kinds.wrong(new=False),
        spells=vocabulary.subwords is not None,
        perplexity=measure(lm, texts, vocabulary.tokens)["perplexity"],
        mendable=100 * max(0, 1 - oracle / tuned) if tuned and oracle is not None else None,
        minutes=exp.minutes(TRAIN),
        unaligned=len(unaligned) / len(exp.features(TRAIN).fbank),
        misfits=sorted(misfits, reverse=True),
    )
    return diagnose(findings, remedies_for(exp, vocabulary, fit))


def _describe_encoder(exp: Experiment) -> str:
    if not exp.has_encoder:
        return "none: the network learnt from your speech alone"
    use = "trained on yours" if exp.trains_encoder else "frozen: not trained on yours"
    return f"{pretrained_encoder(exp)}, pretrained on other speech and then {use}"


def pretrained_encoder(exp: Experiment) -> str | None:
    return exp.require("encoder").results.get("name", "that of --init") if exp.has_encoder else None


def _fit(exp: Experiment) -> Fit:
    """Judge the training, by only those dev WERs that the last LM gave."""
    history = read_history(exp.paths.nnet)
    accuracies = [epoch.heldout_accuracy for epoch in history]
    errors = [None if share is None else 100 - 100 * share for share in accuracies]
    comparable = (epoch for epoch in history if epoch.dev_lm == history[-1].dev_lm)
    wers = {epoch.epoch: epoch.dev_wer for epoch in comparable if epoch.dev_wer is not None}
    return judge_fit(errors, wers, sequence=exp.settings.train.sequence_share > 0)


def _describe_system(exp: Experiment, vocabulary: Vocabulary, lm: NgramModel) -> dict[str, str]:
    store, tree, minutes = exp.features(TRAIN), tree_of(exp), exp.minutes(TRAIN)
    length = f"{minutes / 60:.1f} hours" if minutes >= 90 else f"{minutes:.1f} minutes"
    speakers = len(set(store.speakers.values()))
    who = f"{speakers:,} speaker{'s' * (speakers != 1)}"
    units = "letters" if vocabulary.graphemic else "phones from a lexicon"
    tokens = "whole words" if vocabulary.subwords is None else "subwords, which spell any word"
    rescorers = ["a larger n-gram"] * (exp.paths.model / "rescore_lm").is_dir()
    if exp.inputs.neural_lm and exp.inputs.neural_lm != NO_NEURAL_LM:
        rescorers.append(exp.inputs.neural_lm)
    return {
        "speech": f"{length} for training, "
        + (who if speakers < len(store.fbank) else "speakers not known"),
        "units": f"{len(vocabulary.lexicon.phones)} {units}, in {tree.num_pdfs:,} pdfs",
        "vocabulary": f"{len(set(lm.words) - NOT_WORDS):,} {tokens}",
        "LM": f"{len(lm.counts)}-gram with {sum(lm.counts):,} n-grams, {_lm_source(exp)}"
        + (f"; rescored by {' and '.join(rescorers)}" if rescorers else ""),
        "network": describe(exp.paths.model / "network"),
        "encoder": _describe_encoder(exp),
        **_second_round(exp),
    }


def _second_round(exp: Experiment) -> dict[str, str]:
    if not exp.inputs.untranscribed:
        return {}
    used = "{used:.1f} of {given:.1f} minutes were used".format(**exp.require("guesses").results)
    report = exp.require("model").results.get("second_round")
    if not report:
        return {"untranscribed": used}
    changes = [
        "the {} by {:+.2f} points (paired 95% interval {:+.2f} to {:+.2f})".format(
            name.upper(), report[name]["second"] - report[name]["first"], *report[name]["interval"]
        )
        for name in ("wer", "cer")
    ]
    return {
        "untranscribed": f"{used}. That changed {' and '.join(changes)}, so the {report['kept']} "
        "round's model is kept",
        "to correct": f"{exp.paths.guesses.relative_to(exp.root) / 'to_correct.tsv'} in the "
        "experiment lists the stretches with the most doubtful words",
    }


def _lm_source(exp: Experiment) -> str:
    inputs = exp.require("lm").inputs
    if inputs.get("lm"):
        return "from an ARPA file" + " mixed with --lm-text" * bool(inputs.get("lm_text"))
    return "made from --lm-text" if inputs.get("lm_text") else "made from the transcripts"


def remedies_for(exp: Experiment, vocabulary: Vocabulary, fit: Fit) -> dict[str, str]:
    """Write the commands. Most start a new experiment, which `asr compare` can set beside this."""
    inputs, commands = exp.inputs, _training(exp, fit)
    if inputs.synthetic:
        return commands | {"real speech": f"{_recipe('librispeech')} --download mini"}
    commands["corrected"] = _branch(exp, "corrected")
    if inputs.train:
        corpora = [word for path in _plus(inputs.train, SPEECH) for word in ("--train", path)]
        commands["more speech"] = _branch(exp, "more", *corpora)
    if not inputs.untranscribed:
        commands["untranscribed"] = _branch(exp, "untranscribed", "--untranscribed", ARCHIVE)
    install = "" if find_spec("transformers") else f"{_python()} -m pip install transformers && "
    with_encoder = install + _branch(exp, "encoder", "--encoder", ENCODER)
    if not inputs.encoder and not inputs.init:
        commands["encoder"] = with_encoder
    elif re.search("whisper-(tiny|base)", inputs.encoder or ""):
        commands["larger encoder"] = with_encoder
    if inputs.encoder and not exp.trains_encoder:
        commands["trained encoder"] = _branch(exp, "trained", "--train-encoder")
    if inputs.neural_lm in (None, NO_NEURAL_LM) and inputs.recipe == "librispeech":
        commands["neural lm"] = install + _branch(exp, "neural-lm", "--neural-lm", ENGLISH_LM)
    commands["more text"] = _more_text(exp)
    return commands | _subwords(exp, vocabulary)


def _training(exp: Experiment, fit: Fit) -> dict[str, str]:
    def train(epochs: int, label: str = "") -> str:
        root = free_name(exp.root, label) if label else exp.root
        places = [*(["--from", exp.root] if label else []), "--exp", root]
        finish = f"{_recipe(exp.inputs.recipe)} --exp {shlex.quote(str(root))} --stage 6"
        return f"{_command('train', *places, '--epochs', epochs)} && {finish}"

    done, usual = len(read_history(exp.paths.nnet)), exp.config.preset.settings.train.epochs
    can_resume = (exp.paths.nnet / "last.pt").exists()
    return {
        "more epochs": train(max(2 * done, usual, _FEWEST_EPOCHS), "" if can_resume else "longer"),
        "fewer epochs": train(max(fit.best_epoch, 2), "shorter"),
    }


def _more_text(exp: Experiment) -> str:
    """Write the command that adds text to all that the LM has already."""
    if exp.require("model").inputs.get("rescore_lm"):  # a recipe cannot mix text into that LM
        tuning, out = exp.paths.data / exp.catalog.tuning, free_name(exp.root, "text-model")
        options = "--model", exp.paths.model, "--text", TEXT, "--tune-on", tuning, "--out", out
        return _command("customize", *options)
    arpa, pieces = exp.arpa, exp.inputs.subwords
    kept = [*(["--lm", arpa] if arpa else []), *(["--subwords", pieces] if pieces else [])]
    return _branch(exp, "text", *kept, "--lm-text", *_plus(exp.inputs.lm_texts, TEXT))


def _subwords(exp: Experiment, vocabulary: Vocabulary) -> dict[str, str]:
    """Offer subwords, unless they would throw away an ARPA file's words."""
    inputs = exp.inputs
    if vocabulary.subwords is not None or inputs.rescore_lm or exp.arpa:
        return {}
    spoken = sum(map(len, transcripts_of(exp, TRAIN, vocabulary).values()))
    written = sum(source["words"] for source in exp.require("lm").results.get("sources", []))
    texts = ["--lm-text", *inputs.lm_texts] if inputs.lm_texts else []
    options = ["--subwords", suitable_pieces(max(spoken, written)), *texts]
    if vocabulary.graphemic:
        return {"subwords": _branch(exp, "subwords", *options)}
    if inputs.init:
        return {}
    return {"letters": _branch(exp, "subwords", "--lexicon", "none", *options)}


def _branch(exp: Experiment, label: str, *options: object) -> str:
    places = ["--from", exp.root, "--exp", free_name(exp.root, label)]
    return f"{_recipe(exp.inputs.recipe)} {shlex.join(map(str, [*places, *options]))}"


def _plus(paths: Iterable[str | Path], folder: str) -> list[str | Path]:
    """Add `folder`, once: after a first round the experiment has it, and it has grown."""
    return [*(path for path in paths if Path(path).resolve() != Path(folder).resolve()), folder]


def _recipe(name: str) -> str:
    usual = recipe_command(name)
    return _command("recipe", name) if usual.startswith("asr ") else usual


def _command(*words: object) -> str:
    """Call `asr` in a way that works here: a checkout or an inactive environment has no `asr`."""
    home, start = Path(asr.__file__).parents[1], f"{_python()} -m asr"
    if shutil.which("asr"):
        start = "asr"
    elif home != Path.cwd():
        start = f"env {shlex.quote(f'PYTHONPATH={home}')} {start}"
    return f"{start} {shlex.join(map(str, words))}"


def _python() -> str:
    return "python" if shutil.which("python") == sys.executable else shlex.quote(sys.executable)
