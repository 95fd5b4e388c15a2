"""Serve a model: OpenAI's transcription route, Vosk's WebSocket protocol, and a page to try it on.

Open the address that it prints in a browser. docs/deployment.md describes the routes.
"""

import argparse
import os
from collections.abc import Sequence
from importlib.util import find_spec

from asr.console import add_jobs_argument, make_parser, positive_int, run_command
from asr.decoding.loading import add_model_arguments, load_decoders
from asr.errors import AsrError
from asr.experiment.folder import default_model
from asr.options.neural_lm import add_neural_lm_arguments

_STREAMS_PER_JOB = 4


def main(argv: Sequence[str] | None = None) -> None:
    args = _parse(argv)
    if not all(map(find_spec, ["starlette", "uvicorn", "python_multipart", "websockets"])):
        raise AsrError(
            "the server is an extra; in the folder that asr was installed from, run "
            '`pip install ".[serve]"`, or for the small install `pip install "./runtime[serve]"`'
        )
    from asr.server.app import listen, serve
    from asr.server.service import Limits

    streams = args.max_streams or _STREAMS_PER_JOB * args.jobs
    limits = Limits(args.jobs, args.max_queue, streams, args.max_upload_mb, args.max_minutes)
    with listen(args.host, args.port) as listener:
        decoders = load_decoders(
            args.model or default_model(),
            args.gpus,
            neural_lm=args.neural_lm,
            neural_lm_weight=args.neural_lm_weight,
            allow_code=args.allow_code,
        )
        serve(listener, decoders, limits, args.key)


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = make_parser("serve", __doc__)
    add_model_arguments(parser)
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="0.0.0.0 is every network (default: this machine only)")
    add("--port", type=int, default=2700, metavar="N", help="0 picks a free one (default: 2700)")
    add(
        "--key",
        default=os.environ.get("ASR_KEY"),
        help="what clients must send (default: $ASR_KEY, which other users cannot see; or none)",
    )
    add_jobs_argument(parser)
    add_neural_lm_arguments(parser)

    add = parser.add_argument_group("limits").add_argument
    add("--max-upload-mb", type=float, default=100, metavar="X", help="of a file (default: 100)")
    add("--max-minutes", type=float, default=120, metavar="X", help="of a file (default: 120)")
    add("--max-queue", type=int, default=32, metavar="N", help="files that may wait (default: 32)")
    add("--max-streams", type=positive_int, metavar="N", help="live ones (default: 4 for each job)")
    args = parser.parse_args(argv)
    if not (0 < args.max_upload_mb < 1e9 and 0 < args.max_minutes < 1e9 and args.max_queue >= 0):
        parser.error("the limits must be above 0, though --max-queue may be 0")
    if args.key is not None and not (args.key.isascii() and args.key.split() == [args.key]):
        parser.error("the key must be ASCII with no spaces, and not empty; check --key or ASR_KEY")
    return args


if __name__ == "__main__":
    run_command(main)
