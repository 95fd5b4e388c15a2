"""Read the rows of CSV, TSV and Parquet files, and identify the columns of any manifest."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from asr.base.console import log
from asr.base.errors import AsrError
from asr.base.storage.textfile import read_lines
from asr.corpus.audio.embedded import audio_column, open_parquet, parquet_errors
from asr.corpus.options import CorpusOptions
from asr.corpus.paths import absolute, is_audio, suffix_of
from asr.corpus.records import Record, holds_records, is_export, read_export, read_records
from asr.corpus.utterance import NotACorpusError

COLUMNS = {  # each one's names, best first
    "audio": (
        *("audio_filepath", "audio_path", "audio_file", "wav_filename", "wav_path", "wav_file"),
        *("path", "file_path", "audio", "wav", "file_name", "file"),
    ),
    "text": ("text", "sentence", "transcript", "transcription", "normalized_text", "words", "txt"),
    "text file": ("text_filepath", "text_path", "text_file", "transcript_path", "transcript_file"),
    "id": ("utterance_id", "utt_id", "id", "utt", "key"),
    "speaker": ("speaker_id", "speaker", "spk_id", "spk", "client_id", "speaker_name"),
    "start": (
        *("start", "start_time", "begin", "begin_time", "onset", "tmin", "xmin", "offset"),
        *("beg", "starts", "tbeg", "tstart", "t0", "from"),
    ),
    "end": (
        *("end", "end_time", "stop", "stop_time", "tmax", "xmax"),
        *("ends", "finish", "tend", "until", "to"),
    ),
    "duration": ("duration", "dur", "tdur", "length", "len"),
    "channel": ("channel",),
    "split": ("split", "subset", "partition"),
}
_TIMES = ("start", "end", "duration")
_OF_SEGMENT = re.compile(
    r"(?:segment|seg|utterance|utt|sentence|speech|turn|clip|chunk|audio|timestamp|time)"
    r"((?:start|beg|onset|offset|from|end|stop|to|dur|len).*)"
)
# These also name callers, languages and counts of words, and are times only if they look it.
_VAGUE = ("from", "to", "length", "len")
_NUMBER = re.compile(r"-?\d[\d:.,]{0,14}")
_UNREADABLE = re.compile("[\0\ud800-\udfff]")
_INVISIBLE = re.compile("[\x1c-\x1f]")  # control characters at which Python would cut a word
_SECONDS = "(?:in)?(?:s|secs?|seconds)|time|at|ssmsec|hhmmssms"  # the last two are ELAN's
_UNIT = re.compile(
    r"(?:in)?(?:(ms|msecs?|millis|milliseconds?)"
    r"|samples?|frames?|ticks|[cuµn]s|(?:centi|micro|nano)seconds|mins?|minutes|h|hours)"
)

MAX_TITLE_LINES = 50

_DELIMITERS = "\t,;|"
_FLEURS_ROW = re.compile(r"\d+\t[^\t]+\.wav(\t[^\t]*){3}\t\d+\t[A-Z]+")
_FLEURS = ["sentence number", "path", "text", "transcription", "letters", "samples", "gender"]


class Row(NamedTuple):
    line: int | str  # or `record 3`, in a file that has no lines to speak of
    names: tuple[str, ...]  # empty in a list that has `|` between its cells and no header
    cells: Sequence[object]
    values: dict[str, str]  # by the keys of COLUMNS; a time in another unit ends in the unit

    @property
    def place(self) -> str:
        return f"line {self.line}" if isinstance(self.line, int) else self.line

    def other_numbers(self) -> str:
        """List the columns that hold a number and were not understood."""
        found = _find_columns(self.names)  # a duration places nothing without a start
        used = {places[0] for column, places, _ in found if column != "duration"}
        cells = enumerate(zip(self.names, self.cells, strict=False))
        return ", ".join(n for at, (n, c) in cells if at not in used and _NUMBER.fullmatch(str(c)))


def read_columns(path: Path, options: CorpusOptions) -> list[Row]:
    """Read a manifest in any format, and find its columns. `--tier` may name that of the text."""
    rows, tiers = list(_rows(path, options)), tuple(options.tiers)
    if rows and not any(row.names for row in rows) and any(row.cells for row in rows):
        rows = _name_ljspeech_columns(path, rows)
    if not rows:
        raise NotACorpusError(
            f"{path}: no utterances, or no header that names the audio column; start with a line "
            f"of column names, one of them {', '.join(COLUMNS['audio'])}"
        )
    headers = {names: _find_columns(names, tiers) for names in {row.names for row in rows}}
    if tiers and not any(tier in names for tier in tiers for names in headers):
        log.warning("%s: has no column named %s, so --tier is ignored here", path, tiers[0])
    for name in {name for names in headers for name in names if name.lower() in _VAGUE}:
        cells = (c for row in rows for n, c in zip(row.names, row.cells, strict=False) if n == name)
        if any(cell and not _NUMBER.fullmatch(str(cell).strip()) for cell in cells):
            for names, found in headers.items():
                headers[names] = [entry for entry in found if names[entry[1][0]] != name]
    for names, found in headers.items():
        if twice := [names[places[0]] for _, places, _ in found if places[1:]]:
            raise AsrError(f"{path}: two columns are named {twice[0]}; rename one")
    for line, names, own, values in rows:
        for column, (at,), unit in headers[names]:
            if at < len(own):
                values[column] = _as_text(own[at], unit, column, path, line)
    return rows


def _rows(path: Path, options: CorpusOptions) -> Iterator[Row]:
    """Yield the rows of any format, with one for each region where they are Label Studio's."""
    records: Iterable[tuple[int | str, Record]]
    if suffix_of(path) == ".parquet":
        records = _read_parquet(path)
    elif holds_records(path, options.encoding):
        records = list(read_records(path, options.encoding))
    else:
        rows = list(_read_csv(path, options.encoding))
        if not (rows and "annotation_id" in rows[0].names):
            yield from rows
            return
        records = [(row.line, dict(zip(row.names, row.cells, strict=False))) for row in rows]
    if isinstance(records, list) and any(is_export(record) for _, record in records[:100]):
        records = read_export(path, records, audio_folders(path))
    for line, record in records:
        filled = {name: value for name, value in record.items() if value is not None}
        yield Row(line, tuple(filled), tuple(filled.values()), {})


def audio_folders(path: Path) -> list[Path]:
    """List where a manifest's paths may start: as in Common Voice, LJSpeech, FLEURS and MuST-C."""
    folder = path.absolute().parent
    below = [folder / name for name in ("wavs", "audios", "wav", "audio", f"audio/{path.stem}")]
    beside = [folder.parent / name for name in ("wav", "audio")]
    return list(filter(Path.is_dir, [folder, folder / "clips", Path.cwd(), *below, *beside]))


def _meanings(names: Sequence[str]) -> dict[str, str]:
    return {column: names[places[0]] for column, places, _ in _find_columns(tuple(names))}


@lru_cache(maxsize=256)
def _find_columns(
    header: tuple[str, ...], tiers: tuple[str, ...] = ()
) -> list[tuple[str, list[int], str]]:
    """List `(column, its positions, unit)`. Case and punctuation in a name do not count."""
    names = [re.sub(r"[\W_]", "", name.lower()) for name in header]
    for at, name in enumerate(names):  # `segment_start` is `start`, unless another column is
        if (match := _OF_SEGMENT.fullmatch(name)) and match[1] not in names:
            names[at] = match[1]
    if "onset" in names:
        names = ["end" if name == "offset" else name for name in names]
    found = []
    for column, accepted in COLUMNS.items():
        wanted = [name.replace("_", "") for name in accepted]
        if column == "text":
            wanted[:0] = [names[header.index(tier)] for tier in tiers if tier in header]
        candidates = [(name, "") for name in wanted if name in names]
        if column in _TIMES:
            endings = [(n, n.removeprefix(w)) for w in wanted for n in names if n.startswith(w)]
            candidates += [(name, "") for name, end in endings if re.fullmatch(_SECONDS, end)]
            units = [(name, _UNIT.fullmatch(end)) for name, end in endings]
            candidates += [(name, "ms" if unit[1] else unit[0]) for name, unit in units if unit]
        for name, unit in candidates[:1]:
            found.append((column, [at for at, other in enumerate(names) if other == name], unit))
    return found


def _name_ljspeech_columns(path: Path, rows: list[Row]) -> list[Row]:
    """Name `id|text` or `id|text|text as spoken`. Other toolkits put a speaker in three columns."""
    triples = [row.cells for row in rows if any(row.cells[2:3])]
    words = ([set(re.findall(r"\w+", str(c).lower())) for c in cells[1:3]] for cells in triples)
    alike = sum(3 * len(written & spoken) > len(written | spoken) for written, spoken in words)
    if 2 * alike < len(triples) or any(any(row.cells[3:]) for row in rows):
        raise AsrError(
            f"{path}: no header, and its columns are not LJSpeech's; start with a line of column "
            "names, such as path|speaker|text"
        )
    return [
        Row(line, ("path", "text"), [cells[0], *[cell for cell in cells[1:] if cell][-1:]], {})
        for line, _, cells, _ in rows
    ]


def _as_text(value: object, unit: str, column: str, path: Path, line: int | str) -> str:
    if isinstance(value, dict):  # Hugging Face's {"audio": {"path": ...}}
        value = value.get("path")
    if not isinstance(value, str) or _UNREADABLE.search(value):
        raise AsrError(f"{path}:{line}: the {column} is not plain text or a number; correct it")
    text = (value if value.isprintable() else _INVISIBLE.sub("", value)).strip()
    return f"{text} {unit}" if text and unit else text


def _read_csv(path: Path, encoding: str | None) -> Iterator[Row]:
    """Yield the rows, choosing the header line and separator that give the most known columns.

    Without a header, only FLEURS's and `|`-separated rows are read.
    """
    lines = [line.rstrip(" ") + "\n" for _, line in read_lines(path, encoding, keep_blank=True)]
    first = next((line.strip() for line in lines if line.strip()), "")
    if not first:
        raise NotACorpusError(f"{path}: the file is empty; check that it is the right one")
    best, start, delimiter, header = 0, 0, "|", []
    for number, line in enumerate(lines[: MAX_TITLE_LINES + 1], 1):
        for separator in _DELIMITERS:
            cells = next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True))
            is_split, known = len(cells) > 1 or set(line).isdisjoint(_DELIMITERS), _meanings(cells)
            is_header = is_split and ("audio" in known or {"id", "text"} <= known.keys())
            if is_header and len(known) > best:
                best, start, delimiter, header = len(known), number, separator, cells
    if not header and _FLEURS_ROW.fullmatch(first):
        delimiter, header = "\t", _FLEURS
    if not header and ("|" not in first or first.count("\t") > 1):
        return
    for number, line in enumerate(lines[: max(0, start - 1)], 1):
        filled = [cell.strip('" \n') for cell in line.split(delimiter) if cell.strip()]
        if filled[1:] and any(is_audio(Path(cell)) for cell in filled):
            raise AsrError(f"{path}:{number}: a row above the header on line {start}; move it down")
    width = max((place for place, name in enumerate(header, 1) if name.strip()), default=None)
    names = tuple(header)
    for number, cells in _records(path, lines, start, delimiter):
        if not "".join(cells).strip() or cells == header:  # files joined with `cat` repeat it
            continue
        if width and "".join(cells[width:]).strip():
            raise AsrError(
                f"{path}:{number}: {len(cells)} cells under a header of {width}; put text that "
                'holds the separator in "..."'
            )
        yield Row(number, names, cells, {})


def _records(
    path: Path, lines: list[str], start: int, delimiter: str
) -> list[tuple[int, list[str]]]:
    """Parse the records, each with its first line. A quotation never swallows later rows."""
    marks_may_be_text = delimiter in "\t|"  # as in Common Voice and LJSpeech
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    records, number = [], start + 1
    try:
        for cells in reader:
            for cell in (cell for cell in cells if "\n" in cell and delimiter in cell):
                pieces = (Path(piece.strip(' "')) for piece in re.split(f"[\n{delimiter}]", cell))
                if marks_may_be_text or any(map(is_audio, pieces)):
                    raise csv.Error("the cell runs on into the next row")
            records.append((number, cells))
            number = start + reader.line_num + 1
    except csv.Error as error:
        if not marks_may_be_text:
            raise AsrError(
                f"{path}:{number}: unbalanced quotation marks or an oversized cell ({error}); "
                'put the whole cell in "...", and double each " inside it'
            ) from None
        return [
            (number, list(map(_unquote, line.removesuffix("\n").split(delimiter))))
            for number, line in enumerate(lines[start:], start + 1)
        ]
    return records


def _unquote(cell: str) -> str:
    quoted = re.fullmatch(r'"((?:[^"]|"")*)"', cell)
    return quoted[1].replace('""', '"') if quoted else cell


def _read_parquet(path: Path) -> Iterator[tuple[str, Record]]:
    """Yield each row with its number. Audio inside the file is named, and not read.

    Ids of rows with audio follow their order, since a file is only fast to read in that order.
    """
    with parquet_errors(str(path)):
        file = open_parquet(str(path))
        names = [leaf.path for leaf in file.schema if leaf.path == leaf.name]
        audio, known, source = audio_column(file), _meanings(names), absolute(path)
        if not (audio or "audio" in known) or any(".array." in leaf.path for leaf in file.schema):
            raise AsrError(
                f"{path}: Parquet without audio files or their paths; cast the column to "
                "datasets.Audio, and save it again"
            )
        if is_inside := bool(audio and _holds_bytes(file, audio)):
            # These place the clip in a recording that it was cut from.
            places = {known.get(name) for name in ("start", "end", "duration", "channel")}
            names = [name for name in names if name not in places]
        stem = f"{path.absolute().parent.name}-{path.stem}" if path.stem.isdecimal() else path.stem
        columns = [*names, f"{audio}.path"] if audio and not is_inside else names
        batches = file.iter_batches(1024, columns=columns)
        for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
            record = {name: str(row[name]) for name in names if row[name] is not None}
            if is_inside:
                key = f"{stem}-{number:07d}-{record.get(known.get('id', ''), '')}".rstrip("-")
                record |= {"audio_filepath": f"{source}/{number}", "utterance_id": key}
            elif audio:
                record["audio_filepath"] = row[audio]
            yield f"row {number}", record


def _holds_bytes(file: Any, audio: str) -> bool:
    """Tell by the file's statistics whether it holds audio, or only paths."""
    place = [leaf.path for leaf in file.schema].index(f"{audio}.bytes")
    chunks = (file.metadata.row_group(n).column(place) for n in range(file.num_row_groups))
    return any(not c.is_stats_set or c.statistics.null_count != c.num_values for c in chunks)
