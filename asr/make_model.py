"""Stage 6: build the graph, tune the search on dev, and write the model directory."""

from collections.abc import Sequence

from asr.console import run_command
from asr.runner.command import run_stage
from asr.stages.model import make_model


def main(argv: Sequence[str] | None = None) -> None:
    run_stage("make_model", __doc__, make_model, argv, gpus=True)


if __name__ == "__main__":
    run_command(main)
