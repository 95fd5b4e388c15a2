"""What a user may have to say about a corpus, besides where it is."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path


@dataclass(frozen=True)
class CorpusOptions:
    allow_pipes: bool = False
    tiers: Sequence[str] = ()  # names, types or patterns such as `tx@*`
    text_suffix: str | None = None
    text_dir: Path | str | None = None

    @classmethod
    def of(cls, source: object) -> "CorpusOptions":
        """From parsed arguments, or from an experiment's inputs."""
        return cls(**{field.name: getattr(source, field.name) for field in fields(cls)})


DEFAULT_OPTIONS = CorpusOptions()


def add_corpus_arguments(parser: argparse._ActionsContainer) -> None:
    add = parser.add_argument
    add("--allow-pipes", action="store_true", help="run the commands in wav.scp")
    add(
        "--tier",
        dest="tiers",
        action="append",
        default=[],
        metavar="NAME",
        help="an ELAN or TextGrid tier that holds speech; repeat it, or write 'tx@*'",
    )
    add("--text-suffix", metavar=".EXT", help="of the transcripts in a folder, such as .mb")
    add("--text-dir", type=Path, metavar="DIR", help="where the transcripts of a folder are")
