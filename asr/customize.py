"""Make a model with new words, a new domain or a closed list of phrases, without retraining.

Pronunciations that the lexicon lacks are guessed, and listed in OUT/guessed.txt. To override one,
write the word and its phones in the --words file.
"""

import argparse
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from asr.base.console import log, run_command
from asr.base.errors import AsrError
from asr.base.storage.atomic import atomic_directory, sole_writer
from asr.base.storage.ownership import written_files
from asr.cli.corpus import add_corpus_arguments
from asr.cli.model import add_neural_lm_arguments, chosen_model
from asr.cli.parser import (
    PATHS,
    add_encoding_argument,
    add_jobs_argument,
    make_parser,
    positive_int,
)
from asr.corpus.options import CorpusOptions
from asr.corpus.sources import read_corpus
from asr.corpus.utterance import Utterance
from asr.experiment.config import TuningSettings
from asr.experiment.folder import Experiment
from asr.experiment.origin import origin_of
from asr.experiment.stages.language import transcripts_of
from asr.experiment.tuning.dev import DevCorpus
from asr.experiment.tuning.weights import tune
from asr.language.lm.settings import LmSettings
from asr.language.lm.sources import find_sources
from asr.output.punctuation.tagger import PunctuationSettings
from asr.recognition.decoding.decoder import Decoder
from asr.recognition.model.directory import Material, Model, Origin
from asr.recognition.model.editing import Changes, Domain, customized
from asr.recognition.model.location import GUESSED, is_exported
from asr.recognition.model.neural_lm import chosen_neural_lm


def main(argv: Sequence[str] | None = None) -> None:
    args = _parse(argv)
    source = chosen_model(args.model)
    _check_destination(args.out, source, [args.words, *args.text, args.lm, args.phrases])
    with sole_writer(args.out):
        model = Model.load(source, allow_code=args.allow_code)
        model = replace(model, origin=_new_origin(origin_of(source, model), args))
        stored = None if args.phrases else model.neural_lm
        neural_lm = chosen_neural_lm(stored, args.neural_lm, args.neural_lm_weight)
        if neural_lm and args.neural_lm:
            neural_lm.load()
        dev, utterances = None, list[Utterance]()
        if args.tune_on:
            utterances = read_corpus(args.tune_on, CorpusOptions.of(args))
            dev = DevCorpus(utterances, TuningSettings().minutes, model.vocabulary.rule)
        domain = _domain(args, source, model, utterances) if args.text else None
        changes = Changes(args.lm, args.phrases, domain, args.words, args.encoding)
        model, guessed = customized(replace(model, neural_lm=None), changes, args.jobs)
        if domain and not args.no_punctuation:
            model = _with_tagger(model, domain, args)
        if dev:
            scales = [model.search.prior_scale]
            model = tune([Decoder(model)], neural_lm, dev, scales, args.jobs).model
        else:
            model = replace(model, neural_lm=neural_lm)
            if neural_lm and args.neural_lm and args.neural_lm_weight is None:
                log.info("the neural LM has default weights; --tune-on tunes them on your speech")
        with atomic_directory(args.out) as partial:
            model.save(partial)
            guessed.write(partial / GUESSED)
    if is_exported(source) and (args.text or args.lm):
        log.warning(
            "%s spells out the sentences of the new text; for a model to hand on, customise the "
            "original, and export that",
            args.out,
        )
    log.info("wrote %s; %d words were guessed, see %s", args.out, len(guessed), args.out / GUESSED)


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = make_parser("customize", __doc__)
    add = parser.add_argument
    add("--model", type=Path, required=True, metavar="DIR", help="the model to start from")
    add("--out", type=Path, required=True, metavar="DIR", help="the model to make")
    add("--words", type=Path, metavar="F", help="a word on each line, alone or before its phones")
    text = "files and folders of prose or transcripts, to mix into the LM"
    add("--text", **PATHS, default=[], help=text)
    add("--text-weight", type=float, metavar="X", help="their share (default: fitted)")
    add(
        "--max-ngrams",
        type=positive_int,
        default=LmSettings().max_ngrams,
        metavar="N",
        help="that the graph's LM is pruned to, with --text (default: %(default)s)",
    )
    add("--no-punctuation", action="store_true", help="do not learn it from --text; quicker")
    add("--lm", type=Path, metavar="ARPA", help="an LM to use in place of the model's")
    add("--phrases", type=Path, metavar="F", help="recognise only these, one on each line")
    add_neural_lm_arguments(parser)
    add("--allow-code", action="store_true", help="run the source of a network that is not ours")
    add_encoding_argument(parser)
    add_jobs_argument(parser)
    tuning = parser.add_argument_group("tuning")
    add = tuning.add_argument
    add("--tune-on", type=Path, metavar="X", help="transcribed speech of the domain")
    add_corpus_arguments(tuning)

    args = parser.parse_args(argv)
    changes = [args.words, args.text, args.lm, args.phrases, args.neural_lm, args.tune_on]
    if not any(changes) and args.neural_lm_weight is None:
        parser.error("give one or more of --words, --text, --lm, --phrases, --neural-lm, --tune-on")
    if args.phrases and (args.text or args.lm):
        parser.error("--phrases is the whole language model; leave out --text and --lm")
    if args.text_weight is not None and not 0 < args.text_weight < 1:
        parser.error("--text-weight must be between 0 and 1")
    if args.tune_on and args.neural_lm_weight is not None:
        parser.error("--tune-on chooses the neural LM's weight; leave out --neural-lm-weight")
    return args


def _domain(
    args: argparse.Namespace, source: Path, model: Model, tuning: Sequence[Utterance]
) -> Domain:
    """Describe the new text, with the dev and test sets whose sentences must not leak into it."""
    sets, fit_on = {}, None
    if tuning:
        fit_on = str(args.tune_on)
        sets[fit_on] = [model.vocabulary.words(utterance.text or "") for utterance in tuning]
    with suppress(AsrError):
        exp = Experiment(source.resolve().parent)
        for name in exp.catalog.scored:
            sets.setdefault(name, list(transcripts_of(exp, name, model.vocabulary).values()))
    settings = LmSettings(max_ngrams=args.max_ngrams)
    sources = find_sources(args.text, CorpusOptions.of(args))
    return Domain(sources, args.text_weight, settings, fit_on, sets)


def _with_tagger(model: Model, domain: Domain, args: argparse.Namespace) -> Model:
    """Train a punctuation tagger on the new text, unless the model's own has seen more words."""
    if find_spec("torch") is None:
        log.info("punctuation is not learnt from the text, since that needs PyTorch")
        return model
    from asr.training.tagger import read_punctuated, train_if_useful

    vocabulary, settings = model.vocabulary, PunctuationSettings()
    files = [file for source in domain.sources for file in source.files]
    text = read_punctuated(vocabulary, model.lm.word_ids, [], files, settings, args.encoding)
    if text is None or (model.tagger and model.tagger.text_words > len(text.tokens)):
        return model
    tagger = train_if_useful(text, [], vocabulary, settings, args.jobs, "cpu")
    return replace(model, tagger=tagger or model.tagger)


def _new_origin(origin: Origin, args: argparse.Namespace) -> Origin:
    """Add the new LM, text, phrases and words to the record of what the model was made from."""
    files = {"Language model": [args.lm], "Phrases": [args.phrases], "Text": args.text}
    added = [
        Material(role, path.resolve().name, is_lm=role in files)
        for role, paths in (files | {"Word list": [args.words]}).items()
        for path in filter(None, paths)
    ]
    return origin.after_customizing(added, replaces_lm=bool(args.lm or args.phrases))


def _check_destination(out: Path, source: Path, inputs: Sequence[Path | None]) -> None:
    """Refuse to replace anything but an earlier result of this command that holds no input."""
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    replaced = {(out / name).resolve() for name in written_files(out)} if out.is_dir() else set()
    needed = {path.resolve() for path in (source / "model.json", *inputs) if path}
    is_ours = (out / GUESSED).exists() and (out / "model.json").exists()
    if not is_ours or needed & replaced:
        raise AsrError(f"{out}: exists, and would be lost; choose another --out")


if __name__ == "__main__":
    run_command(main)
