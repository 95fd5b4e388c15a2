"""Transcribe audio: files of any length, folders, a data directory, or `-` for standard input.

Prints `id words…`, a line each. Given nothing at all, it shows the last experiment's model on a few
of that experiment's dev utterances.
"""

import argparse
import sys
from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from asr.base.console import log, run_command
from asr.base.errors import AsrError
from asr.cli.archive import check_output, common_status, own_gpus, own_share
from asr.cli.corpus import add_corpus_arguments
from asr.cli.live import LIVE_FORMATS, print_live
from asr.cli.model import add_model_arguments, add_neural_lm_arguments
from asr.cli.output import add_output_arguments, settings_hash, writer_for
from asr.cli.parser import add_encoding_argument, add_jobs_argument, make_parser, positive_int
from asr.corpus.audio.recording import WHOLE
from asr.corpus.audio.samples import spooled_stdin
from asr.corpus.options import CorpusOptions
from asr.corpus.paths import is_audio
from asr.corpus.sources import read_corpus, utterances_from_paths
from asr.corpus.utterance import Utterance
from asr.experiment.location import default_model, refuse_stale_model
from asr.experiment.resources import Resources, launched
from asr.output.doubts import noting_doubts
from asr.output.filling import FillingWriter
from asr.output.transcript import Transcript
from asr.output.writer import TranscriptWriter
from asr.recognition.decoding.decoder import Decoder
from asr.recognition.decoding.loading import load_decoders, quick_start
from asr.recognition.decoding.sources import Source
from asr.recognition.decoding.transcription import Transcription, transcribe_all
from asr.recognition.index.store import Indexer
from asr.recognition.model.location import find_model

_EXAMPLES = 3
_ANY_NUMBER = "auto"
_SEARCH_FLAGS = ("rescore_lm", "neural_lm", "neural_lm_weight", "beam", "lm_weight", "word_penalty")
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
    model = find_model(args.model or default_model())
    refuse_stale_model(model)
    if args.live:
        return print_live(_load_decoders(args, model, args.gpus)[0], args)
    with ExitStack() as stack:
        resources = stack.enter_context(launched(args.jobs, args.gpus))
        if not args.refresh:
            check_output(resources, args.out or args.index)
        if args.fill or args.refresh:
            paths, options = [args.data] if args.data else args.audio, CorpusOptions.of(args)
            written = args.original_spelling is not False
            filler = FillingWriter(list(map(Path, paths)), args.out, options, written, args.refresh)
            return _decode(args, model, resources, _on_channel(filler.utterances, args), filler)
        utterances = _named_utterances(args, model, stack)
        writer = writer_for(args, utterances, model)
        return _decode(args, model, resources, utterances, writer)


def _decode(
    args: argparse.Namespace,
    model: Path,
    resources: Resources,
    utterances: Sequence[Utterance],
    writer: TranscriptWriter | FillingWriter,
) -> int:
    if args.speakers == "same" and resources.is_shared:
        raise AsrError("--speakers same adapts to all the audio in one process; leave out torchrun")
    indexer = None
    if args.index:
        settings = f"{settings_hash(args, model, of_output=False)} {args.nbest}"
        indexer = Indexer(args.index, model, utterances, settings, args.per_recording)
        indexer.stored = resources.on_rank_zero(indexer.look_up)

    def unfinished() -> list[Utterance]:
        unindexed = (u for u in utterances if indexer and u.id not in indexer.stored)
        return [*writer.unfinished(), *unindexed]

    def keys(utterance: Utterance) -> list[Hashable]:
        speakers = [("speaker", utterance.speaker)] if args.speakers == "labelled" else []
        return [writer.file_of(utterance), *speakers]

    def decode(chosen: Sequence[Utterance]) -> Generator[Transcription, None, None]:
        if args.speakers != "labelled":
            chosen = [replace(u, speaker=" " if args.speakers == "same" else u.id) for u in chosen]
        yield from transcribe_all(
            _load_decoders(args, model, own_gpus(resources)),
            list(map(Source.of, chosen)),
            jobs=resources.own_jobs,
            nbest=args.nbest,
            diarize=args.diarize == _ANY_NUMBER or args.diarize or False,
            label="decoding",
        )

    if not (own := own_share(resources, utterances, unfinished, keys)):
        return common_status(resources, 0)
    with closing(indexer.transcribe(own, decode) if indexer else decode(own)) as transcriptions:
        results: Iterable[tuple[str, Transcript | AsrError]] = (each[:2] for each in transcriptions)
        if isinstance(writer, FillingWriter) or args.format in ("eaf", "textgrid"):
            results = noting_doubts(results, own)
        status = writer.write_all(results)
    return common_status(resources, status)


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
        const=_ANY_NUMBER,
        type=lambda text: text if text == _ANY_NUMBER else positive_int(text),
        metavar="N",
        help="give each word its speaker, of N in each recording or as many as are found",
    )
    add("--no-vad", action="store_true", help="decode all sound, also where no speech is detected")
    add("--no-dereverb", action="store_true", help="leave a room's echoes in the audio")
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
        args.diarize = args.diarize or _ANY_NUMBER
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


def _load_decoders(args: argparse.Namespace, model: Path, gpus: str | None) -> list[Decoder]:
    options = {name: getattr(args, name) for name in (*_SEARCH_FLAGS, "allow_code", "encoding")}
    with quick_start():
        decoders = load_decoders(model, gpus, **options)
    vad, dereverb, indexes = not args.no_vad, not args.no_dereverb, bool(args.index)
    return [replace(decoder, vad=vad, dereverb=dereverb, indexes=indexes) for decoder in decoders]


def _named_utterances(args: argparse.Namespace, model: Path, stack: ExitStack) -> list[Utterance]:
    """List the audio that the flags name. `stack` holds a copy of standard input."""
    if args.data:
        utterances = read_corpus(args.data, CorpusOptions.of(args), need_text=False)
    elif args.audio:
        paths = [stack.enter_context(spooled_stdin()) if a == "-" else Path(a) for a in args.audio]
        utterances = utterances_from_paths(paths, args.track)
    elif dev := sorted(model.parent.glob("data/dev*")):
        log.info("no audio was named, so these are the first utterances of %s", dev[0])
        utterances = read_corpus(dev[0], CorpusOptions.of(args))[:_EXAMPLES]
    else:
        raise AsrError("no audio to decode; name files or folders, or give --data DIR")
    if args.diarize and args.per_recording and any(u.span != WHOLE for u in utterances):
        raise AsrError(
            f"{args.data}: --diarize would number the speakers of each segment on their own; "
            "name the whole recordings instead, or leave it out to keep the corpus's speakers"
        )
    return _on_channel([replace(u, text=None) for u in utterances], args)


def _on_channel(utterances: list[Utterance], args: argparse.Namespace) -> list[Utterance]:
    if args.channel is None:
        return utterances
    return [replace(u, recording=replace(u.recording, channel=args.channel)) for u in utterances]


def _with_number(argv: Sequence[str]) -> list[str]:
    """Give a bare `--diarize` its value, or argparse would take the next file for it."""
    counts = (word.lstrip("-").isdecimal() or word == _ANY_NUMBER for word in [*argv, ""][1:])
    return [
        f"{word}={_ANY_NUMBER}" if word == "--diarize" and not has_count else word
        for word, has_count in zip(argv, counts, strict=True)
    ]


if __name__ == "__main__":
    run_command(main)
