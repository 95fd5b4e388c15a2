"""The command line that the stages share."""

from collections.abc import Callable, Sequence
from pathlib import Path

from asr.console import add_jobs_argument, make_parser
from asr.experiment.folder import Experiment, locked
from asr.storage.textfile import use_encoding


def run_stage(
    name: str,
    description: str | None,
    stage: Callable[..., None],
    argv: Sequence[str] | None,
    *,
    gpus: bool = False,
) -> None:
    """Call `stage(experiment, jobs)`, with the value of `--gpus` too if it takes that."""
    parser = make_parser(name, description)
    parser.add_argument("--exp", type=Path, required=True, metavar="DIR", help="the experiment")
    add_jobs_argument(parser)
    if gpus:
        parser.add_argument("--gpus", metavar="0,1,2", help="GPUs for the BLSTM (default: none)")
    args = parser.parse_args(argv)
    experiment = Experiment(args.exp)
    use_encoding(experiment.inputs.encoding)
    with locked(args.exp):
        stage(experiment, args.jobs, *([args.gpus] if gpus else []))
