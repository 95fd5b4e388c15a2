"""Stage 2: compute filterbanks, and each speaker's mean."""

from collections.abc import Sequence

from asr.console import run_command
from asr.runner.command import run_stage
from asr.stages.features import make_features


def main(argv: Sequence[str] | None = None) -> None:
    run_stage("extract", __doc__, make_features, argv)


if __name__ == "__main__":
    run_command(main)
