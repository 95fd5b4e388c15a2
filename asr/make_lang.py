"""Stage 3: make the lexicon and the language model."""

from collections.abc import Sequence

from asr.console import run_command
from asr.runner.command import run_stage
from asr.stages.language import make_language


def main(argv: Sequence[str] | None = None) -> None:
    run_stage("make_lang", __doc__, make_language, argv)


if __name__ == "__main__":
    run_command(main)
