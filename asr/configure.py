"""Record a recipe's options in its experiment. Each run.sh calls this first, with its arguments.

With --exp and no corpus named, the experiment keeps the inputs and settings that it has.
"""

import argparse
import shlex
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path

from asr.augment.sounds import sound_files
from asr.console import add_jobs_argument, log, make_parser, positive_int, run_command
from asr.errors import AsrError
from asr.experiment.config import NO_LEXICON, Inputs
from asr.experiment.folder import recipe_command
from asr.options.corpus import add_corpus_arguments
from asr.runner import starting
from asr.runner.setup import configure
from asr.storage.textfile import add_encoding_argument

RECIPES = ("librispeech", "an4", "custom")
_STAGES = """stages:
  1 corpus     3 lexicon and LM   5 BLSTM             7 scores and report
  2 features   4 alignments       6 graph and model"""


def main(argv: Sequence[str] | None = None) -> None:
    chooser = make_parser("configure", __doc__)
    chooser.add_argument("recipe", choices=RECIPES)
    chooser.add_argument("options", nargs=argparse.REMAINDER, help="those of its run.sh")
    chosen = chooser.parse_args(argv)
    args = _recipe_parser(chosen.recipe).parse_args(chosen.options)

    _check_early(args)
    options = {field.name: getattr(args, field.name, None) for field in fields(Inputs)}
    trained = options.pop("init") if starting.is_trained_network(args.init) else None
    exp = configure(chosen.recipe, args.exp, options, args.config, args.source)
    if args.network is not None:
        exp = starting.with_network(exp, args.network)
    if trained:
        model = starting.model_around(trained, exp, args.restart, exp.inputs.allow_code)
        exp = configure(chosen.recipe, exp.root, {"init": model})
    log.info("experiment: %s%s", exp.root, " (synthetic speech)" if exp.inputs.synthetic else "")
    switches = {"--restart": args.restart, "--require-gpus": args.require_gpus}
    variables = {
        "exp": shlex.quote(str(exp.root)),
        "jobs": args.jobs,
        "first_stage": args.stage,
        "last_stage": args.stop_stage,
        "gpus": f"({shlex.join([] if args.gpus is None else ['--gpus', args.gpus])})",
        "training": f"({' '.join(flag for flag, given in switches.items() if given)})",
    }
    print("\n".join(f"{name}={value}" for name, value in variables.items()))  # for `eval`


def _check_early(args: argparse.Namespace) -> None:
    """What a late stage would otherwise be the first to find wanting, after hours."""
    if args.gpus or args.require_gpus:
        from asr.nnet.devices import parse_gpus, training_devices

        parse_gpus(args.gpus or "")
        if args.require_gpus:
            training_devices(args.gpus, require_gpus=True)
    if args.neural_lm:
        from asr.model.neural_lm import chosen_neural_lm

        if neural_lm := chosen_neural_lm(None, args.neural_lm):
            replace(neural_lm, device="cpu").load()
    for folder in filter(None, (args.noise, args.rooms)):
        sound_files(folder)
    if args.network:
        starting.check_network(args.network)
    if args.encoder:
        from asr.nnet.encoder_families import check_encoder

        if args.init:
            raise AsrError("--init keeps that model's features and encoder; leave out --encoder")
        check_encoder(args.encoder)


def _recipe_parser(recipe: str) -> argparse.ArgumentParser:
    parser = make_parser("configure", "From audio and text to a scored model that transcribes.")
    parser.prog, parser.epilog = recipe_command(recipe), _STAGES
    _add_corpus_options(parser, recipe)

    add = parser.add_argument_group("language").add_argument
    add(
        "--lexicon",
        type=_lexicon,
        metavar="F",
        help=f"pronunciations, or `{NO_LEXICON}` for letters",
    )
    add("--lm", type=Path, metavar="ARPA", help="the language model")
    add(
        "--lm-text",
        type=Path,
        nargs="+",
        action="extend",
        metavar="PATH",
        help="files and folders of prose to make it from, beside the transcripts",
    )
    add("--rescore-lm", type=Path, metavar="ARPA", help="a larger one, to rescore lattices with")
    add(
        "--neural-lm",
        type=_name_or_folder,
        metavar="NAME|DIR",
        help="a causal LM to rescore with, such as distilbert/distilgpt2, or `none`",
    )
    add("--subwords", type=positive_int, metavar="N", help="make it over N pieces of words")
    add("--whole-words", action="store_true", help="never over pieces (default: chosen on dev)")

    add = parser.add_argument_group("acoustics").add_argument
    add(
        "--encoder",
        type=_name_or_folder,
        metavar="NAME|DIR",
        help="a pretrained encoder to take features from, such as openai/whisper-base",
    )
    add("--network", metavar="MODULE:CLASS", help="your own network, in place of the BLSTM")
    add("--noise", type=Path, metavar="DIR", help="recordings of noise, to mix into training")
    add("--rooms", type=Path, metavar="DIR", help="impulse responses of rooms, likewise")

    add = parser.add_argument
    add("--exp", type=Path, metavar="DIR", help="the experiment (default: exp/ and the corpus)")
    add(
        "--from",
        dest="source",
        type=Path,
        metavar="EXP",
        help="start --exp on this experiment's stages, and redo only what the options change",
    )
    add("--config", type=Path, metavar="TOML", help="settings to lay over the recipe's")
    add("--init", type=Path, metavar="MODEL", help="fine-tune this model")
    add("--allow-code", action="store_true", help="let that model run its own network's code")
    add("--stage", type=int, choices=range(9), default=1, metavar="N", help="the first to run")
    add("--stop-stage", type=int, choices=range(9), default=7, metavar="N", help="the last to run")
    add("--gpus", metavar="0,1,2", help="GPUs to use")
    add("--require-gpus", action="store_true", help="fail if they are not there")
    add("--restart", action="store_true", help="discard the BLSTM's checkpoints")
    add_encoding_argument(parser)
    add_jobs_argument(parser)
    return parser


def _add_corpus_options(parser: argparse.ArgumentParser, recipe: str) -> None:
    group = parser.add_argument_group("corpus")
    add = group.add_argument
    if recipe == "custom":
        add("--train", type=Path, metavar="X", help="a data directory, manifest or folder")
        add("--dev", type=Path, metavar="X", help="to tune on (default: held-out speakers)")
        add("--test", type=Path, metavar="X", help="to score")
        add_corpus_arguments(group)
    elif recipe == "an4":
        add("--corpus", type=Path, metavar="DIR", help="where AN4 is (default: downloads/an4)")
    else:
        add(
            "--corpus",
            type=Path,
            metavar="DIR",
            help="is or holds LibriSpeech/ (default: a sample)",
        )
        add(
            "--download", choices=["mini", "100", "960"], help="get it, into --corpus or downloads/"
        )
        add("--mirror", metavar="URL", help="of OpenSLR")


def _name_or_folder(text: str) -> Path | str:
    return Path(text) if Path(text).exists() else text


def _lexicon(text: str) -> Path | str:
    return NO_LEXICON if text.lower() == NO_LEXICON else Path(text)


if __name__ == "__main__":
    run_command(main)
