"""`asr decode --live`, from its parsed flags."""

from typing import Any

from asr.decoding.decoder import Decoder
from asr.live.printing import LIVE_FORMATS as LIVE_FORMATS
from asr.live.printing import print_live


def decode_live(decoder: Decoder, args: Any) -> None:
    names = ("rate", "channel", "nbest", "format", "original_spelling")
    print_live(decoder, args.audio[0], **{name: getattr(args, name) for name in names})
