"""A recording's transcript in any format, as utterances."""

from collections.abc import Callable
from pathlib import Path

from asr.audio.recording import Recording
from asr.corpus.options import CorpusOptions
from asr.corpus.paths import as_id, number_repeats
from asr.corpus.tiers import read_eaf, read_textgrid
from asr.corpus.timed import read_plain, read_subtitles
from asr.corpus.utterance import Interval, Utterance
from asr.errors import AsrError

PLAIN = (".txt", ".lab")
TIERED = (".eaf", ".textgrid")
TIMED = (*TIERED, ".stm", ".vtt", ".srt")  # best first

Transcript = Callable[[Path], list[Interval]]  # reads one, given its audio file


def transcript_in(path: Path, options: CorpusOptions) -> Transcript:
    """By its suffix. An STM file, which serves several recordings, goes through `read_stm`."""
    suffix = path.suffix.lower()
    if suffix == ".eaf":
        return lambda audio: read_eaf(path, options.tiers, audio.name)
    if suffix == ".textgrid":
        return lambda _: read_textgrid(path, options.tiers, options.encoding)
    if suffix in (".srt", ".vtt"):
        return lambda _: read_subtitles(path, options.encoding)
    return lambda audio: read_plain(path, audio, options.encoding)


def utterances_in(
    transcript: Transcript | None, audio: Path, key: str, speaker: str, *, need_text: bool
) -> list[Utterance]:
    """`key` and `speaker` are the recording's. A transcript that is at fault fails alone."""
    whole = Utterance(key, Recording(str(audio)), speaker or key)
    try:
        intervals = transcript(audio) if transcript else None
    except (AsrError, OSError) as error:
        if not need_text:
            raise
        return [Utterance(key, whole.recording, whole.speaker, fault=str(error))]
    intervals = [i for i in intervals or [] if i.text or i.end is None or not need_text]
    if not intervals:
        return [whole]
    names = [
        f"{key}-{round(1000 * i.start):08d}" if i.start or i.end is not None else key
        for i in intervals
    ]
    return [
        _utterance(name, audio, speaker, interval)
        for name, interval in zip(number_repeats(names), intervals, strict=True)
    ]


def _utterance(key: str, audio: Path, speaker: str, interval: Interval) -> Utterance:
    text, start, end, own_speaker, channel = interval
    recording, speaker = (
        Recording(str(audio), channel=channel),
        as_id(own_speaker) or speaker or key,
    )
    if not (start >= 0 and (end is None or start <= end < 1e7)):
        fault = f"the transcript has a segment from {start:g} to {end:g} s; correct its times"
        return Utterance(key, recording, speaker, fault=fault)
    return Utterance(key, recording, speaker, text, start, end)
