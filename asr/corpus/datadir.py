"""Kaldi data directories: `wav.scp`, `text`, `utt2spk`, `spk2utt` and `segments`.

A `wav.scp` value is a path, or a shell command that ends in `|`. A command that only converts one
file is never run: the file is read directly.
"""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from asr.base.errors import AsrError
from asr.base.storage.atomic import write_text
from asr.base.storage.textfile import read_lines
from asr.corpus.audio.embedded import clip_in
from asr.corpus.audio.recording import Recording
from asr.corpus.audio.samples import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE
from asr.corpus.options import DEFAULT_OPTIONS, CorpusOptions
from asr.corpus.paths import VIDEO_SUFFIXES, file_ids, locate, recipe_folders
from asr.corpus.utterance import Utterance, parse_channel, parse_span

_Table = dict[str, tuple[int, str]]

_NO_AUDIO = Recording("")
_TRN_ID = re.compile(r"\(\s*([^\s()]+)(?:\s+-?\d+)?\s*\)\s*$")  # Sphinx adds a score to the id

# A piece of a shell word that expands to nothing but itself.
_PIECE = r"""'[^']*'|"[^"$`\\]*"|\$'(?:\\x[0-9a-f]{2})+'|\\.|[^\s'"\\$`|&;<>(){}*?\[\]]"""
_WORD = rf"(?:{_PIECE})++"

# Each pattern is matched against the program and its arguments, each followed by a NUL, here a
# space. `FILE` is one argument that is not an option.
_SOX_OUTPUT = (
    r"(?:(?:-t|--type) \.?wav |(?:-r|--rate) ?RATE |(?:-c|--channels) ?1 |-[sL2] "
    r"|(?:-b|--bits) ?(?:16|24|32) |(?:-e|--encoding) signed(?:-integer)? |--endian little )"
)
_SOX_QUIET = r"(?:-[qRDG] |-V\d? |--no-dither )"
_FFMPEG_QUIET = r"(?:-(?:nostdin|hide_banner|nostats|y|vn) |-(?:v|loglevel) [\w-]+ )"
_ON_THE_CLOCK = "aresample=async=1:first_pts=0"  # fills gaps with silence, as our reader does
_FLAC_OPTIONS = r"(?:-[cdsf]+ |--(?:decode|stdout|silent|totally-silent|force) )*"
_CONVERSIONS = (
    r"cat FILE ",
    rf"flac {_FLAC_OPTIONS}FILE {_FLAC_OPTIONS}",
    r"sph2pipe (?:-f (?:wav|rif) |-p |-c (?P<from_1>[12]) )*FILE ",
    rf"sox {_SOX_QUIET}*(?:-t (?:wav|flac|sph|nist|mp3|ogg) )?FILE "
    rf"(?:{_SOX_OUTPUT}|{_SOX_QUIET})*- "
    r"(?:remix (?:-|(?P<from_1>[1-9]\d{0,2})) |channels 1 |rate (?:-[hv] )?EFFECT_HZ )*",
    rf"ffmpeg {_FFMPEG_QUIET}*-i FILE (?:{_FFMPEG_QUIET}|-ar RATE |-ac 1 |-f wav "
    rf"|-(?:acodec|c:a) pcm_s16le |-map 0:a:(?P<track>\d{{1,3}}) |-af {_ON_THE_CLOCK} "
    rf"|-af (?:{_ON_THE_CLOCK},)?pan=mono\|c0=c(?P<from_0>\d{{1,3}}) )*(?:-|pipe:1?) ",
)
_PATTERNS = [
    re.compile(
        pattern.replace("FILE", r"(?P<file>[^- ][^ ]*)")
        .replace("RATE", r"(?P<rate>\d{1,6}(?:\.\d+)?k?)")
        .replace("EFFECT_HZ", r"(?P<effect_rate>\d{1,6}(?:\.\d+)?k?)")
        .replace(" ", r"\x00")
    )
    for pattern in _CONVERSIONS
]


def read_data_dir(
    directory: Path, options: CorpusOptions = DEFAULT_OPTIONS, *, need_text: bool = True
) -> list[Utterance]:
    """Read the utterances, sorted by id. `need_text` adds those that only `text` lists."""
    recordings, encoding = _read_recordings(directory / "wav.scp", options), options.encoding
    if (directory / "segments").exists():
        utterances = _read_segments(directory / "segments", recordings, encoding)
    else:
        utterances = {
            key: Utterance(key, recording, key, recording_id=key)
            for key, recording in recordings.items()
        }
    texts = read_kaldi_text(directory / "text", encoding) if (directory / "text").exists() else {}
    if need_text:
        if not (directory / "text").exists():
            raise AsrError(f"{directory}: no `text` file; add one, with `id words...` lines")
        utterances |= {key: Utterance(key, _NO_AUDIO, key) for key in texts.keys() - utterances}
    speakers = _read_speakers(directory, encoding)
    return [
        replace(utterance, speaker=speakers.get(key, key), text=texts.get(key))
        for key, utterance in sorted(utterances.items())
    ]


def write_data_dir(directory: Path, utterances: Iterable[Utterance]) -> None:
    """Write the tables. Kaldi accepts them where each id begins with its speaker's."""
    ordered = sorted(utterances, key=lambda utterance: utterance.id)
    recordings, by_speaker = {}, defaultdict(list)
    for utterance in ordered:
        if any(name.split() != [name] for name in (utterance.id, utterance.speaker)):
            raise AsrError(f"{utterance.id!r}: its id or speaker is blank or has spaces; rename it")
        if utterance.id in recordings:
            raise AsrError(f"{utterance.id}: two utterances have this id; rename one")
        recordings[utterance.id] = utterance.recording
        by_speaker[utterance.speaker].append(utterance.id)
    if any(u.start != 0 or u.end is not None or _channel_field(u.recording) for u in ordered):
        recordings = _write_segments(directory / "segments", ordered)
    else:
        (directory / "segments").unlink(missing_ok=True)
    texts = {u.id: " ".join(u.text.split()) for u in ordered if u.text is not None}
    _write_table(directory / "text", texts)
    _write_table(directory / "utt2spk", {u.id: u.speaker for u in ordered})
    _write_table(directory / "spk2utt", {key: " ".join(ids) for key, ids in by_speaker.items()})
    entries = {key: format_entry(audio) for key, audio in recordings.items() if audio.source}
    _write_table(directory / "wav.scp", entries)


def read_kaldi_text(path: Path, encoding: str | None = None) -> dict[str, str]:
    """Read raw text by id from `id words...` lines that we wrote, without guessing the form."""
    return {key: text for key, (_, text) in _read_table(path, encoding).items()}


def read_transcripts(path: Path, encoding: str | None = None) -> dict[str, str]:
    """Read raw text by id from a user's Kaldi `text` or NIST `trn`. An id alone has empty text."""
    is_in_data_dir = path.name == "text" and (path.parent / "wav.scp").exists()
    table = _read_table(path, encoding, may_be_trn=not is_in_data_dir)
    return {key: text for key, (_, text) in table.items()}


def _read_table(path: Path, encoding: str | None, may_be_trn: bool = False) -> _Table:
    """Map each line's id to the line's number and the rest of it."""
    lines = list(read_lines(path, encoding)) if may_be_trn else read_lines(path, encoding)
    is_trn = may_be_trn and _is_trn(path, [line for _, line in lines])
    table: _Table = {}
    for number, line in lines:
        if not is_trn:
            key, *rest = line.split(maxsplit=1)
            value = "".join(rest)
        elif match := _TRN_ID.search(line):
            key, value = match[1], line[: match.start()]
        else:
            raise AsrError(
                f"{path}:{number}: other lines end in `(id)` and this one does not; add it"
            )
        if key in table:
            raise AsrError(
                f"{path}:{number}: the id {key} is also on line {table[key][0]}; "
                "give each line its own id"
            )
        table[key] = number, value.strip()
    return table


def _is_trn(path: Path, lines: list[str]) -> bool:
    """Check that most lines end in `(id)`, and not in a remark such as `(laughs)`."""
    endings = [match[1] for line in lines if (match := _TRN_ID.search(line))]
    if not endings or 2 * len(endings) < len(lines):
        return False
    if path.suffix.lower() == ".trn":
        return True
    first_fields = [line.split(maxsplit=1)[0] for line in lines]
    if len(set(first_fields)) < len(lines):
        return True
    if _all_have_digits(first_fields) and not _all_have_digits(endings):
        return False
    return len(set(endings)) == len(lines) or _all_have_digits(endings)


def _all_have_digits(fields: list[str]) -> bool:
    return all(re.search(r"\d", field) for field in fields)


def _read_recordings(path: Path, options: CorpusOptions) -> dict[str, Recording]:
    bases, recordings = recipe_folders(path.absolute().parent), {}
    for key, (line, value) in _read_table(path, options.encoding).items():
        if not value.strip("| "):
            raise AsrError(f"{path}:{line}: only one field; write `id path-to-audio`")
        recordings[key] = parse_entry(value, bases)
        options.check_permitted(recordings[key], f"{path}:{line}")
    return recordings


def _read_segments(
    path: Path, recordings: Mapping[str, Recording], encoding: str | None
) -> dict[str, Utterance]:
    utterances = {}
    for key, (line, value) in _read_table(path, encoding).items():
        place, fields = f"{path}:{line}", value.split()
        if len(fields) not in (3, 4):
            raise AsrError(f"{place}: {len(fields) + 1} fields; write `id recording start end`")
        recording = recordings.get(fields[0], _NO_AUDIO)
        if len(fields) == 4:
            recording = replace(recording, channel=parse_channel(fields[3], place))
        start, end = parse_span(fields[1], fields[2], place)
        utterances[key] = Utterance(
            key, recording, key, start=start, end=end, recording_id=fields[0]
        )
    return utterances


def _read_speakers(directory: Path, encoding: str | None) -> dict[str, str]:
    speakers, utt2spk, spk2utt = {}, directory / "utt2spk", directory / "spk2utt"
    if utt2spk.exists():
        for key, (line, value) in _read_table(utt2spk, encoding).items():
            if len(value.split()) != 1:
                raise AsrError(f"{utt2spk}:{line}: write `id speaker`, with no space in either")
            speakers[key] = value
    if not speakers and spk2utt.exists():
        for speaker, (line, value) in _read_table(spk2utt, encoding).items():
            for key in value.split():
                if speakers.setdefault(key, speaker) != speaker:
                    raise AsrError(f"{spk2utt}:{line}: {key} is also {speakers[key]}'s; keep one")
    return speakers


def _write_segments(path: Path, utterances: Sequence[Utterance]) -> dict[str, Recording]:
    """Write `segments`, and return the recordings by the names that it gives them."""
    recordings = list(dict.fromkeys(utterance.recording for utterance in utterances))
    files = [
        Path(f"/command-{number}" if recording.is_command else recording.source).absolute()
        for number, recording in enumerate(recordings, 1)
    ]
    names, segments = dict(zip(recordings, file_ids(files), strict=True)), {}
    for u in utterances:
        end = -1 if u.end is None else u.end
        segments[u.id] = f"{names[u.recording]} {u.start} {end}{_channel_field(u.recording)}"
    _write_table(path, segments)
    return {name: recording for recording, name in names.items()}


def _channel_field(recording: Recording) -> str:
    """Format the channel for `segments`. Only a command needs it; a file's is in `wav.scp`."""
    return f" {recording.channel}" if recording.is_command and recording.channel is not None else ""


def _write_table(path: Path, table: Mapping[str, str]) -> None:
    write_text(path, "".join(f"{key} {table[key]}".rstrip() + "\n" for key in sorted(table)))


def parse_entry(value: str, bases: Sequence[Path]) -> Recording:
    """Parse a `wav.scp` value. Relative paths are looked for under `bases`."""
    if not value.endswith("|"):
        quoted = len(value) > 2 and value[0] == value[-1] and value[0] in "'\""
        return Recording(locate(value[1:-1] if quoted else value, bases))
    command = value[:-1].strip()
    return _parse_conversion(command, bases) or Recording(command, is_command=True)


def format_entry(recording: Recording) -> str:
    """Format a `wav.scp` value that `parse_entry` reads back, and that gives Kaldi WAV data."""
    if recording.is_command:
        return f"{recording.source} |"
    path, channel, rate = recording.source, recording.channel, recording.sample_rate
    suffix = Path(path).suffix.lower()
    if channel is None and rate is None and recording.track is None:
        if (suffix == ".wav" or clip_in(path)) and _quote(path) == path:
            return path
        if suffix == ".flac":
            return f"flac -c -d -s {_quote(path)} |"
    if suffix in (".wav", ".flac", ".sph", ".ogg") and recording.track is None:
        resample = f" -r {rate}" if rate else ""
        remix = "-" if channel is None else channel + 1
        return f"sox {_quote(path)} -t wav -b 16 -e signed{resample} - remix {remix} |"
    resample = f" -ar {rate}" if rate else ""
    track = "" if recording.track is None else f" -map 0:a:{recording.track - 1}"
    filters = [_ON_THE_CLOCK] if suffix in VIDEO_SUFFIXES else []
    filters += [] if channel is None else [f"pan=mono|c0=c{channel}"]
    mix = f" -af {shlex.quote(','.join(filters))}" if filters else ""
    mix += " -ac 1" if channel is None else ""
    return f"ffmpeg -nostdin -v error -i {_quote(path)}{track}{mix}{resample} -f wav - |"


def _parse_conversion(command: str, bases: Sequence[Path]) -> Recording | None:
    if not re.fullmatch(rf"{_WORD}(?:\s+{_WORD})*", command):
        return None
    program, *arguments = map(_unquote, re.findall(_WORD, command))
    line = "".join(f"{word}\0" for word in (Path(program).name, *arguments))
    match = next(filter(None, (pattern.fullmatch(line) for pattern in _PATTERNS)), None)
    if match is None or "://" in match["file"] or arguments.count("-map") > 1:
        return None
    found = {name: value for name, value in match.groupdict().items() if value}
    channel = None
    if number := found.get("from_0") or found.get("from_1"):
        channel = int(number) - ("from_1" in found)
    rate = None
    if written := found.get("rate") or found.get("effect_rate"):
        rate = round(float(written.replace("k", "e3")))
        if not MIN_SAMPLE_RATE <= rate <= MAX_SAMPLE_RATE:
            return None
    track = int(found["track"]) + 1 if "track" in found else None
    return Recording(locate(found["file"], bases), channel=channel, sample_rate=rate, track=track)


def _unquote(word: str) -> str:
    def literal(match: re.Match[str]) -> str:
        piece = match[0]
        if piece.startswith("$"):
            return os.fsdecode(bytes.fromhex(piece[2:-1].replace("\\x", "")))
        return piece[1:-1] if piece[0] in "'\"" else piece[-1]

    return re.sub(_PIECE, literal, word)


def _quote(path: str) -> str:
    """Quote any file name as one shell word, on one line of UTF-8."""

    def escape(match: re.Match[str]) -> str:
        codes = "".join(f"\\x{byte:02x}" for byte in os.fsencode(match[0]))
        return f"'$'{codes}''"

    return re.sub("[\n\r\udc80-\udcff]+", escape, shlex.quote(path))
