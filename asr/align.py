"""Find word and phone times for known text. Utterances whose text does not fit are named."""

import argparse
from collections.abc import Sequence

from asr.alignment.aligner import align_audio, in_language, warn_of_gaps
from asr.audio.samples import stream_audio
from asr.console import progress, run_command
from asr.corpus.options import CorpusOptions
from asr.corpus.sources import read_corpus
from asr.corpus.utterance import Utterance
from asr.decoding.decoder import Decoder
from asr.decoding.loading import add_model_arguments, load_decoders
from asr.errors import AsrError
from asr.experiment.folder import default_model
from asr.options.alignment import add_alignment_arguments
from asr.options.corpus import add_corpus_arguments
from asr.options.encoding import add_encoding_argument
from asr.options.output import add_output_arguments, writer_for
from asr.options.parser import add_jobs_argument, make_parser
from asr.output.transcript import Transcript
from asr.parallel import round_robin_map
from asr.storage.textfile import use_encoding


def main(argv: Sequence[str] | None = None) -> int:
    args = _parse(argv)
    use_encoding(args.encoding)

    def align(decoder: Decoder, utterance: Utterance) -> tuple[str, Transcript | AsrError]:
        try:
            return utterance.id, _align(decoder, utterance, args.partial)
        except AsrError as error:
            return utterance.id, error

    utterances = read_corpus(args.data, CorpusOptions.of(args))
    with writer_for(args, utterances, phones=args.phones) as writer:
        model = args.model or default_model()
        decoders = load_decoders(model, args.gpus, allow_code=args.allow_code)
        results = round_robin_map(
            align, in_language(decoders, args.language), utterances, args.jobs
        )
        return writer.write_all(progress(results, "aligning", total=len(utterances)))


def _align(decoder: Decoder, utterance: Utterance, partial: bool) -> Transcript:
    if utterance.text is None:
        raise AsrError(f"{utterance.id}: {utterance.fault or 'has no transcript; add one'}")
    rate = decoder.model.front_end.features.sample_rate
    samples = stream_audio(utterance.recording, rate, utterance.span)
    transcript = align_audio(decoder, utterance.id, samples, utterance.text, partial=partial)
    if partial:
        warn_of_gaps(utterance.id, transcript)
    return transcript


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = make_parser("align", __doc__)
    add = parser.add_argument
    add_model_arguments(parser)
    add_alignment_arguments(parser)
    add_corpus_arguments(parser)
    add_encoding_argument(parser)
    add("--partial", action="store_true", help="align what fits, and name the rest")
    add_output_arguments(parser, "ctm", ["ctm", "textgrid", "eaf", "json", "srt", "vtt"])
    add("--phones", action="store_true", help="in a CTM, give phones in place of words")
    add_jobs_argument(parser)
    return parser.parse_args(argv)


if __name__ == "__main__":
    run_command(main)
