"""Serve a model: OpenAI's transcription route, Vosk's WebSocket protocol, and a page to try it on.

Open the address that it prints in a browser. docs/deployment.md describes the routes.
"""

import argparse
from collections.abc import Sequence

from asr.base.console import run_command
from asr.cli.model import add_model_arguments, add_neural_lm_arguments, chosen_model
from asr.cli.parser import make_parser, positive_int
from asr.cli.server import add_server_arguments, check_server_arguments, open_socket
from asr.recognition.decoding.loading import load_decoders
from asr.recognition.diarization import load_encoder

_STREAMS_PER_JOB = 4


def main(argv: Sequence[str] | None = None) -> None:
    args = _parse(argv)
    from asr.recognition.server.running import TRANSCRIBING_ROUTES, serve
    from asr.recognition.server.service import Limits, Service

    streams = args.max_streams or _STREAMS_PER_JOB * args.jobs
    limits = Limits(
        args.jobs, args.max_queue, streams, args.max_upload_mb, args.max_minutes, args.idle_seconds
    )
    listener, access = open_socket(args)
    with listener:
        model = chosen_model(args.model).absolute()
        decoders = load_decoders(
            model,
            args.gpus,
            neural_lm=args.neural_lm,
            neural_lm_weight=args.neural_lm_weight,
            allow_code=args.allow_code,
        )
        name = model.parent.name if model.name == "model" else model.name
        if args.diarize:
            load_encoder()
        service = Service(decoders, name, limits, access, args.sample_rate, args.diarize)
        serve(listener, service, "index.html", TRANSCRIBING_ROUTES)


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = make_parser("serve", __doc__)
    add_model_arguments(parser)
    add_server_arguments(parser)
    add = parser.add_argument
    add(
        "--sample-rate",
        type=positive_int,
        default=8000,
        metavar="HZ",
        help="of a stream that states none (default: 8000, as with Vosk's server)",
    )
    add_neural_lm_arguments(parser)

    add = parser.add_argument_group("limits").add_argument
    add("--max-upload-mb", type=float, default=100, metavar="X", help="of a file (default: 100)")
    add("--max-minutes", type=float, default=120, metavar="X", help="of a file (default: 120)")
    add("--max-queue", type=int, default=32, metavar="N", help="files that may wait (default: 32)")
    add("--max-streams", type=positive_int, metavar="N", help="live ones (default: 4 for each job)")
    add(
        "--idle-seconds",
        type=float,
        default=1800,
        metavar="X",
        help="for which a stream may send nothing (default: 1800)",
    )
    args = parser.parse_args(argv)
    sizes = (args.max_upload_mb, args.max_minutes, args.idle_seconds)
    if not all(0 < size < 1e9 for size in sizes) or args.max_queue < 0:
        parser.error("the limits must be above 0, though --max-queue may be 0")
    check_server_arguments(parser, args)
    if not 4000 <= args.sample_rate <= 192_000:
        parser.error("--sample-rate must be from 4000 to 192000 Hz")
    return args


if __name__ == "__main__":
    run_command(main)
