"""The flags that say how and where transcripts are written."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from asr import __version__
from asr.base.storage.fingerprint import file_fingerprint, fingerprint, path_fingerprint
from asr.base.storage.ownership import stored_document
from asr.corpus.utterance import Utterance
from asr.output.formats import FORMATS
from asr.output.writer import TranscriptWriter

# These options are not hashed. What the places hold counts, as the utterances and the model.
_PLACES = {"audio", "data", "index", "model", "out", "text_dir"}
_NO_EFFECT = _PLACES | {"allow_code", "allow_pipes", "gpus", "jobs"}
_OF_OUTPUT = ("format", "nbest", "original_spelling", "phones")
_PATHS = ("rescore_lm", "neural_lm")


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
    args: argparse.Namespace, utterances: Sequence[Utterance], model: Path
) -> TranscriptWriter:
    """Make the writer that `add_output_arguments`' flags and the command's `--phones` ask for."""
    return TranscriptWriter(
        args.format,
        args.out,
        utterances,
        phones=args.phones,
        per_recording=args.per_recording,
        original_spelling=args.original_spelling,
        settings=args.out and settings_hash(args, model),
    )


def settings_hash(args: argparse.Namespace, model: Path, *, of_output: bool = True) -> str:
    """Hash the model and the options that decide the words, and with `of_output` their format.

    An option that names a file or a folder, such as an LM, counts by its content.
    """
    options = {
        name: path_fingerprint(Path(value))
        if name in _PATHS and value and Path(value).exists()
        else value
        for name, value in vars(args).items()
        if name not in _NO_EFFECT and (of_output or name not in _OF_OUTPUT)
    }
    files = [model / "model.json"]
    if not stored_document(files[0]).get("files"):  # version 1 has no checksums of its other files
        files = sorted(filter(Path.is_file, model.rglob("*")))
    return fingerprint(
        __version__, repr(sorted(options.items())), list(map(file_fingerprint, files))
    )
