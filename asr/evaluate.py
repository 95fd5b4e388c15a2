"""Stage 7: decode and score the dev and test sets; write results.json and report.html."""

from collections.abc import Sequence

from asr.console import run_command
from asr.runner.command import run_stage
from asr.stages.evaluation import evaluate


def main(argv: Sequence[str] | None = None) -> None:
    run_stage("evaluate", __doc__, evaluate, argv, gpus=True)


if __name__ == "__main__":
    run_command(main)
