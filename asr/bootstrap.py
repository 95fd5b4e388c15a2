"""Stage 4: train GMMs from a flat start, and align the training set with them."""

from collections.abc import Sequence

from asr.console import run_command
from asr.pipeline.alignments import make_alignments
from asr.pipeline.command import run_stage


def main(argv: Sequence[str] | None = None) -> None:
    run_stage("bootstrap", __doc__, make_alignments, argv, gpus=True)


if __name__ == "__main__":
    run_command(main)
