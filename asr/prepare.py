"""Stage 1: download or list the corpus, check it, and write Kaldi data directories."""

from collections.abc import Sequence

from asr.console import run_command
from asr.pipeline.command import run_stage
from asr.pipeline.corpus import prepare_corpus


def main(argv: Sequence[str] | None = None) -> None:
    run_stage("prepare", __doc__, prepare_corpus, argv)


if __name__ == "__main__":
    run_command(main)
