"""Cut long recordings with loose text into a data directory of utterances whose text is verified.

The text may lack some of what was said and hold more. The audio is not copied.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from asr.base.console import log, progress, run_command
from asr.base.errors import AsrError
from asr.base.parallel import round_robin_map
from asr.base.storage.atomic import sole_writer
from asr.base.storage.ownership import foreign_files, written_files
from asr.cli.corpus import add_alignment_arguments, add_corpus_arguments
from asr.cli.model import add_model_arguments, chosen_model, decoders_for
from asr.cli.parser import add_encoding_argument, add_jobs_argument, make_parser, positive_int
from asr.corpus.options import CorpusOptions
from asr.corpus.sources import read_corpus
from asr.corpus.utterance import Utterance
from asr.corpus.validation import MAX_TRAINING_SECONDS
from asr.recognition.alignment import cutting
from asr.recognition.decoding.decoder import Decoder

_FILES = {"wav.scp", "segments", "text", "utt2spk", "spk2utt", "yield.tsv", "left_out.tsv"}


def main(argv: Sequence[str] | None = None) -> int:
    args = _parse(argv)
    recordings = read_corpus(args.data, CorpusOptions.of(args))
    _check_out(args.out, args.data)
    truncated: list[str] = []

    def cut(decoder: Decoder, whole: Utterance) -> cutting.Cut | None:
        try:
            return cutting.cut_recording(
                decoder, whole, args.max_seconds, lambda: truncated.append(whole.id)
            )
        except AsrError as error:
            log.error("%s", error)
            return None

    with sole_writer(args.out):
        decoders = decoders_for(args, chosen_model(args.model), args.gpus)
        results = round_robin_map(cut, decoders, recordings, args.jobs)
        bar = progress(results, "cutting", total=len(recordings))
        cuts = [(whole, result) for whole, result in zip(recordings, bar, strict=True) if result]
        if not any(result.pieces for _, result in cuts):
            raise AsrError(
                f"{args.data}: none of its text was found in its audio; check that they belong "
                "together, and that the model is for this language"
            )
        cutting.write_cuts(args.out, cuts)
    for whole, result in cuts:
        if not result.pieces:
            log.warning("%s: nothing was kept; check that its text is the right one", whole.id)
    for key in sorted(set(truncated)):
        log.error("%s: its audio is not whole, so only what could be read was cut", key)
    print(cutting.describe_yield([result for _, result in cuts]))
    log.info("%s lists the audio and text that did not fit", args.out / "left_out.tsv")
    return int(len(cuts) < len(recordings) or bool(truncated))


def _check_out(out: Path, data: Path) -> None:
    """Refuse to replace anything but an earlier result of this command."""
    if out.is_file():
        raise AsrError(f"--out {out}: is a file; name a folder")
    if out.resolve() in (data.resolve(), data.resolve().parent if data.is_file() else None):
        raise AsrError(f"--out {out}: holds the corpus itself; name a new folder")
    ours = written_files(out)
    if (ours and "yield.tsv" not in ours) or _FILES & set(map(str, foreign_files(out))):
        raise AsrError(f"--out {out}: holds files that would be replaced; name a new folder")


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = make_parser("segment", __doc__)
    add = parser.add_argument
    add_model_arguments(parser)
    add_alignment_arguments(parser)
    add("--out", type=Path, required=True, metavar="DIR", help="the data directory to write")
    add(
        "--max-seconds",
        type=positive_int,
        default=cutting.MAX_SECONDS,
        metavar="N",
        help="the longest utterance (default: %(default)g)",
    )
    add_corpus_arguments(parser)
    add_encoding_argument(parser)
    add_jobs_argument(parser)
    args = parser.parse_args(argv)
    if not 2 <= args.max_seconds <= MAX_TRAINING_SECONDS:
        parser.error(f"--max-seconds is from 2 to {MAX_TRAINING_SECONDS}, the limit in training")
    return args


if __name__ == "__main__":
    run_command(main)
