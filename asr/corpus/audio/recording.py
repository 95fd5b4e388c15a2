"""The records that name a recording and a span of it, and the codings of headerless files."""

from dataclasses import dataclass
from typing import NamedTuple

# Telephone systems store bare samples. The suffix gives libsndfile's subtype and the sample rate.
_SLN_RATES = {"12": 12000, "16": 16000, "24": 24000, "32": 32000, "44": 44100, "48": 48000}
TELEPHONE_CODINGS = {
    **dict.fromkeys([".ulaw", ".mulaw", ".ul", ".pcmu", ".g711u"], ("ULAW", 8000)),
    **dict.fromkeys([".alaw", ".al", ".alw", ".pcma", ".g711a"], ("ALAW", 8000)),
    **dict.fromkeys([".sln", ".slin"], ("PCM_16", 8000)),
    **{f".sln{name}": ("PCM_16", rate) for name, rate in _SLN_RATES.items()},
    ".gsm": ("GSM610", 8000),
    ".vox": ("VOX_ADPCM", 8000),
}
UNKNOWN_RAW_SUFFIXES = (".raw", ".pcm")  # used for any rate and coding


@dataclass(frozen=True, slots=True)
class Recording:
    """Where audio comes from: a file, or a `wav.scp` command that the user allowed."""

    source: str  # "" where a corpus has a transcript but names no audio for it
    is_command: bool = False
    channel: int | None = None  # from 0; None mixes all channels down
    sample_rate: int | None = None  # where `wav.scp` converts the file to a rate of its choice
    track: int | None = None  # among a file's audio tracks, from 1; None is the default one


class Span(NamedTuple):
    """Seconds into a recording."""

    start: float = 0.0
    end: float | None = None  # None runs to its end


WHOLE = Span()
