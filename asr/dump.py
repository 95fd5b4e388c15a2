"""Write what an experiment's stages made, for Kaldi's tools, Lhotse and Praat.

features, labels   the network's input and each frame's pdf, as Kaldi archives
ctm, textgrid      the times of the training set's words and phones
lhotse             each set's recordings and supervisions, with those times
lattices           of each dev and test set, which is decoded for them
"""

import argparse
import gzip
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from asr.base.console import log, progress, run_command
from asr.base.errors import AsrError
from asr.base.storage.atomic import atomic_directory, write_text
from asr.base.storage.formats import Format
from asr.base.storage.ownership import stored_document, written_files
from asr.base.storage.shards import ArrayStore
from asr.cli.parser import add_jobs_argument, make_parser
from asr.cli.stage import add_permission_arguments, open_experiment
from asr.corpus.lhotse import Timed, write_lhotse
from asr.corpus.paths import absolute
from asr.experiment.folder import HELDOUT, TRAIN, Experiment
from asr.experiment.resources import Resources
from asr.experiment.runner.table import require_stages_before
from asr.experiment.stages.alignments import aligned_training_set, decoders_of, tree_of
from asr.experiment.stages.examples import examples_of
from asr.experiment.tuning.dev import DevSet
from asr.features.fbank import FRAMES_PER_SECOND
from asr.hmm.alignment import Alignment
from asr.hmm.kaldi.archives import write_labels, write_matrix
from asr.hmm.kaldi.lattices import Piece, lattice_entry, symbol_table
from asr.hmm.search.lattice import best_path
from asr.output.formats import render
from asr.output.transcript import Transcript, Word
from asr.output.writer import TranscriptWriter
from asr.recognition.decoding.decoder import Decoder, Scored, timed_words
from asr.training.data.examples import Examples

KINDS = ("features", "labels", "ctm", "textgrid", "lhotse", "lattices")
DUMP = Format("dump", 1)

Work = dict[Path, Callable[[Path], None]]  # each folder, and what fills it


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser("dump", __doc__)
    add = parser.add_argument
    add("--exp", type=Path, required=True, metavar="DIR", help="the experiment")
    add("--out", type=Path, required=True, metavar="DIR", help="gets a folder for each kind")
    add("--only", nargs="+", choices=KINDS, metavar="KIND", help="of those above (default: all)")
    add("--sets", nargs="+", metavar="NAME", help="to make lattices of (default: all dev and test)")
    add_permission_arguments(parser)
    add("--gpus", metavar="0,1,2", help="GPUs to decode on (default: the first, if any)")
    add_jobs_argument(parser)
    args = parser.parse_args(argv)

    exp, kinds = open_experiment(args.exp, args), args.only or KINDS
    require_stages_before(exp, 5)
    if args.out.exists() and not args.out.is_dir():
        raise AsrError(f"--out {args.out}: is a file; name a folder")
    writers = {
        "features": partial(_write_features, exp, args.out / "features"),
        "labels": partial(_write_labels, exp),
        "ctm": partial(_write_ctm, exp),
        "textgrid": partial(_write_textgrids, exp),
        "lhotse": partial(_write_lhotse, exp),
    }
    work: Work = {args.out / kind: write for kind, write in writers.items() if kind in kinds}
    if "lattices" in kinds:
        _check_replaceable(args.out / "lattices")
        work |= _lattice_work(exp, args)
    for folder in work:
        _check_replaceable(folder)
    for folder, write in work.items():
        try:
            with atomic_directory(folder) as directory:
                write(directory)
                DUMP.write(directory / "dump.json", {})
            log.info("wrote %s", folder)
        except AsrError as error:  # the other kinds need no audio, which may be gone
            if args.only or folder != args.out / "lhotse":
                raise
            log.warning("no manifests for Lhotse: %s", error)


def _lattice_work(exp: Experiment, args: argparse.Namespace) -> Work:
    if not (args.only or args.sets or exp.is_current("model")):
        log.info("no lattices, since there is no model yet; `%s` makes it", exp.command(5))
        return {}
    require_stages_before(exp, 7)
    scored = exp.catalog.scored
    if unknown := [name for name in args.sets or () if name not in scored]:
        raise AsrError(f"--sets {unknown[0]}: no such set; choose from {', '.join(scored)}")
    decoders = decoders_of(exp.paths.model, exp, Resources(args.jobs, args.gpus))
    return {
        args.out / "lattices" / name: partial(_write_lattices, exp, name, decoders, args.jobs)
        for name in args.sets or scored
    }


def _check_replaceable(folder: Path) -> None:
    """Refuse a folder that holds anything of ours but an earlier dump, such as a stage."""
    if written_files(folder) and stored_document(folder / "dump.json").get("format") != DUMP.name:
        raise AsrError(f"{folder}: holds something other than a dump; choose a new folder as --out")


def _write_features(exp: Experiment, final: Path, folder: Path) -> None:
    """Write the network's input, without augmentation, as Kaldi archives that go to `final`."""
    for name, examples, ids in _aligned_sets(exp):
        places = []
        with (folder / f"{name}.ark").open("wb") as stream:
            for index, key in enumerate(progress(ids, f"features of {name}")):
                frames = int(examples.num_frames[index])
                offset = stream.tell() + len(key.encode(errors="surrogateescape")) + 1
                write_matrix(stream, key, examples.features(index, 0, frames, None))
                places.append(f"{key} {absolute(final / f'{name}.ark')}:{offset}\n")
        write_text(folder / f"{name}.scp", "".join(sorted(places)))


def _write_labels(exp: Experiment, folder: Path) -> None:
    write_text(folder / "num_pdfs", f"{tree_of(exp).num_pdfs}\n")
    for name, examples, ids in _aligned_sets(exp):
        with (folder / f"{name}.ark").open("wb") as stream:
            for index, key in enumerate(ids):
                write_labels(stream, key, examples.labels(index))


def _write_ctm(exp: Experiment, folder: Path) -> None:
    """Write words and phones. Times are from the start of the utterance, as the labels' are."""
    for name in ("words", "phones"):
        with (folder / f"{name}.ctm").open("wb") as stream:
            for key, transcript in _training_alignments(exp):
                lines = render("ctm", key, transcript, phones=name == "phones")
                stream.write(lines.encode(errors="surrogateescape"))


def _write_textgrids(exp: Experiment, folder: Path) -> None:
    """Write one for each utterance, or for each recording that utterances are cut from."""
    aligned = ArrayStore(exp.label_paths.ali / TRAIN / "alignments")
    utterances = [utterance for utterance in exp.utterances(TRAIN) if utterance.id in aligned]
    are_cut = any(utterance.start for utterance in utterances)
    writer = TranscriptWriter("textgrid", folder, utterances, per_recording=are_cut)
    writer.write_all(_training_alignments(exp))


def _write_lhotse(exp: Experiment, folder: Path) -> None:
    """Write each set's manifests. Training's supervisions have their words' and phones' times."""

    def timed(words: Sequence[Word]) -> Timed:
        return {
            "word": [(word.text, word.start or 0.0, word.end or 0.0) for word in words],
            "phone": [(p.symbol, p.start, p.end) for word in words for p in word.phones],
        }

    for name in exp.catalog.sets:
        aligned = _training_alignments(exp) if name == TRAIN else ()
        alignments = ((key, timed(transcript.words)) for key, transcript in aligned)
        write_lhotse(folder, name, exp.utterances(name), alignments)


def _write_lattices(
    exp: Experiment, name: str, decoders: Sequence[Decoder], jobs: int, folder: Path
) -> None:
    """Decode the set `name`, as stage 7 does, and keep its lattices."""
    settings, words = decoders[0].model.search, decoders[0].model.lm.words
    dev, best = DevSet(exp, math.inf, name), {}

    def search(decoder: Decoder, pieces: list[Scored]) -> list[Piece]:
        pairs = zip(pieces, decoder.lattices(pieces), strict=True)
        return [Piece(p.start, p.start + len(p.scores), lattice) for p, lattice in pairs]

    with gzip.open(folder / "lat.1.gz", "wb", compresslevel=4) as stream:
        for key, pieces in dev.decode(search, decoders, jobs):
            entry = lattice_entry(key, pieces, settings.word_penalty)
            stream.write(entry.encode(errors="surrogateescape"))
            paths = (p.lattice.word[best_path(p.lattice, settings)] for p in pieces)
            best[key] = [words[token] for path in paths for token in path]
    for file, texts in (("best_paths", best), ("text", dev.references)):
        lines = (" ".join([key, *texts[key]]) + "\n" for key in sorted(texts))
        write_text(folder / file, "".join(lines))
    write_text(folder / "words.txt", symbol_table(words))
    write_text(folder / "acoustic_scale", f"{1 / settings.lm_weight:.8g}\n")


def _aligned_sets(exp: Experiment) -> Iterator[tuple[str, Examples, list[str]]]:
    """Yield each set with the ids of its real utterances, which precede the rows of noise."""
    for name in (TRAIN, HELDOUT):
        aligned = ArrayStore(exp.label_paths.ali / name / "alignments")
        yield name, examples_of(exp, name), aligned.ids


def _training_alignments(exp: Experiment) -> Iterator[tuple[str, Transcript]]:
    corpus, phone_set = aligned_training_set(exp), tree_of(exp).phone_set
    for key in progress(sorted(corpus.alignments), "alignments"):
        alignment = Alignment(corpus.alignments[key])
        words = timed_words(corpus.transcripts[key], alignment, phone_set)
        yield key, Transcript(tuple(words), int(alignment.durations.sum()) / FRAMES_PER_SECOND)


if __name__ == "__main__":
    run_command(main)
