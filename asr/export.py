"""Write a model that runs on ONNX Runtime: it starts and decodes faster, and needs no PyTorch.

Use the new directory as any other model. So that it can be handed on, it carries the program, and
its LM keeps no sequence of three or more words that was seen only once. Its README.md says how to
run it, what it was made from, and what it still reveals.
"""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from asr.base.console import log, run_command
from asr.base.errors import AsrError
from asr.base.storage.atomic import atomic_directory, sole_writer, write_text
from asr.base.storage.ownership import written_files
from asr.cli.model import add_model_arguments, chosen_model
from asr.cli.parser import PATHS, add_encoding_argument, add_jobs_argument, make_parser
from asr.experiment.folder import TRAIN
from asr.experiment.location import experiment_of
from asr.experiment.origin import origin_of
from asr.experiment.stages.language import transcripts_of
from asr.language.lm.sources import find_sources
from asr.language.lm.text import Text
from asr.recognition.model.checksums import verify
from asr.recognition.model.directory import Model, require_torch
from asr.recognition.model.location import GUESSED, Destination, files_of, is_exported
from asr.recognition.model.texts import read_sources
from asr.recognition.model.wheel import WHEELS, write_wheel


def main(argv: Sequence[str] | None = None) -> None:
    args = _parse(argv)
    source = chosen_model(args.model)
    changes = args.out or args.int8 or args.fast or args.whole_lm or args.counts_from
    if is_exported(source) and changes:
        raise AsrError(
            f"{source}: is an exported model already; name the one that it came from, or give "
            "only --to-hub to publish it as it is"
        )
    if args.out:
        _check_destination(args.out, source)
    destination = args.to_hub and Destination(args.to_hub, args.public)
    with tempfile.TemporaryDirectory(prefix="asr-") as scratch:
        folder = source
        if not is_exported(source):
            folder = args.out or Path(scratch, "model")
            _export(args, source, folder, Path(scratch))
        if destination:
            address = destination.publish(folder, _files_to_publish(folder))
            log.info("published %s, %s", address, "for anyone" if args.public else "privately")


def _export(args: argparse.Namespace, source: Path, out: Path, scratch: Path) -> None:
    require_torch(source)
    from asr.recognition.model.exporting import exported, readme, shareable

    with sole_writer(out):
        original = Model.load(source, allow_code=args.allow_code)
        model = replace(original, origin=origin_of(source, original))
        if not args.whole_lm:
            model = shareable(model, _lm_texts(args, source, model), args.jobs)
        is_cut = model.lm is not original.lm or model.rescore_lm is not original.rescore_lm
        if is_cut and not original.origin.has_counts and not args.counts_from:
            log.info(
                "lm: an ARPA file or a model of an earlier release has no counts, and so loses "
                "more; name its text with --counts-from, or if that is public, give --whole-lm"
            )
        model = exported(model, scratch, args.int8, args.fast)
        with atomic_directory(out) as partial:
            model.save(partial)
            write_text(partial / "README.md", readme(model, args.whole_lm, args.int8, args.fast))
            write_wheel(partial)
            size = sum(file.stat().st_size for file in partial.rglob("*") if file.is_file())
    if original.neural_lm is not None:
        log.warning("left out: the neural LM, which needs PyTorch, so expect more errors")
    log.info("left out: the PyTorch weights, so keep %s for training and for GPUs", source)
    if args.out:
        log.info("wrote %s, %.0f MB; read its README.md before you hand it on", out, size / 1e6)


def _files_to_publish(export: Path) -> list[str]:
    """List what `export` wrote there. The user's own files, such as recordings, never go."""
    wheels = [file.name for file in export.glob(WHEELS)]
    if not wheels or not (export / "README.md").is_file():
        raise AsrError(
            f"{export}: lacks its README.md or its wheel, as a customised export or an earlier "
            "release's does; export the original model again, customised first if need be"
        )
    files = files_of(export / "model.json")
    verify(export, files)
    return [*files, "model.json", "README.md", *wheels]


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = make_parser("export", __doc__)
    add_model_arguments(parser, gpus=False)
    add = parser.add_argument
    add("--out", type=Path, metavar="DIR", help="the model to make")
    add("--to-hub", metavar="OWNER/NAME", help="publish it, or an export, on the Hugging Face hub")
    add("--public", action="store_true", help="let anyone download it there (default: private)")
    add("--int8", action="store_true", help="8-bit weights: smaller and faster, and hardly worse")
    add("--fast", action="store_true", help="search less: faster again, with a few more errors")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--whole-lm", action="store_true", help="keep all n-grams, which spell out the LM's text")
    text = "the text of an LM that has no counts, such as an ARPA file: what it repeats is kept"
    add("--counts-from", **PATHS, default=[], help=text)
    add_encoding_argument(parser)
    add_jobs_argument(parser)
    args = parser.parse_args(argv)
    if not args.to_hub and (args.public or not args.out):
        parser.error("--public needs --to-hub" if args.public else "give --out, --to-hub or both")
    return args


def _lm_texts(args: argparse.Namespace, source: Path, model: Model) -> Iterator[Text]:
    """Read the texts that the user names, and the transcripts of the model's experiment."""
    if args.counts_from:
        sources = find_sources(args.counts_from)
        yield from read_sources(sources, model.vocabulary, model.lm.word_ids, args.encoding)[0]
    with suppress(AsrError):
        if exp := experiment_of(source):
            yield Text.of_sentences(transcripts_of(exp, TRAIN, model.vocabulary).values())


def _check_destination(out: Path, source: Path) -> None:
    """Refuse to replace anything but an earlier export, or one that `customize` has changed."""
    if out.resolve().is_relative_to(source.resolve()):
        raise AsrError(f"--out {out}: is the model itself, or inside it; choose another folder")
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    if not is_exported(out):
        raise AsrError(f"--out {out}: exists, and is not an exported model; choose another folder")
    if (out / GUESSED).exists() or GUESSED in written_files(out):
        raise AsrError(f"--out {out}: is a customised model, and would be lost; choose another")


if __name__ == "__main__":
    run_command(main)
