"""Several experiments side by side: the settings that differ, and whether their errors do."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from asr.report.content import ScoredSet
from asr.report.curves import Epoch
from asr.scoring.analysis import is_mostly_unspaced
from asr.scoring.bootstrap import FEWEST_UTTERANCES
from asr.scoring.wer import Comparison, WordsById, as_characters, compare, error_rate


@dataclass(frozen=True)
class Entry:
    name: str
    settings: Mapping[str, Any]  # may have sections
    epochs: Sequence[Epoch]
    sets: Mapping[str, ScoredSet]  # those that its present model has decoded
    note: str = ""  # why it has none


@dataclass(frozen=True)
class Row:
    name: str
    rate: float
    interval: tuple[float, float]
    test: Comparison | None  # against the first row
    verdict: str


@dataclass(frozen=True)
class Table:
    set: str
    measure: str  # WER, or CER for a script without spaces
    rows: Sequence[Row]


def differing_settings(entries: Sequence[Entry]) -> dict[str, list[str]]:
    """Each entry's value of each setting in which any two differ."""
    flat = [dict(_flattened(entry.settings)) for entry in entries]
    names = {name: None for settings in flat for name in settings}
    values = {name: [settings.get(name, "–") for settings in flat] for name in names}
    return {name: row for name, row in values.items() if len(set(row)) > 1}


def paired_tests(entries: Sequence[Entry]) -> list[Table]:
    """For each set, every entry that decoded it against the first that did."""
    tables = []
    for name in {name: None for entry in entries for name in entry.sets}:
        sets = {entry.name: entry.sets[name] for entry in entries if name in entry.sets}
        first = next(iter(sets.values()))
        by_characters = is_mostly_unspaced(first.references)
        rows = [_row(label, scored, first, by_characters) for label, scored in sets.items()]
        tables.append(Table(name, "CER" if by_characters else "WER", rows))
    return tables


def _row(name: str, scored: ScoredSet, first: ScoredSet, by_characters: bool) -> Row:
    def units(words: WordsById) -> WordsById:
        return as_characters(words) if by_characters else words

    references, hypotheses = units(scored.references), units(scored.hypotheses)
    rate = error_rate(references, hypotheses)
    if scored is first:
        return Row(name, *rate, None, "the baseline")
    if scored.references != first.references:
        return Row(name, *rate, None, "not comparable: other utterances or references")
    if len(references) < FEWEST_UTTERANCES:
        return Row(name, *rate, None, "too few utterances to tell")
    test = compare(references, units(first.hypotheses), hypotheses)
    direction = "better" if test.difference < 0 else "worse"
    return Row(name, *rate, test, direction if test.significant else "no clear difference")


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}.")
        elif isinstance(value, list):
            yield prefix + name, ", ".join(map(str, value)) or "–"
        else:
            yield prefix + name, "–" if value is None else str(value)
