"""`asr decode` on files: the audio is listed, transcribed or read from an index, and written."""

import argparse
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from asr.base.console import log
from asr.base.errors import AsrError
from asr.cli.archive import check_output, common_status, own_gpus, own_share
from asr.cli.model import decoders_for
from asr.cli.output import settings_hash, writer_for
from asr.corpus.audio.recording import WHOLE
from asr.corpus.audio.samples import spooled_stdin
from asr.corpus.options import CorpusOptions
from asr.corpus.sources import read_corpus, utterances_from_paths
from asr.corpus.utterance import Utterance
from asr.experiment.resources import Resources, launched
from asr.output.doubts import noting_doubts
from asr.output.filling import FillingWriter, Results
from asr.output.writer import TranscriptWriter
from asr.recognition.decoding.sources import Source
from asr.recognition.decoding.transcription import Transcription, transcribe_all
from asr.recognition.index.store import Indexer

_EXAMPLES = 3


def write_transcripts(args: argparse.Namespace, model: Path) -> int:
    """Write what this process's share of the audio says, and return an exit status."""
    with launched(args.jobs, args.gpus) as resources, ExitStack() as stack:
        if not args.refresh:
            check_output(resources, args.out or args.index)
        if args.speakers == "same" and resources.is_shared:
            raise AsrError("--speakers same adapts to all audio in one process; leave out torchrun")
        writer: TranscriptWriter | FillingWriter
        if args.fill or args.refresh:
            paths = [args.data] if args.data else list(map(Path, args.audio))
            written = args.original_spelling is not False
            writer = FillingWriter(paths, args.out, CorpusOptions.of(args), written, args.refresh)
            utterances = _on_channel(writer.utterances, args)
        else:
            utterances = _named_utterances(args, model, stack)
            writer = writer_for(args, utterances, model)

        transcribe, unindexed = partial(_transcribe, args, model, resources), []
        if args.index:
            settings = f"{settings_hash(args, model, of_output=False)} {args.nbest}"
            indexer = Indexer(args.index, model, utterances, settings, args.per_recording)
            indexer.stored = resources.on_rank_zero(indexer.look_up)
            unindexed = [u for u in utterances if u.id not in indexer.stored]
            transcribe = partial(indexer.transcribe, decode=transcribe)

        own = own_share(resources, writer, utterances, args.speakers == "labelled", unindexed)
        with closing(transcribe(own)) as transcriptions:
            results: Results = (each[:2] for each in transcriptions)
            if args.fill or args.refresh or args.format in ("eaf", "textgrid"):
                results = noting_doubts(results, own)
            status = writer.write_all(results) if own else 0
        return common_status(resources, status)


def _transcribe(
    args: argparse.Namespace, model: Path, resources: Resources, utterances: Sequence[Utterance]
) -> Generator[Transcription, None, None]:
    """Load the model, and transcribe. Nothing is loaded until a transcript is asked for."""
    if args.speakers != "labelled":
        is_one = args.speakers == "same"
        utterances = [replace(u, speaker=" " if is_one else u.id) for u in utterances]
    loaded = decoders_for(args, model, own_gpus(resources))
    decoders = [replace(decoder, indexes=bool(args.index)) for decoder in loaded]
    sources, jobs = list(map(Source.of, utterances)), resources.own_jobs
    yield from transcribe_all(
        decoders, sources, jobs=jobs, nbest=args.nbest, diarize=args.diarize, label="decoding"
    )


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
