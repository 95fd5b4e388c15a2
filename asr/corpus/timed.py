"""Subtitles, NIST's STM, and plain transcripts, which may have times in front."""

import html
import re
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

from asr.audio.recording import Recording
from asr.audio.samples import audio_info
from asr.corpus.times import parse_span
from asr.corpus.utterance import Interval
from asr.errors import AsrError
from asr.storage.textfile import read_lines, read_text

# From its times to an empty line. One of spaces ends it only before a note or the next cue's name.
_CUE = re.compile(r"^.*-->.*(?:\n(?!.*-->|[ \t]+\n(?:NOTE\b|.*\n.*-->)).+)*", re.MULTILINE)
_VOICE = re.compile(r"<v(?:\.[^\s>]*)?\s+([^>]+)>")
# Only styling goes. Other brackets, as in `<unk>` and `[music]`, are the text rule's business.
_STYLING = re.compile(
    r"<rt>[^<]*|</?(?:[biusvc]|font|lang|ruby|rt)(?:[\s.][^<>]*)?>|<[\d:.]+>|\{\\[^{}]*\}",
    re.IGNORECASE,
)
_AUDACITY_LABEL = re.compile(r"(\d+[.,]\d+)\t(\d+[.,]\d+)(?:\t(.*))?")
_OFFSETS = re.compile(r"\s*(\d{1,15})\s+(\d{3,15})\s+(\S.*)")


def read_subtitles(path: Path, encoding: str | None) -> list[Interval]:
    """SRT or WebVTT. A cue with one `<v Name>` has that speaker."""
    from pysubs2 import SSAFile

    text = read_text(path, encoding)
    kind = "vtt" if path.suffix.lower() == ".vtt" else "srt"
    cues = _CUE.findall(text)
    # The library reads WebVTT as SRT: it would take notes and cue names for speech, and it drops
    # a number from the end of each cue.
    blocks = cues if kind == "vtt" else [text]
    numbered = "".join(f"{block}\n\n0\n" for block in blocks)
    events = SSAFile.from_string(numbered, format_=kind, keep_html_tags=True).events
    if not events or len(events) != text.count("-->"):
        example = "00:01:02,500 --> 00:01:04,000".replace(",", "." if kind == "vtt" else ",")
        fault = "a cue's times cannot be read" if events else "no cues"
        raise AsrError(f"{path}: {fault}; begin each cue with a line such as {example}")
    texts = [_cue_lines(event.text) for event in events]
    # Automatic captions roll: each cue shows the line before it again.
    repeats = [False, *(bool(new) and new[:1] == old[-1:] for old, new in pairwise(texts))]
    rolls = 2 * sum(repeats) > len(texts) and any(len(lines) > 1 for lines in texts)
    intervals = []
    for event, lines, repeated in zip(events, texts, repeats, strict=True):
        voices = set(_VOICE.findall(event.text))
        speaker = voices.pop().strip() if len(voices) == 1 else ""
        if words := " ".join(lines[rolls and repeated :]):
            intervals.append(Interval(words, event.start / 1000, event.end / 1000, speaker))
    return intervals


def _cue_lines(text: str) -> list[str]:
    lines = html.unescape(_STYLING.sub("", text)).split(r"\N")
    return [" ".join(line.split()) for line in lines if line.strip()]


def read_stm(path: Path, encoding: str | None) -> dict[str, list[Interval]]:
    """By recording. One with several channels has them picked in the order of their names."""
    rows = defaultdict(list)
    for number, line in read_lines(path, encoding):
        if line.lstrip().startswith(";;"):
            continue
        place, fields = f"{path}:{number}", line.split()
        if len(fields) < 5:
            raise AsrError(f"{place}: write `recording channel speaker start end words...`")
        recording, channel, speaker, start, end, *words = fields
        if words and re.fullmatch(r"<.*>", words[0]) and words[0].lower() != "<unk>":
            del words[0]  # labels, such as <o,f0,male>
        text = " ".join(words)
        if text.lower() not in ("", "ignore_time_segment_in_scoring"):
            rows[recording].append(
                (channel, Interval(text, *parse_span(start, end, place), speaker))
            )
    recordings = {}
    for recording, pairs in rows.items():
        channels = sorted({channel for channel, _ in pairs})
        recordings[recording] = [
            interval._replace(channel=channels.index(channel) if channels[1:] else None)
            for channel, interval in pairs
        ]
    return recordings


def read_plain(path: Path, audio: Path, encoding: str | None) -> list[Interval]:
    """The words of a whole recording, less TIMIT's or HTK's offsets; or Audacity's labels."""
    lines = [line for _, line in read_lines(path, encoding)]
    labels = [match for line in lines if (match := _AUDACITY_LABEL.fullmatch(line.rstrip()))]
    if labels and len(labels) == sum(not line.startswith("\\") for line in lines):
        return [Interval(m[3], *parse_span(m[1], m[2], str(path))) for m in labels if m[3]]
    timed = [match for line in lines if (match := _OFFSETS.fullmatch(line))]
    if lines and len(timed) == len(lines) and all(int(m[1]) < int(m[2]) for m in timed):
        starts = [int(match[1]) for match in timed]
        if starts == sorted(set(starts)) and (
            len(timed) > 1 or _is_length(int(timed[0][2]), audio)
        ):
            lines = [match[3] for match in timed]
    return [Interval(" ".join(" ".join(lines).split()))]


def _is_length(samples: int, audio: Path) -> bool:
    """Tells TIMIT's `0 51259 Can you...` from a transcript that begins with two numbers."""
    try:
        info = audio_info(Recording(str(audio)))
    except AsrError:
        return False
    return any(
        0.9 < samples / rate / max(info.seconds, 0.1) < 1.1 for rate in (info.sample_rate, 16000)
    )
