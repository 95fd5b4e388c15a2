"""Read a recording's transcript as utterances. Plain text, STM and CHAT are parsed here."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from asr.base.console import log
from asr.base.errors import AsrError
from asr.base.storage.textfile import read_lines, read_text
from asr.corpus.audio.recording import Recording
from asr.corpus.audio.samples import audio_info, count_channels
from asr.corpus.datadir import read_kaldi_text
from asr.corpus.elan_reader import ElanReader
from asr.corpus.nonspeech import turns_in
from asr.corpus.options import CorpusOptions
from asr.corpus.paths import as_id, is_audio, locate_link, number_repeats, suffix_of
from asr.corpus.subtitles import read_subtitles
from asr.corpus.tiers import read_tiered
from asr.corpus.utterance import MAX_SECONDS, Interval, Turn, Utterance, parse_span
from asr.corpus.xml_transcripts import is_other_xml, read_xml, xml_media

PLAIN = (".txt", ".lab")
TIERED = (".eaf", ".textgrid")
XML = (".flextext", ".trs", ".xml")
TIMED = (*TIERED, ".stm", ".vtt", ".srt", ".cha", *XML)  # best first
LINKING = (".eaf", ".cha", *XML)  # these name their recordings


_AUDACITY_LABEL = re.compile(r"(\d+[.,]\d+)\t(\d+[.,]\d+)(?:\t(.*))?")
_OFFSETS = re.compile(r"\s*(\d{1,15})\s+(\d{3,15})\s+(\S.*)")

_NUMBERED_CHANNEL = re.compile(r"(?i)(?:ch(?:an(?:nel)?)?[_-]?)?(\d{1,3})")
_SIDES = {"l": 0, "left": 0, "r": 1, "right": 1} | {name: n for n, name in enumerate("abcdefgh")}

_MAIN_LINE = re.compile(r"(?m)^\*([^\s:]+):(.*)")
_MEDIA = re.compile(r'(?m)^@Media:\s*"?([^,"\n]+)|\x15%(?:snd|mov):"([^"]+)"')
# Milliseconds between two U+0015, which editors show as bullets and copying may lose.
_TIMES = re.compile(r'[\x15•](?:%\w+:"[^"]*"_)?(\d+)_(\d+)-?[\x15•]|(?<!\S)(\d+)_(\d+)\s*$')
_REPEATED = re.compile(r"(<[^<>]*>|(?<![^\s<])[^\s<>]+)\s*\[x (\d{1,2})\]")
_CODES = (  # in order: each pattern, and what is left of it
    (r"\[[^\[\]]*\]|\x15[^\x15]*\x15|\([\d:.]+\)", " "),  # remarks, corrections, links and pauses
    (r"(?<!\S)\+\S*?([.?!]?)(?!\S)", r"\1"),  # how an utterance begins or breaks off
    (r"[<>]|\([^()\s]*\)|[⌈⌉⌊⌋]\d?", ""),  # scopes, unsaid sounds as in (be)cause, and overlaps
    (r"(?<!\S)(?:&[=*{}]|0)\S*", " "),  # events, others' remarks, and words that were not said
    (r"(?<!\S)&[-+~]?|[@$][\w:$+&-]+|[:^ˈˌ↑↓°∆∇◉▁▔☺♋⁎⁇∬∮§≠∾]", ""),  # marks on a spoken word
    (r"[+_↫‡„⇗↗→↘⇘∞≈≋≡∙]", " "),  # compounds, stuttering and intonation
    (r"\b(?:xxx|yyy|www)\b", "<unk>"),
    (r"\s+([.?!,])", r"\1"),
)

_UNREAD = {  # by suffix: what the file is, and what to do
    **dict.fromkeys((".doc", ".docx", ".odt", ".pdf", ".rtf"), "a document; save it as plain text"),
    **dict.fromkeys((".xls", ".xlsx", ".ods"), "a spreadsheet; save it as CSV"),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".7z", ".rar", ".bz2"), "an archive; unpack it"),
    **dict.fromkeys((".exb", ".exs"), "an EXMARaLDA file; export it as ELAN or TextGrid"),
    **dict.fromkeys((".ass", ".ssa", ".ttml"), "subtitles that are not read; convert them to SRT"),
    ".arrow": "a data set in Arrow's format; write it with Dataset.to_parquet",
    ".ctm": "a CTM, which has words and no utterances; give an STM file or a manifest",
}
_NOT_PLAIN = {  # by how the text begins
    r"<(\?xml|!DOCTYPE|html)": "XML; name Transcriber's .trs, FLEx's .flextext and Pangloss's .xml",
    r"@(UTF8|Begin)\b": "CHAT; give it the suffix .cha",
    r"\\_sh v": "a Toolbox file; import it into ELAN, and save it there",
    r'(\[\s*)?\{\s*"': "JSON; list all the recordings in one manifest",
}

_Part = list[Interval] | AsrError | None


class Found(NamedTuple):
    """A transcript's file. One that covers several recordings is read at once, into `part`."""

    rank: int  # the lowest wins, where a recording has transcripts in several formats
    path: Path
    part: _Part


def list_transcripts(files: Sequence[Path], options: CorpusOptions) -> Iterator[tuple[Path, Found]]:
    """Yield `(the audio's path without a suffix, transcript)` for each transcript in `files`."""
    suffixes: Sequence[str] = (*TIERED, ".cha", *XML) if options.tiers else (*PLAIN, *TIMED)
    if options.text_suffix:
        written = options.text_suffix.lower()
        suffixes = [written if written.startswith((".", "_", "-")) else f".{written}"]
    for path in files:
        suffix = next(filter(path.name.lower()[1:].endswith, suffixes), None)  # after a stem
        if suffix and not is_audio(path) and (options.text_suffix or not is_other_xml(path)):
            rank = 0 if suffix in PLAIN else suffixes.index(suffix)
            for name, part in _parts_of(path, suffix, options.encoding).items():
                yield path.parent / name, Found(rank, path, part)


def _parts_of(path: Path, suffix: str, encoding: str | None) -> Mapping[str, _Part]:
    """Read an STM file or LibriSpeech's `*.trans.txt` by recording. Other files describe one."""
    name = path.name[: -len(suffix)]
    try:
        if path.name.endswith(".trans.txt"):
            return {key: [Interval(text)] for key, text in read_kaldi_text(path, encoding).items()}
        return _read_stm(path, encoding) if path.suffix.lower() == ".stm" else {name: None}
    except AsrError as error:
        log.warning("%s", error)  # its recordings cannot be told, and will lack transcripts
        return {name: error}


def unread_format(path: Path, head: str = "") -> str | None:
    """Return an error message if the suffix or `head` shows a format that is not plain text."""
    marked = (what for opening, what in _NOT_PLAIN.items() if re.match(opening, head.lstrip()))
    what = _UNREAD.get(suffix_of(path)) or next(marked, None)
    return what and f"{path}: {what}"


def linked_audio(path: Path) -> list[Path]:
    """Find the recordings that a transcript names. CHAT names one, without its suffix."""
    suffix = path.suffix.lower()
    with suppress(AsrError, OSError):  # which is reported when the transcript is read
        if suffix == ".eaf":
            return [medium.path for medium in ElanReader(path).media()]
        if suffix in XML:
            return [locate_link(link, path.parent) for link in xml_media(path)]
        if suffix == ".cha" and (named := _MEDIA.search(path.read_text("utf-8", "replace"))):
            return [locate_link((named[1] or named[2]).strip(), path.parent)]
    return []


def utterances_in(
    found: Sequence[Found], whole: Utterance, options: CorpusOptions, need_text: bool
) -> list[Utterance]:
    """Cut the recording `whole` into utterances. A bad transcript becomes their `fault`."""
    audio = Path(whole.recording.source)
    alone = replace(whole, speaker=whole.speaker or whole.id)
    try:
        intervals = _read_best(found, audio, options) if found else []
    except (AsrError, OSError) as error:
        if not need_text:
            raise
        return [replace(alone, fault=str(error))]
    intervals = [i for i in intervals if i.text or i.end is None or not need_text]
    names = []
    for i in intervals:  # named after the recording, or else after the file that it lies in
        stem = as_id(i.audio.stem) if i.audio and i.audio != audio else whole.id
        is_part = (i.start or i.end is not None) and abs(i.start) < MAX_SECONDS
        names.append(f"{stem}-{round(1000 * i.start):08d}" if is_part else stem)
    return list(map(partial(_utterance, whole), number_repeats(names), intervals)) or [alone]


def _utterance(whole: Utterance, key: str, interval: Interval) -> Utterance:
    start, end = interval.start, interval.end
    recording = Recording(str(interval.audio or whole.recording.source), channel=interval.channel)
    speaker = as_id(interval.speaker) or whole.speaker or key
    if not (start >= 0 and (end is None or start <= end < MAX_SECONDS)):
        fault = f"the transcript has a segment from {start:g} to {end:g} s; correct its times"
        return Utterance(key, recording, speaker, fault=fault)
    return Utterance(
        key,
        recording,
        speaker,
        interval.text,
        start,
        end,
        recording_id=interval.recording_id,
        channel_name=interval.channel_name,
        is_guess=interval.is_guess,
        text_only=interval.text_only,
        turns=interval.turns,
    )


def _read_best(found: Sequence[Found], audio: Path, options: CorpusOptions) -> list[Interval]:
    """Read the transcript in the best format. Several in that format must agree."""
    first, *others = (entry for entry in found if entry.rank == min(e.rank for e in found))
    intervals = _read(first, audio, options)
    for other in others:
        if _read(other, audio, options) != intervals:
            raise AsrError(
                f"{other.path}: another transcript of this audio, {first.path.name}, differs; "
                "keep one, or choose with --text-suffix"
            )
    return intervals


def _read(found: Found, audio: Path, options: CorpusOptions) -> list[Interval]:
    path, suffix = found.path, found.path.suffix.lower()
    if isinstance(found.part, AsrError):
        raise found.part
    if found.part:
        return _on_channels(path, found.part, audio) if suffix == ".stm" else found.part
    if suffix in TIERED:
        return read_tiered(path, audio, options)
    if suffix in (".srt", ".vtt"):
        return read_subtitles(path, options.encoding)
    if suffix == ".cha":
        return _partly_timed(_read_chat(path, options.encoding))
    if suffix in XML:
        return _partly_timed(read_xml(path, options.tiers))
    return read_plain(path, audio, options.encoding)


def _partly_timed(intervals: list[Interval]) -> list[Interval]:
    """Mark sentences without times as LM text. If none has any, join them into one transcript."""
    if not intervals or any(interval.end is not None for interval in intervals):
        return [i._replace(text_only=i.end is None) for i in intervals]
    return [_whole_transcript([Turn(interval.speaker, interval.text) for interval in intervals])]


def _whole_transcript(turns: Sequence[Turn]) -> Interval:
    """Join turns that have no times. A lone speaker is the speaker of the whole."""
    text = " ".join(word for turn in turns for word in turn.text.split())
    speakers = {turn.speaker for turn in turns if turn.text.strip()}
    if len(speakers) > 1:
        return Interval(text, turns=tuple(turns))
    return Interval(text, speaker=min(speakers, default=""))


def read_plain(path: Path, audio: Path, encoding: str | None) -> list[Interval]:
    """Read Audacity's labels, or a whole recording's words without offsets and speakers' names."""
    lines = [] if unread_format(path) else [line for _, line in read_lines(path, encoding)]
    if fault := unread_format(path, " ".join(lines[:3])):
        raise AsrError(fault)
    labels = [match for line in lines if (match := _AUDACITY_LABEL.fullmatch(line.rstrip()))]
    if labels and len(labels) == sum(not line.startswith("\\") for line in lines):
        return [Interval(m[3], *parse_span(m[1], m[2], str(path))) for m in labels if m[3]]
    timed = [match for line in lines if (match := _OFFSETS.fullmatch(line))]
    if lines and len(timed) == len(lines) and all(int(m[1]) < int(m[2]) for m in timed):
        starts = [int(match[1]) for match in timed]
        if starts == sorted(set(starts)) and (timed[1:] or _is_length(int(timed[0][2]), audio)):
            lines = [match[3] for match in timed]
    return [_whole_transcript(turns_in(lines))]


def _is_length(samples: int, audio: Path) -> bool:
    """Tell TIMIT's `0 51259 Can you...` from a transcript that begins with two numbers."""
    try:
        info = audio_info(Recording(str(audio)))
    except AsrError:
        return False
    seconds = max(info.seconds, 0.1)
    return any(0.9 < samples / rate / seconds < 1.1 for rate in (info.sample_rate, 16000))


def _read_stm(path: Path, encoding: str | None) -> dict[str, list[Interval]]:
    """Read NIST's STM by recording. `channel` is None where its name is no letter or number."""
    rows, numbers = [], {}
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
            interval = Interval(text, *parse_span(start, end, place), speaker)
            rows.append((recording, channel, interval))
            if match := _NUMBERED_CHANNEL.fullmatch(channel):
                numbers[channel] = int(match[1])
    first = 0 if 0 in numbers.values() else 1  # NIST counts from 1, and some scripts from 0
    recordings = defaultdict(list)
    for key, name, row in rows:
        index = numbers[name] - first if name in numbers else _SIDES.get(name.lower())
        recordings[key].append(row._replace(channel=index, channel_name=name, recording_id=key))
    return dict(recordings)


def _on_channels(path: Path, intervals: list[Interval], audio: Path) -> list[Interval]:
    """Check the lines' channels against the audio. A mono file serves any channel."""
    try:
        is_mono = count_channels(Recording(str(audio))) == 1
    except AsrError:  # which is reported when the utterances are read
        return intervals
    if is_mono:
        return [interval._replace(channel=None) for interval in intervals]
    names = sorted({interval.channel_name or "" for interval in intervals})
    if names[1:] and any(interval.channel is None for interval in intervals):
        raise AsrError(
            f"{path}: it is not clear which channels of {audio.name} are {', '.join(names)}; "
            "write A and B, or numbers from 1"
        )
    return intervals


def _read_chat(path: Path, encoding: str | None) -> list[Interval]:
    """Read CHAT's main lines, each with its speaker's code. Dependent tiers are not speech.

    pylangacq cannot serve: its `audible` text keeps events such as `&=laughs` and the codes of
    other speakers, and it ends an utterance at the first of its time marks.
    """
    text = re.sub(r"\n[ \t]+", " ", read_text(path, encoding))
    intervals = []
    for speaker, line in _MAIN_LINE.findall(text):
        times = [int(time) / 1000 for mark in _TIMES.findall(line) for time in mark if time]
        start, end = (times[0], times[-1]) if times else (0.0, None)
        intervals.append(Interval(_spoken(_TIMES.sub(" ", line)), start, end, speaker))
    if not intervals:
        raise AsrError(f"{path}: a CHAT file without lines such as `*CHI:`; check the file")
    return [interval for interval in intervals if re.search(r"\w", interval.text)]


def _spoken(line: str) -> str:
    line = _REPEATED.sub(lambda match: f"{match[1]} " * int(match[2]), line)
    for pattern, rest in _CODES:
        line = re.sub(pattern, rest, line)
    return " ".join(line.split())
