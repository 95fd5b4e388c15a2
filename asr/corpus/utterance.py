"""The records that every corpus is read into."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Recording:
    """Where audio comes from: a file, or a `wav.scp` command that the user allowed."""

    source: str  # "" where a corpus has a transcript but names no audio for it
    is_command: bool = False
    channel: int | None = None  # from 0; None mixes all channels down
    sample_rate: int | None = None  # where `wav.scp` converts the file to a rate of its choice


@dataclass(frozen=True, slots=True)
class Utterance:
    id: str
    recording: Recording
    speaker: str
    text: str | None = None  # None where there is no transcript
    start: float = 0.0  # seconds into the recording
    end: float | None = None  # None runs to its end


@dataclass(frozen=True, slots=True)
class Dropped:
    """An utterance that a stage left out."""

    id: str
    reason: str
