"""The flags that say how and where transcripts are written."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from asr.corpus.utterance import Utterance
from asr.output.formats import FORMATS
from asr.output.writer import TranscriptWriter


def add_output_arguments(
    parser: argparse.ArgumentParser, default: str, formats: Sequence[str] = FORMATS
) -> None:
    add = parser.add_argument
    add(
        "--format",
        type=str.lower,
        choices=formats,
        default=default,
        help="what to write (default: %(default)s)",
    )
    add(
        "--out",
        type=Path,
        metavar="DIR",
        help="write a file for each utterance in this folder (default: all on stdout)",
    )
    add(
        "--per-recording",
        action="store_true",
        help="gather the segments of each recording, in its time and with a tier for each speaker",
    )
    add(
        "--original-spelling",
        action=argparse.BooleanOptionalAction,
        help="write words as people do, not as they are scored (default: in formats to be read)",
    )


def writer_for(
    args: argparse.Namespace, utterances: Sequence[Utterance], *, phones: bool = False
) -> TranscriptWriter:
    return TranscriptWriter(
        args.format,
        args.out,
        [utterance.id for utterance in utterances],
        utterances=utterances,
        phones=phones,
        per_recording=args.per_recording,
        original_spelling=args.original_spelling,
    )
