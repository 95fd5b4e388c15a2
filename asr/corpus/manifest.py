"""A manifest: a table or a list of records, with an utterance in each."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from asr.base.errors import AsrError
from asr.base.storage.textfile import read_lines
from asr.corpus.annotations import read_plain
from asr.corpus.audio.recording import Recording
from asr.corpus.columns import COLUMNS, Row, audio_folders, read_columns
from asr.corpus.lhotse import lhotse_kind, read_lhotse
from asr.corpus.options import CorpusOptions
from asr.corpus.paths import as_id, file_ids, locate, locate_audio, suffix_of
from asr.corpus.records import YAML
from asr.corpus.sets import split_named
from asr.corpus.utterance import (
    NotACorpusError,
    Utterance,
    parse_channel,
    parse_seconds,
    parse_span,
)

MANIFESTS = (".csv", ".tsv", ".psv", ".jsonl", ".ndjson", ".json", *YAML, ".parquet")  # best first
_Finder = Callable[[str], str]  # from a cell to its audio file


def read_manifest(path: Path, options: CorpusOptions, *, need_text: bool) -> list[Utterance]:
    """Read a manifest in any format. Utterances keep its order."""
    if suffix_of(path) != ".parquet" and (kind := lhotse_kind(path)):
        return read_lhotse(path, kind, options, need_text)
    rows, bases = read_columns(path, options), audio_folders(path)
    find = cache(partial(locate_audio, bases=bases))
    if not any("audio" in row.values for row in rows):  # the ids name the files
        for row in rows:
            row.values["audio"] = row.values.get("id", "")
        named = (find(row.values["audio"]) for row in rows[:100])
        if not (options.text_only or any(map(os.path.isfile, named))):
            names = ", ".join(COLUMNS["audio"])
            raise NotACorpusError(f"{path}: no audio; give its column one of the names {names}")
    if need_text and not any("text" in row.values or row.values.get("text file") for row in rows):
        _add_parallel_text(path, rows, options)
    # Where no row has a start, a duration only describes the file, and is often rounded.
    if not any(row.values.get("start") for row in rows):
        for row in rows:
            row.values.pop("duration", None)
    utterances = [_parse_row(r.values, f"{path}:{r.line}", find, bases, options) for r in rows]
    _check_times_were_found(path, rows, utterances)
    utterances = _fill_names(utterances)
    firsts: dict[str, Row] = {}
    for row, utterance in zip(rows, utterances, strict=True):
        if (first := firsts.setdefault(utterance.id, row)) is not row:
            raise AsrError(
                f"{path}:{row.line}: {utterance.id} is also on {first.place}; remove one, or give "
                "each row its own id"
            )
    return utterances


def _add_parallel_text(path: Path, rows: Sequence[Row], options: CorpusOptions) -> None:
    """Take each row's text from its line of the file that `--text-suffix` names, as in MuST-C."""
    others = [p for p in sorted(path.parent.glob("[!.]*")) if p.stem == path.stem and p != path]
    texts = {p.suffix: p for p in others if suffix_of(p) not in MANIFESTS and p.is_file()}
    if not (chosen := texts.get(f".{(options.text_suffix or '').lstrip('.')}")):
        cells = zip(rows[0].names, rows[0].cells, strict=False)
        listed = ", ".join(f"{name} ({str(cell)[:30]!r})" for name, cell in cells)
        files = f"; or their file with --text-suffix: {' '.join(texts)}" if texts else ""
        raise NotACorpusError(
            f"{path}: no transcripts; name their column with --tier: {listed}{files}"
        )
    lines = [line.strip() for _, line in read_lines(chosen, options.encoding, keep_blank=True)]
    while len(lines) > len(rows) and not lines[-1]:
        lines.pop()
    if len(lines) != len(rows):
        raise AsrError(
            f"{chosen}: {len(lines)} lines for the {len(rows)} rows of {path.name}; give "
            "each row one line"
        )
    for row, line in zip(rows, lines, strict=True):
        row.values["text"] = line


def _parse_row(
    row: dict[str, str], place: str, find: _Finder, bases: list[Path], options: CorpusOptions
) -> Utterance:
    """Parse a row. The id and the speaker are "" where it has none."""
    if not row.get("audio") and not row.get("id"):
        raise AsrError(f"{place}: the row names no audio file; add its `path`, or remove the row")
    source = find(row["audio"]) if row.get("audio") else ""
    channel = parse_channel(row["channel"], place) if row.get("channel") else None
    start, end = parse_span(row.get("start", ""), row.get("end", ""), place)
    if row.get("duration") and not row.get("end"):
        duration = parse_seconds(row["duration"], place)
        if duration < 0:
            raise AsrError(f"{place}: a duration of {row['duration']}; write its length in seconds")
        end = round(start + duration, 6)
    key, speaker = as_id(row.get("id", "")), as_id(row.get("speaker", ""))
    text, fault = row.get("text"), None
    if not text and row.get("text file"):
        try:
            file = Path(locate(row["text file"], bases))
            text = " ".join(i.text for i in read_plain(file, Path(source), options.encoding))
        except (AsrError, OSError) as error:
            text, fault = None, str(error)
    recording, split = Recording(source, channel=channel), split_named(row.get("split", ""))
    return Utterance(key, recording, speaker or key, text, start, end, fault, split=split)


def _check_times_were_found(
    path: Path, rows: Sequence[Row], utterances: Sequence[Utterance]
) -> None:
    """Refuse two texts that both run to the end of one recording, if a column may hold times."""
    firsts: dict[Recording, int] = {}
    for place, utterance in enumerate(utterances):
        if utterance.end is None and utterance.recording.source:
            first, row = firsts.setdefault(utterance.recording, place), rows[place]
            if utterances[first].text != utterance.text and (names := row.other_numbers()):
                raise AsrError(
                    f"{path}:{row.line}: {rows[first].place} has other text for the same "
                    f"audio; if times are among the columns {names}, name them start and end, in "
                    "seconds"
                )


def _fill_names(utterances: Sequence[Utterance]) -> list[Utterance]:
    """Name rows after their file, and after their channel and start where they share it."""
    uses = Counter(utterance.recording.source for utterance in utterances if not utterance.id)
    names = dict(zip(uses, file_ids(list(uses)), strict=True))

    def named(utterance: Utterance) -> Utterance:
        source, channel = utterance.recording.source, utterance.recording.channel
        key, is_shared = names[source], uses[source] > 1
        if is_shared and channel is not None:
            key += f"-c{channel}"
        if is_shared and (utterance.start or utterance.end is not None):
            key += f"-{round(1000 * utterance.start):08d}"
        return replace(utterance, id=key, speaker=utterance.speaker or key)

    return [utterance if utterance.id else named(utterance) for utterance in utterances]
