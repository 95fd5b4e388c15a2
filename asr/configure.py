"""Record a recipe's options in its experiment. Each run.sh calls this first, with its arguments,
and then runs the stages that it prints.

With --exp and no corpus named, the experiment keeps the inputs and settings that it has.
"""

import argparse
import shlex
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, get_args

from asr.base.console import log, run_command
from asr.base.errors import AsrError
from asr.cli.corpus import add_corpus_arguments
from asr.cli.parser import (
    PATHS,
    add_encoding_argument,
    add_jobs_argument,
    make_parser,
    positive_int,
)
from asr.cli.stage import add_permission_arguments
from asr.experiment.config import NO_LEXICON, Inputs
from asr.experiment.folder import Experiment, Permission, locked, recipe_command
from asr.experiment.runner.setup import Request, configure
from asr.experiment.runner.table import STAGES, mark_outdated
from asr.experiment.runner.training import is_trained_network, model_around
from asr.features.augment.sounds import sound_files
from asr.nnet.user_code import UserCode

RECIPES = ("librispeech", "an4", "custom")
_DIR: dict[str, Any] = {"type": Path, "metavar": "DIR"}
_CORPUS: dict[str, Any] = {"type": Path, "metavar": "X"}
_STAGE: dict[str, Any] = {"type": int, "choices": range(9), "metavar": "N"}


def main(argv: Sequence[str] | None = None) -> None:
    chooser = make_parser("configure", __doc__)
    chooser.add_argument("recipe", choices=RECIPES)
    chooser.add_argument("options", nargs=argparse.REMAINDER, help="those of its run.sh")
    chosen = chooser.parse_args(argv)
    args = _recipe_parser(chosen.recipe).parse_args(chosen.options)

    _check_early(args)
    options = {field.name: getattr(args, field.name, None) for field in fields(Inputs)}
    asked = Request(args.config, args.source, args.network, args.allow_pipes, args.allow_code)
    asked = replace(asked, train_encoder=args.train_encoder, gpus=args.gpus)
    trained = options.pop("init") if is_trained_network(args.init) else None
    later = {"freeze_encoder": options.pop("freeze_encoder")} if trained else {}
    exp = configure(chosen.recipe, args.exp, options, asked)
    if trained:
        model, asked = model_around(trained, exp, args.restart, replace(asked, source=None))
        exp = configure(chosen.recipe, exp.root, later | {"init": model}, asked)
    if args.stage > 1:  # the stages that are skipped may have read a file that has since changed
        with locked(exp.root):
            mark_outdated(exp, Experiment(exp.root))
    log.info("experiment: %s%s", exp.root, " (synthetic speech)" if exp.inputs.synthetic else "")
    print(_script(exp, args))


def _script(exp: Experiment, args: argparse.Namespace) -> str:
    """Write a line for each stage to run, for `eval` in run.sh."""
    common = ["--exp", str(exp.root), "--jobs", str(args.jobs)]
    common += [] if args.gpus is None else ["--gpus", args.gpus]
    common += [f"--allow-{name}" for name in get_args(Permission) if exp.allows(name)]
    switches = {"--restart": args.restart, "--require-gpus": args.require_gpus}
    training = [flag for flag, given in switches.items() if given]
    return "\n".join(
        shlex.join(
            ["stage", str(number), title, "python", "-m", f"asr.{command}", *common]
            + (training if command == "train" else [])
        )
        for number, (title, command, _) in STAGES.items()
        if args.stage <= number <= args.stop_stage
    )


def _check_early(args: argparse.Namespace) -> None:
    """Refuse options that a late stage would otherwise be the first to fail on, after hours."""
    if args.gpus or args.require_gpus:
        from asr.nnet.devices import parse_gpus, training_devices

        parse_gpus(args.gpus or "")
        if args.require_gpus:
            training_devices(args.gpus, require_gpus=True)
    if args.neural_lm:
        from asr.recognition.model.neural_lm import chosen_neural_lm

        if neural_lm := chosen_neural_lm(None, args.neural_lm):
            replace(neural_lm, device="cpu").load()
    for folder in filter(None, (args.noise, args.rooms)):
        sound_files(folder)
    if args.network:
        UserCode.find(args.network).load_class()
    if args.freeze_encoder and args.train_encoder:
        raise AsrError("--freeze-encoder and --train-encoder; give one of them")
    if args.adapter and not args.encoder:
        raise AsrError("--adapter belongs to an encoder; name the MMS model with --encoder too")
    if args.encoder:
        from asr.nnet.encoder_families import check_encoder, has_adapters

        if args.init:
            raise AsrError("--init keeps that model's features and encoder; leave out --encoder")
        if has_adapters(check_encoder(args.encoder, args.adapter or "")) and not args.adapter:
            log.warning(
                "%s keeps the adapter that it was saved with, which for MMS is English's; name a "
                "related language's with --adapter, such as swh",
                args.encoder,
            )


def _recipe_parser(recipe: str) -> argparse.ArgumentParser:
    parser = make_parser("configure", "From audio and text to a scored model that transcribes.")
    parser.prog = recipe_command(recipe)
    parser.epilog = "stages:\n" + "\n".join(f"  {n} {stage.title}" for n, stage in STAGES.items())
    _add_corpus_options(parser, recipe)
    pretrained: dict[str, Any] = {"type": _name_or_folder, "metavar": "NAME|DIR"}

    add = parser.add_argument_group("language").add_argument
    add("--lexicon", type=_lexicon, metavar="F", help="pronunciations, or `none` for letters")
    add("--lm", type=Path, metavar="ARPA", help="the language model")
    add("--lm-text", **PATHS, help="files and folders of text to make it from too")
    add("--rescore-lm", type=Path, metavar="ARPA", help="a larger one, to rescore lattices with")
    add("--neural-lm", **pretrained, help="to rescore with, as distilbert/distilgpt2; or `none`")
    add("--subwords", type=positive_int, metavar="N", help="make it over N pieces of words")
    add("--whole-words", action="store_true", help="never over pieces (default: chosen on dev)")

    add = parser.add_argument_group("acoustics").add_argument
    add(
        "--encoder",
        **pretrained,
        help="a pretrained encoder to take features from, such as facebook/w2v-bert-2.0",
    )
    add("--freeze-encoder", action="store_true", help="leave its weights as they are: much faster")
    add("--train-encoder", action="store_true", help="train it too; by default the recipe chooses")
    add("--adapter", metavar="CODE", help="the language whose adapter MMS takes, such as swh")
    add("--network", metavar="MODULE:CLASS", help="your own network, in place of the BLSTM")
    add("--noise", **_DIR, help="recordings of noise, to mix into training")
    add("--rooms", **_DIR, help="impulse responses of rooms, likewise")

    add = parser.add_argument
    add("--exp", **_DIR, help="the experiment (default: exp/ and the corpus)")
    add(
        "--from",
        dest="source",
        type=Path,
        metavar="EXP",
        help="start --exp on this experiment's stages, and redo only what the options change",
    )
    add("--config", type=Path, metavar="TOML", help="settings to lay over the recipe's")
    add("--init", type=Path, metavar="MODEL", help="fine-tune this model")
    add_permission_arguments(parser, pipes=recipe != "custom")
    add("--stage", **_STAGE, default=1, help="the first to run")
    add("--stop-stage", **_STAGE, default=max(STAGES), help="the last to run")
    add("--gpus", metavar="0,1,2", help="GPUs to use, or `cpu` (default: the first, if any)")
    add("--require-gpus", action="store_true", help="fail if they are not there")
    add("--restart", action="store_true", help="discard the BLSTM's checkpoints")
    add_encoding_argument(parser)
    add_jobs_argument(parser)
    return parser


def _add_corpus_options(parser: argparse.ArgumentParser, recipe: str) -> None:
    group = parser.add_argument_group("corpus")
    add = group.add_argument
    add("--untranscribed", **PATHS, help="recordings without text, to transcribe and learn from")
    if recipe == "custom":
        add("--train", **_CORPUS, action="append", help="a corpus in any form; repeat for several")
        add("--dev", **_CORPUS, help="to tune on (default: held-out speakers)")
        add("--test", **_CORPUS, help="to score")
        add_corpus_arguments(group)
    elif recipe == "an4":
        add("--corpus", **_DIR, help="where AN4 is (default: downloads/an4)")
    else:
        add("--corpus", **_DIR, help="is or holds LibriSpeech/ (default: a sample)")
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
