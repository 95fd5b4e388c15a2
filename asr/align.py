"""Find word and phone times for known text. Utterances whose text does not fit are named."""

import argparse
from collections.abc import Sequence
from dataclasses import replace

from asr.base.console import progress, run_command
from asr.base.errors import AsrError
from asr.base.parallel import round_robin_map
from asr.cli.archive import check_output, common_status, own_gpus, own_share
from asr.cli.corpus import add_alignment_arguments, add_corpus_arguments
from asr.cli.model import add_model_arguments, chosen_model, decoders_for
from asr.cli.output import add_output_arguments, writer_for
from asr.cli.parser import add_encoding_argument, add_jobs_argument, make_parser
from asr.corpus.options import CorpusOptions
from asr.corpus.sources import read_corpus
from asr.corpus.utterance import Utterance
from asr.experiment.resources import launched
from asr.output.formats import FORMATS
from asr.output.transcript import Transcript
from asr.recognition.alignment.aligner import align_audio, warn_of_gaps
from asr.recognition.decoding.decoder import Decoder
from asr.recognition.decoding.sources import Source


def main(argv: Sequence[str] | None = None) -> int:
    args = _parse(argv)

    def align(decoder: Decoder, utterance: Utterance) -> tuple[str, Transcript | AsrError]:
        try:
            return utterance.id, _align(decoder, utterance, args.partial, args.force)
        except AsrError as error:
            return utterance.id, error

    utterances = read_corpus(args.data, CorpusOptions.of(args))
    model = chosen_model(args.model)
    with launched(args.jobs, args.gpus) as resources:
        writer = writer_for(args, utterances, model)
        check_output(resources, args.out)
        own = own_share(resources, writer, utterances)
        decoders = decoders_for(args, model, own_gpus(resources)) if own else []
        results = round_robin_map(align, decoders, own, resources.own_jobs)
        status = writer.write_all(progress(results, "aligning", total=len(own)))
        return common_status(resources, status)


def _align(decoder: Decoder, utterance: Utterance, partial: bool, force: bool) -> Transcript:
    if utterance.text is None:
        raise AsrError(f"{utterance.id}: {utterance.fault or 'has no transcript; add one'}")
    source = Source.of(utterance)
    transcript = align_audio(decoder, source, utterance.text, partial=partial, force=force)
    if partial:
        warn_of_gaps(utterance.id, transcript)
    tokens_of = decoder.model.vocabulary.given_tokens
    speakers = (turn.speaker for turn in utterance.turns for _ in tokens_of(turn.text))
    words, speaker = [], None
    for word in transcript.words:  # of a token that is said as several, the first is written
        speaker = next(speakers, speaker) if word.written else speaker
        words.append(replace(word, speaker=speaker or None))
    return replace(transcript, words=tuple(words))


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = make_parser("align", __doc__)
    add = parser.add_argument
    add_model_arguments(parser)
    add_alignment_arguments(parser)
    add_corpus_arguments(parser)
    add_encoding_argument(parser)
    fit = parser.add_mutually_exclusive_group().add_argument
    fit("--partial", action="store_true", help="align what fits, and name the rest")
    fit("--force", action="store_true", help="give every word times, however badly it fits")
    add_output_arguments(parser, "ctm", [format for format in FORMATS if format != "text"])
    add("--phones", action="store_true", help="in a CTM, give phones in place of words")
    add_jobs_argument(parser)
    return parser.parse_args(argv)


if __name__ == "__main__":
    run_command(main)
