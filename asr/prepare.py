"""Stage 1: download or list the corpus, check it, and write Kaldi data directories.

Training recordings that are too long are cut into utterances first.
"""

from collections.abc import Sequence

from asr.console import run_command
from asr.runner.command import run_stage
from asr.stages.segments import prepare_and_cut


def main(argv: Sequence[str] | None = None) -> None:
    run_stage("prepare", __doc__, prepare_and_cut, argv, gpus=True)


if __name__ == "__main__":
    run_command(main)
