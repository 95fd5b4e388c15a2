"""Train the network, or resume its training.

It trains on the experiment that a recipe prepared, or with --feats on Kaldi archives. --gpus 0,1,2
is DataParallel; under torchrun the same command has a process for each GPU.
"""

import argparse
import shlex
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from asr.base.console import log, run_command
from asr.base.errors import AsrError
from asr.base.storage.atomic import exclusive
from asr.base.storage.settings import override, read_toml
from asr.cli.parser import add_encoding_argument, add_jobs_argument, make_parser, positive_int
from asr.experiment.folder import Experiment
from asr.experiment.location import free_name
from asr.experiment.resources import Resources, launched
from asr.recognition.model.location import network_directory
from asr.training.history import read_history
from asr.training.job import Job
from asr.training.settings import TrainSettings

SETTING_FLAGS = {
    "network": (str, "your own network in place of the BLSTM; see docs/research.md"),
    "layers": (int, "BLSTM layers"),
    "hidden_size": (int, "units in each direction of a layer"),
    "dropout": (float, "dropout after each layer"),
    "splice": (int, "frames of context on each side"),
    "batch_size": (int, "most rows in a batch, over all devices"),
    "epochs": (int, "passes over the data; raise it to continue a finished run"),
    "lr": (float, "peak learning rate"),
    "seed": (int, "fixes a run on a CPU"),
}
METAVARS = {int: "N", float: "X", str: "MODULE:CLASS"}
BLSTM_FLAGS = ("layers", "hidden_size", "dropout", "splice")
ARCHIVE_FLAGS = ("ali", "num_pdfs", "dev_feats", "dev_ali", "heldout_share")
ARCHIVE_EXP = Path("exp/archives")


def main(argv: Sequence[str] | None = None) -> None:
    args = _parse(argv)
    overrides = _overrides(args)

    from asr.nnet.devices import training_devices

    with launched(args.jobs, args.gpus) as resources, ExitStack() as held:
        if args.require_gpus:  # before any preparation, which may be long
            local_rank = resources.ranks.local_rank if resources.ranks else None
            training_devices(args.gpus, True, local_rank)
        run = _train_on_archives if args.feats else _train_experiment
        run(args, overrides, resources, held)


def _train_experiment(
    args: argparse.Namespace, overrides: Mapping[str, Any], resources: Resources, held: ExitStack
) -> None:
    from asr.base.ranks import relaunched
    from asr.cli.stage import open_experiment
    from asr.experiment.runner import training
    from asr.experiment.runner.setup import Request
    from asr.experiment.runner.table import run_stages
    from asr.experiment.stages.network import make_job

    asked = Request(allow_pipes=args.allow_pipes, allow_code=args.allow_code)
    branch = replace(asked, config=args.config, source=args.source)
    restart, on_rank_zero = args.restart and not relaunched(), resources.on_rank_zero
    root = on_rank_zero(lambda: training.choose_experiment(args.exp, branch, resources))
    on_rank_zero(lambda: held.enter_context(exclusive(root)))
    stored = open_experiment(root, args).settings.train
    _refuse_blstm_flags(overrides.get("network", stored.network), args)
    if args.init:
        on_rank_zero(lambda: training.prepare_from(root, args.init, restart, asked, resources))
    elsewhere = f"keep both by running `{_branch_command(root, args.typed)}`"
    on_rank_zero(lambda: training.record_flags(root, overrides, restart, elsewhere, resources))
    exp = Experiment(root)
    _train(make_job(exp, resources), args)
    on_rank_zero(lambda: run_stages(exp, [training.TRAINING_STAGE], resources))
    if not exp.is_current("model"):
        log.info("next, to make and score %s: %s", exp.paths.model, exp.command(6))


def _branch_command(root: Path, arguments: Sequence[str]) -> str:
    """Write this command for a new experiment that starts from `root`."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--exp", "--from")
    rest = parser.parse_known_args(arguments)[1]
    places = ["--from", str(root), "--exp", str(free_name(root))]
    return f"python -m asr.train {shlex.join([*places, *rest])}"


def _train_on_archives(
    args: argparse.Namespace, overrides: Mapping[str, Any], resources: Resources, held: ExitStack
) -> None:
    from asr.experiment.archives import Archives, archive_job, check_folder, export_model
    from asr.hmm.kaldi.archives import Table

    exp = args.exp or ARCHIVE_EXP

    def archives(features: Sequence[str], labels: Sequence[str], name: str) -> Archives:
        return Archives(
            [Table(specifier, "matrix", args.allow_pipes, args.encoding) for specifier in features],
            [Table(specifier, "labels", args.allow_pipes, args.encoding) for specifier in labels],
            exp / "archives" / name,
        )

    training = archives(args.feats, args.ali, "train")
    dev = archives(args.dev_feats, args.dev_ali, "dev") if args.dev_feats else None
    settings = override(TrainSettings(), overrides, "the settings")
    _refuse_blstm_flags(settings.network, args)
    init = args.init and network_directory(args.init)
    resources.on_rank_zero(lambda: check_folder(exp))
    resources.on_rank_zero(lambda: held.enter_context(exclusive(exp)))
    job = resources.on_rank_zero(
        lambda: archive_job(exp, training, dev, args.heldout_share, args.num_pdfs, settings, init)
    )
    _train(job, args)
    resources.on_rank_zero(lambda: export_model(exp))
    log.info(
        "for latgen-faster-mapped: python -m asr.posteriors --model %s --feats FEATS --out ARK",
        exp / "model",
    )


def _refuse_blstm_flags(network: str, args: argparse.Namespace) -> None:
    if network and (given := [name for name in BLSTM_FLAGS if getattr(args, name) is not None]):
        raise AsrError(
            f"{_flag(given[0])} is the BLSTM's, and {network} would not get it; give "
            "its constructor's keywords as network_options, under [train] in --config"
        )


def _train(job: Job, args: argparse.Namespace) -> None:
    from asr.training.trainer import train

    job = replace(job, allow_code=job.allow_code or args.allow_code)
    options = {"restart": args.restart, "require_gpus": args.require_gpus}
    if not train(job, gpus=args.gpus, jobs=args.jobs, **options):
        epochs = len(read_history(job.directory))
        remedy = f"train on with --epochs {epochs + 1} or more"
        log.info("%s has finished its %d epochs; %s", job.directory, epochs, remedy)


def _overrides(args: argparse.Namespace) -> dict[str, Any]:
    """Read --config's `[train]` section and the flags, before anything slow starts."""
    values: dict[str, Any] = {}
    if args.config:
        document = read_toml(args.config, args.encoding)
        sections = [value for name, value in document.items() if name.lower() == "train"]
        loose = [name for name, value in document.items() if not isinstance(value, dict)]
        if len(sections) != 1 or "train" in map(str.lower, loose):
            raise AsrError(f"{args.config}: expected one [train] section; put the settings in it")
        if stray := [name for name in loose if hasattr(TrainSettings, _spelling(name))]:
            raise AsrError(f"{args.config}: {stray[0]} is above [train]; move it under that line")
        override(TrainSettings(), sections[0], args.config)
        values = {_spelling(name): value for name, value in sections[0].items()}
    for name in SETTING_FLAGS:
        if (value := getattr(args, name)) is not None:
            override(TrainSettings(), {name: value}, f"{_flag(name)} {value}")
            values[name] = value
    return values


def _spelling(name: str) -> str:
    return name.lower().replace("-", "_")


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = make_parser("train", __doc__)
    add = parser.add_argument
    add("--exp", type=Path, metavar="DIR", help="the experiment (default: the last one prepared)")
    add(
        "--from",
        dest="source",
        type=Path,
        metavar="EXP",
        help="start --exp on this experiment's corpus, features and alignments",
    )
    add("--gpus", metavar="0,1,2", help="GPUs to use, or `cpu` (default: the first, if any)")
    add("--require-gpus", action="store_true", help="fail if those GPUs are not there")
    add_jobs_argument(parser)
    add_encoding_argument(parser)
    add("--restart", action="store_true", help="discard the checkpoints and start afresh")
    add("--init", type=Path, metavar="MODEL", help="continue from this model's weights")
    add("--allow-code", action="store_true", help="run a network's own Python code")

    add = parser.add_argument_group("settings (default: the experiment's)").add_argument
    add("--config", type=Path, metavar="TOML", help="a file with a [train] section")
    for name, (kind, text) in SETTING_FLAGS.items():
        add(_flag(name), type=kind, metavar=METAVARS[kind], help=text)

    add = parser.add_argument_group(f"Kaldi archives (default --exp: {ARCHIVE_EXP})").add_argument
    add("--feats", nargs="+", metavar="TABLE", help="features: scp or ark files, or specifiers")
    add("--ali", nargs="+", metavar="TABLE", help="a pdf id for each frame, from ali-to-pdf")
    add("--num-pdfs", type=positive_int, metavar="N", help="as tree-info prints it")
    add("--dev-feats", nargs="+", metavar="TABLE", help="held-out features")
    add("--dev-ali", nargs="+", metavar="TABLE", help="held-out labels")
    add("--heldout-share", type=float, metavar="X", help="instead of those (default: up to 0.05)")
    add("--allow-pipes", action="store_true", help="run the commands in tables or wav.scp")

    args = parser.parse_args(argv)
    args.typed = sys.argv[1:] if argv is None else argv
    if problem := _conflict(args):
        parser.error(problem)
    return args


def _conflict(args: argparse.Namespace) -> str | None:
    given = [name for name in ARCHIVE_FLAGS if getattr(args, name) is not None]
    if not args.feats:
        return f"{_flag(given[0])} needs --feats" if given else None
    if args.source:
        return "--from starts from a recipe's experiment, and does not go with --feats"
    if not args.ali or not args.num_pdfs:
        return "--feats needs --ali and --num-pdfs"
    if args.num_pdfs > 1_000_000:
        return "--num-pdfs is over a million; give the number that tree-info prints"
    if bool(args.dev_feats) != bool(args.dev_ali):
        return "--dev-feats and --dev-ali go together"
    if args.heldout_share is not None and (args.dev_feats or not 0 <= args.heldout_share < 1):
        return "--heldout-share is from 0 to below 1, and does not go with --dev-feats"
    return None


if __name__ == "__main__":
    run_command(main)
