"""Write a model that runs on ONNX Runtime: it starts and decodes faster, and needs no PyTorch.

Use the new directory as any other model. docs/deployment.md says how to install only what it needs.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from asr.console import log, run_command
from asr.decoding.loading import warn_if_outdated
from asr.errors import AsrError
from asr.experiment.folder import default_model
from asr.model.directory import Model
from asr.model.location import find_model, is_exported
from asr.model.network import require_torch
from asr.options.model import add_model_arguments
from asr.options.parser import make_parser
from asr.storage.atomic import sole_writer


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser("export", __doc__)
    add_model_arguments(parser, gpus=False)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="the model to make")
    add("--int8", action="store_true", help="8-bit weights: smaller and faster, and hardly worse")
    add("--fast", action="store_true", help="search less: faster again, with a few more errors")
    args = parser.parse_args(argv)

    source = find_model(args.model or default_model())
    if is_exported(source):
        raise AsrError(f"{source}: is an exported model already; name the one that it came from")
    _check_destination(args.out, source)
    require_torch(source)
    from asr.model.exporting import exported

    warn_if_outdated(source)
    with sole_writer(args.out), tempfile.TemporaryDirectory(prefix="asr-") as scratch:
        model = Model.load(source, allow_code=args.allow_code)
        exported(model, Path(scratch), args.int8, args.fast).save(args.out)
    size = sum(file.stat().st_size for file in args.out.rglob("*") if file.is_file())
    if model.neural_lm is not None:
        log.warning("left out: the neural LM, which needs PyTorch, so expect more errors")
    log.info("left out: the PyTorch weights, so keep %s for training and for GPUs", source)
    log.info("wrote %s, %.0f MB", args.out, size / 1e6)


def _check_destination(out: Path, source: Path) -> None:
    """Only an earlier export may be replaced."""
    if out.resolve().is_relative_to(source.resolve()):
        raise AsrError(f"--out {out}: is the model itself, or inside it; choose another folder")
    is_empty = not out.exists() or (out.is_dir() and not any(out.iterdir()))
    if not is_empty and not is_exported(out):
        raise AsrError(f"--out {out}: exists, and is not an exported model; choose another folder")


if __name__ == "__main__":
    run_command(main)
