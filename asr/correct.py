"""Correct a model's drafts of the recordings in a folder, on a page in your browser.

The work is kept in an ELAN file beside each recording. With --exp, the page can also train again
on the corrections. docs/correcting.md describes it.
"""

import argparse
import gc
import os
import sys
import threading
import webbrowser
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from asr.base.console import run_command
from asr.base.errors import AsrError
from asr.cli.corpus import add_tier_argument
from asr.cli.model import add_model_arguments, chosen_model
from asr.cli.parser import make_parser
from asr.cli.server import add_server_arguments, check_server_arguments, open_socket
from asr.corpus.options import CorpusOptions
from asr.recognition.decoding.loading import load_decoders
from asr.recognition.diarization import load_encoder


def main(argv: Sequence[str] | None = None) -> None:
    args = _parse(argv)
    from asr.recognition.server.correcting import Correcting
    from asr.recognition.server.library import Library
    from asr.recognition.server.running import serve
    from asr.recognition.server.service import Limits, Service

    folder, rounds = args.folder.resolve(), None
    if not folder.is_dir():
        raise AsrError(f"{args.folder}: not a folder; name the folder that holds the recordings")
    if not os.access(folder, os.W_OK):
        raise AsrError(f"{args.folder}: is read-only, and drafts go into it; work on a copy")
    load = partial(load_decoders, gpus=args.gpus, allow_code=args.allow_code)
    listener, access = open_socket(args)
    with listener:
        if args.exp:
            from asr.experiment.runner.rounds import Rounds

            flags = [f"--jobs={args.jobs}", *([f"--gpus={args.gpus}"] if args.gpus else [])]
            rounds = Rounds(args.exp, folder, load, flags + ["--allow-code"] * args.allow_code)
        model = chosen_model(rounds.best.paths.model if rounds else args.model)
        if args.diarize:
            load_encoder()
        library = Library(folder, load(model), CorpusOptions.of(args), args.jobs, args.diarize)
        limits = Limits(args.jobs, queue=0, streams=1, upload_mb=100, minutes=0, idle_seconds=30)
        service = Service(library.decoders, folder.name, limits, access, stream_rate=0)
        if access.loopback and _has_screen():
            address = f"http://localhost:{listener.getsockname()[1]}"
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        gc.set_threshold(200_000)  # a long draft is half a million objects, and none is garbage
        sys.setswitchinterval(0.001)  # so that drafting does not hold up a sentence's audio
        with rounds.serving(library) if rounds else nullcontext(), library.drafting():
            serve(listener, service, "correct.html", Correcting(library, rounds).routes())


def _has_screen() -> bool:
    """Test for a person at a desktop. Elsewhere Python would start a browser in the terminal."""
    is_desktop = sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    return bool(is_desktop) and sys.stderr.isatty()


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = make_parser("correct", __doc__)
    add = parser.add_argument
    add("folder", type=Path, metavar="FOLDER", help="of recordings, with any folders below it")
    add("--exp", type=Path, metavar="DIR", help="draft with this experiment, and train on from it")
    add_model_arguments(parser)
    add_tier_argument(
        parser, "a tier that holds speech, in ELAN files of your own; repeat it, or write 'tx@*'"
    )
    add_server_arguments(parser)
    args = parser.parse_args(argv)
    if args.exp and args.model:
        parser.error("--exp drafts with the experiment's own model; leave out --model")
    check_server_arguments(parser, args)
    return args


if __name__ == "__main__":
    run_command(main)
