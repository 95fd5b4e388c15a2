"""Find word and phone times for known text. Utterances whose text does not fit are named."""

from collections.abc import Sequence
from pathlib import Path

from asr.audio.samples import stream_audio
from asr.console import add_jobs_argument, make_parser, progress, run_command
from asr.corpus.sources import read_corpus
from asr.corpus.utterance import Utterance
from asr.decoding.aligner import align_audio
from asr.decoding.decoder import Decoder
from asr.decoding.loading import load_decoders
from asr.errors import AsrError
from asr.output.transcript import Transcript
from asr.output.writer import TranscriptWriter, add_output_arguments
from asr.parallel import round_robin_map
from asr.pipeline.experiment import default_model


def main(argv: Sequence[str] | None = None) -> int:
    parser = make_parser("align", __doc__)
    add = parser.add_argument
    add("--model", type=Path, metavar="DIR", help="the model (default: the last experiment's)")
    add(
        "--data", type=Path, required=True, metavar="X", help="a data directory, manifest or folder"
    )
    add("--allow-pipes", action="store_true", help="run the commands in its wav.scp")
    add_output_arguments(parser, "ctm", ["ctm", "textgrid", "json", "srt", "vtt"])
    add("--phones", action="store_true", help="in a CTM, give phones in place of words")
    add("--gpus", metavar="0,1,2", help="GPUs for the BLSTM (default: none)")
    add_jobs_argument(parser)
    args = parser.parse_args(argv)

    utterances = read_corpus(args.data, allow_pipes=args.allow_pipes)
    ids = [utterance.id for utterance in utterances]
    with TranscriptWriter(args.format, args.out, ids, phones=args.phones) as writer:
        decoders = load_decoders(args.model or default_model(), args.gpus)
        results = round_robin_map(_align, decoders, utterances, args.jobs)
        return writer.write_all(progress(results, "aligning", total=len(ids)))


def _align(decoder: Decoder, utterance: Utterance) -> tuple[str, Transcript | AsrError]:
    if utterance.text is None:
        return utterance.id, AsrError(f"{utterance.id}: has no transcript; add one")
    samples = stream_audio(
        utterance.recording, decoder.model.front_end.features.sample_rate, utterance.span
    )
    try:
        return utterance.id, align_audio(decoder, utterance.id, samples, utterance.text)
    except AsrError as error:
        return utterance.id, error


if __name__ == "__main__":
    run_command(main)
