"""Several experiments side by side: the settings that differ, and whether their errors do."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from asr.output.report.accuracy import Leak, ScoredSet
from asr.output.report.curves import Epoch
from asr.output.scoring import wer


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
    interval: tuple[float, float] | None
    test: wer.Comparison | None  # against the first row
    verdict: str


@dataclass(frozen=True)
class Table:
    set: str
    measure: str  # WER or CER
    rows: Sequence[Row]
    note: str = ""  # on the utterances that are left out


def differing_settings(entries: Sequence[Entry]) -> dict[str, list[str]]:
    """List each entry's value of each setting in which any two differ."""
    flat = [dict(_flattened(entry.settings)) for entry in entries]
    names = {name: None for settings in flat for name in settings}
    values = {name: [settings.get(name, "–") for settings in flat] for name in names}
    return {name: row for name, row in values.items() if len(set(row)) > 1}


def paired_tests(entries: Sequence[Entry]) -> list[Table]:
    """Test every entry against the first that decoded the same set, by WER and by CER.

    An utterance that any entry's LM text holds would show as a gain, so it is left out for all.
    """
    tables = []
    for name in {name: None for entry in entries for name in entry.sets}:
        sets = {entry.name: entry.sets[name] for entry in entries if name in entry.sets}
        leaked = {key for scored in sets.values() for key in scored.leak.ids}
        note = ""
        if leaked and all(scored.references.keys() - leaked for scored in sets.values()):
            sets = {label: _without_leak(scored, leaked) for label, scored in sets.items()}
            note = f"Utterances left out of every row, since an LM's text holds them: {len(leaked)}"
        first = next(iter(sets.values()))
        is_unspaced = wer.is_mostly_unspaced(first.references)
        for measure in ("CER", "WER") if is_unspaced else ("WER", "CER"):
            rows = [_row(label, scored, first, measure == "CER") for label, scored in sets.items()]
            tables.append(Table(name, measure, rows, note))
    return tables


def _without_leak(scored: ScoredSet, leaked: set[str]) -> ScoredSet:
    return replace(scored.without(leaked), leak=Leak() if scored.leak.ids else scored.leak)


def _row(name: str, scored: ScoredSet, first: ScoredSet, by_characters: bool) -> Row:
    def units(words: wer.WordsById) -> wer.WordsById:
        return wer.as_characters(words) if by_characters else words

    references, hypotheses = units(scored.references), units(scored.hypotheses)
    value, interval = wer.error_rate(references, hypotheses)
    rate = value, interval if len(references) >= wer.FEWEST_UTTERANCES else None
    if scored.leak.count:
        return Row(name, *rate, None, f"too good: its LM's text holds {scored.leak.count} of these")
    if scored is first:
        return Row(name, *rate, None, "the baseline")
    if first.leak.count:
        return Row(name, *rate, None, "not comparable: the baseline's LM text holds some of these")
    if scored.references != first.references:
        return Row(name, *rate, None, "not comparable: other utterances or references")
    if len(references) < wer.FEWEST_UTTERANCES:
        return Row(name, *rate, None, "too few utterances to tell")
    test = wer.compare(references, units(first.hypotheses), hypotheses)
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
