"""Transcribe audio: files of any length, folders, a data directory, or `-` for standard input.

Prints `id words…`, a line each. Given nothing at all, it shows the last experiment's model on a few
of that experiment's dev utterances.
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from asr.base.console import log, run_command
from asr.cli.corpus import add_corpus_arguments
from asr.cli.files import write_transcripts
from asr.cli.live import LIVE_FORMATS, print_live
from asr.cli.model import add_model_arguments, add_neural_lm_arguments, chosen_model, decoders_for
from asr.cli.output import add_output_arguments
from asr.cli.parser import add_encoding_argument, add_jobs_argument, make_parser, positive_int
from asr.corpus.paths import is_audio

_ANY_NUMBER = "auto"
_EXCLUDES = {
    "audio": ("data",),
    "fill": ("live", "diarize", "nbest", "phones", "index"),
    "refresh": ("fill", "live", "diarize", "nbest", "phones", "index"),
    "live": ("out", "index", "phones", "diarize"),
    "nbest": ("diarize", "per_recording"),
}
_FORMATS_WITH = {
    "fill": ("text", "eaf", "textgrid"),  # each file keeps its own
    "refresh": ("text", "eaf", "textgrid"),
    "phones": ("ctm", "eaf", "json", "textgrid"),
    "nbest": ("text", "json"),
    "live": LIVE_FORMATS,
}


def main(argv: Sequence[str] | None = None) -> int:
    args = _parse(argv)
    model = chosen_model(args.model)
    if args.live:
        return print_live(decoders_for(args, model, args.gpus)[0], args)
    return write_transcripts(args, model)


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = make_parser("decode", __doc__)
    add = parser.add_argument
    add("audio", nargs="*", metavar="FILE", help="audio files or folders")
    add_model_arguments(parser)
    add("--data", type=Path, metavar="DIR", help="a Kaldi data directory or a manifest")
    add_corpus_arguments(parser)
    add_encoding_argument(parser)
    add("--channel", type=int, metavar="N", help="the channel, from 0 (default: mix them)")
    add(
        "--speakers",
        choices=["labelled", "separate", "same"],
        default="labelled",
        help="adapt by --data's labels (default), to each file alone, or to all as one speaker",
    )
    add(
        "--diarize",
        nargs="?",
        default=False,
        type=lambda text: text == _ANY_NUMBER or positive_int(text),
        metavar="N",
        help="give each word its speaker, of N in each recording or as many as are found",
    )
    add("--no-vad", dest="vad", action="store_false", help="decode all sound, speech or not")
    add("--no-dereverb", dest="dereverb", action="store_false", help="leave a room's echoes in")
    add_output_arguments(parser, "text")
    add("--phones", action="store_true", help="a tier of phones, or in a CTM phones for words")
    add("--nbest", type=positive_int, default=0, metavar="N", help="give N distinct transcripts")
    add(
        "--fill",
        action="store_true",
        help="copy the ELAN files or TextGrids that are named, and fill their empty annotations",
    )
    add(
        "--refresh",
        action="store_true",
        help="in the drafts that are named, transcribe again each sentence that nobody has touched",
    )
    add("--index", type=Path, metavar="DIR", help="also keep there what `asr find` searches")
    add_jobs_argument(parser)

    add = parser.add_argument_group("live audio").add_argument
    add("--live", action="store_true", help="print words as the audio comes: `--live -`")
    add("--rate", type=positive_int, metavar="HZ", help="of raw samples (default: the model's)")

    search = parser.add_argument_group("search (default: as stored in the model)")
    add = search.add_argument
    add("--rescore-lm", type=Path, metavar="ARPA", help="rescore lattices with this LM")
    add_neural_lm_arguments(search)
    add("--beam", type=float, metavar="X", help="wider is slower, and makes fewer search errors")
    add("--lm-weight", type=float, metavar="X", help="of the LM against the acoustics")
    add("--word-penalty", type=float, metavar="X", help="higher gives fewer words")
    args = parser.parse_intermixed_args(_with_number(sys.argv[1:] if argv is None else argv))
    _check(args, parser.error)
    is_audio_named = args.audio and not (args.fill or args.refresh)
    if is_audio_named and (args.tiers or args.text_suffix or args.text_dir):
        if args.live or args.audio[1:] or args.audio == ["-"] or is_audio(Path(args.audio[0])):
            parser.error(
                "--tier, --text-suffix and --text-dir are for a corpus; give --data with the "
                "ELAN file, the TextGrid or their folder, in place of the audio"
            )
        args.data = Path(args.audio.pop())
    if args.diarize and args.format in ("text", "ctm"):
        log.warning("%s has no place for speakers; --format paragraphs or json has", args.format)
    if args.format == "rttm" and not (args.data and args.per_recording):
        args.diarize = args.diarize or True
    return args


def _check(args: argparse.Namespace, refuse: Callable[[str], NoReturn]) -> None:
    for flag, others in _EXCLUDES.items():
        for other in others:
            if getattr(args, flag) and getattr(args, other):
                first = "files" if flag == "audio" else f"--{flag}"
                refuse(f"give {first} or --{other.replace('_', '-')}, not both")
    for flag, formats in _FORMATS_WITH.items():
        if getattr(args, flag) and args.format not in formats:
            refuse(f"--{flag} needs --format {', '.join(formats[:-1])} or {formats[-1]}")
    if (args.fill or args.refresh) and not (args.audio or args.data):
        refuse("--fill and --refresh need an ELAN file or a TextGrid, or a folder of them")
    if args.index and "-" in args.audio:
        refuse("--index is for files, which its hits can point to; not `-`")
    if args.live and (len(args.audio) != 1 or Path(args.audio[0]).is_dir()):
        refuse("--live takes `-` for standard input, or one file")
    if args.live and args.nbest and args.format != "json":
        refuse("--live writes --nbest only with --format json")
    if args.rate and not (args.live and args.audio == ["-"]):
        refuse("--rate is for raw samples with `--live -`; a file states its own")


def _with_number(argv: Sequence[str]) -> list[str]:
    """Give a bare `--diarize` its value, or argparse would take the next file for it."""
    counts = (word.lstrip("-").isdecimal() or word == _ANY_NUMBER for word in [*argv, ""][1:])
    return [
        f"{word}={_ANY_NUMBER}" if word == "--diarize" and not has_count else word
        for word, has_count in zip(argv, counts, strict=True)
    ]


if __name__ == "__main__":
    run_command(main)
