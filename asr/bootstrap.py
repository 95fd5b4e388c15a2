"""Stage 4: align the training set with GMMs; store its perturbed copies and encoder features."""

from collections.abc import Sequence

from asr.console import run_command
from asr.runner.command import run_stage
from asr.stages.examples import make_examples


def main(argv: Sequence[str] | None = None) -> None:
    run_stage("bootstrap", __doc__, make_examples, argv, gpus=True)


if __name__ == "__main__":
    run_command(main)
