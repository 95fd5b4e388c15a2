"""The flags of `serve` and `correct` that say where the server listens, and for whom."""

import argparse
import ipaddress
import os
import socket
from importlib.util import find_spec
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from asr.base.errors import AsrError
from asr.cli.parser import add_jobs_argument

if TYPE_CHECKING:
    from asr.recognition.server.service import Access

_DEFAULT_PORTS = {"http": 80, "https": 443}


def add_server_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="0.0.0.0 is every network (default: this machine only)")
    add("--port", type=int, default=2700, metavar="N", help="0 picks a free one (default: 2700)")
    add(
        "--key",
        default=os.environ.get("ASR_KEY"),
        help="what clients must send (default: $ASR_KEY, which other users cannot see; or none)",
    )
    add("--diarize", action="store_true", help="tell the speakers in a file apart")
    add("--no-key", action="store_true", help="let other machines use the server without a key")
    add(
        "--allow-origin",
        type=_origin,
        nargs="+",
        action="extend",
        default=[],
        metavar="URL",
        help="other sites whose pages may use the server; * is all (default: none)",
    )
    add_jobs_argument(parser)


def check_server_arguments(parser: argparse.ArgumentParser, args: argparse.Namespace) -> None:
    if args.key is not None and not (args.key.isascii() and args.key.split() == [args.key]):
        parser.error("the key must be ASCII with no spaces, and not empty; check --key or ASR_KEY")
    if args.key and args.no_key:
        parser.error("--no-key contradicts --key or ASR_KEY; leave one out")
    if not all(map(find_spec, ["starlette", "uvicorn", "python_multipart", "websockets"])):
        raise AsrError(
            "the server is an extra; in the folder that asr was installed from, run "
            '`pip install ".[serve]"`, or for the small install `pip install "./runtime[serve]"`'
        )


def open_socket(args: argparse.Namespace) -> tuple[socket.socket, "Access"]:
    """Listen at once, so that a port that is taken is reported before the model is loaded."""
    from asr.recognition.server.service import Access

    host, family = args.host, socket.AF_INET6 if ":" in args.host else socket.AF_INET
    try:
        address = socket.getaddrinfo(host or None, 0, family, flags=socket.AI_PASSIVE)[0][4][0]
        loopback = ipaddress.ip_address(address).is_loopback
        if not (loopback or args.key or args.no_key):
            raise AsrError(
                f"--host {host} lets other machines use the server; set ASR_KEY to a key that "
                "they must send, or give --no-key to let in anyone who can reach this machine"
            )
        listener = socket.create_server((host, args.port), family=family)
    except (OSError, OverflowError, TypeError, UnicodeError) as error:
        raise AsrError(
            f"cannot listen on {host}, port {args.port} ({error}); choose another --host or --port"
        ) from None
    return listener, Access(args.key, tuple(args.allow_origin), host, loopback)


def _origin(text: str) -> str:
    """Write a site as a browser does: `https://Example.org:443/` is `https://example.org`."""
    if text == "*":
        return text
    parts = urlsplit(text.lower().removesuffix("/"))
    is_bare = text.lower().removesuffix("/") == f"{parts.scheme}://{parts.netloc}"
    if not (is_bare and parts.hostname and text.isascii()) or {"*", "@"} & set(text):
        raise argparse.ArgumentTypeError(
            f"expected a site with no path, such as https://example.org:8443, or *; got {text!r}"
        )
    is_default = parts.port is not None and parts.port == _DEFAULT_PORTS.get(parts.scheme)
    return f"{parts.scheme}://{parts.netloc.rpartition(':')[0] if is_default else parts.netloc}"
