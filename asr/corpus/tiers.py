"""ELAN files and Praat TextGrids, whose tiers the user chooses among."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from asr.corpus.utterance import Interval
from asr.errors import AsrError
from asr.storage.textfile import read_lines

_OUR_TIER = re.compile(r"(?:(.+) - )?utterances")  # as `--per-recording` writes them


class _Tier(NamedTuple):
    name: str
    intervals: list[Interval]
    kind: str = ""  # ELAN's linguistic type
    participant: str = ""
    is_dependent: bool = False


def read_eaf(path: Path, wanted: Sequence[str], audio_name: str) -> list[Interval]:
    """Annotations without text are included: they mark speech that is yet to be transcribed."""
    eaf = _open_eaf(path)
    try:
        own = [m for m in eaf.media_descriptors if _media_name(m) == audio_name]
        sound = [m for m in eaf.media_descriptors if "audio" in m.get("MIME_TYPE", "")]
        media = [*own, *sound, *eaf.media_descriptors]
        origin = int(media[0].get("TIME_ORIGIN", 0)) if media else 0
        tiers = [
            _Tier(
                name,
                _elan_intervals(eaf, name, origin),
                attributes.get("LINGUISTIC_TYPE_REF", ""),
                attributes.get("PARTICIPANT", "").strip(),
                bool(attributes.get("PARENT_REF")),
            )
            for name, (_, _, attributes, _) in eaf.tiers.items()
        ]
    except (KeyError, ValueError, RecursionError) as error:
        raise AsrError(f"{path}: a broken reference ({error}); open and save it in ELAN") from None
    return _choose(path, tiers, wanted)


def linked_media(path: Path) -> list[str]:
    """The names, without folders, of the recordings that an ELAN file was made with."""
    return [name for name in map(_media_name, _open_eaf(path).media_descriptors) if name]


def read_textgrid(path: Path, wanted: Sequence[str], encoding: str | None) -> list[Interval]:
    from praatio.utilities.errors import PraatioException
    from praatio.utilities.textgrid_io import parseTextgridStr

    lines = [line for _, line in read_lines(path, encoding)]
    text = "\n".join([*lines[:2], "", *lines[2:], ""])  # the parser counts on Praat's blank line
    try:
        parsed = parseTextgridStr(text, includeEmptyIntervals=True)["tiers"]
        entries = [(t["name"], t["entries"]) for t in parsed if t["class"] == "IntervalTier"]
        stated = sum(map(int, re.findall(r"^\s*intervals: size = (\d+)", text, re.MULTILINE)))
        if stated > sum(len(rows) for _, rows in entries):
            raise ValueError("cut short")
        tiers = [
            _Tier(name, [Interval(label, float(a), float(b)) for a, b, label in rows if label])
            for name, rows in entries
        ]
    except (PraatioException, ValueError, LookupError, AttributeError):
        raise AsrError(f"{path}: not a whole TextGrid; save it as a text file in Praat") from None
    return _choose(path, tiers, wanted)


def _open_eaf(path: Path) -> Any:
    from pympi.Elan import Eaf

    try:
        return Eaf(str(path), suppress_version_warning=True)
    except OSError:
        raise
    except Exception:  # the library raises nothing narrower
        raise AsrError(f"{path}: not a whole ELAN file; open and save it in ELAN") from None


def _media_name(descriptor: dict[str, str]) -> str:
    url = descriptor.get("RELATIVE_MEDIA_URL") or descriptor.get("MEDIA_URL", "")
    return re.split(r"[/\\]", unquote(url))[-1]


def _elan_intervals(eaf: Any, tier: str, origin: int) -> list[Interval]:
    """Annotations that have no times of their own, such as a phrase's words, are joined."""
    aligned, referring = eaf.tiers[tier][:2]

    def slots(annotation: str) -> tuple[str, str]:
        timed, others = eaf.tiers[eaf.annotations[annotation]][:2]
        return timed[annotation][:2] if annotation in timed else slots(others[annotation][0])

    texts: dict[tuple[str, str], list[str]] = {}
    for annotation, value in [
        *((a, v[2]) for a, v in aligned.items()),
        *((a, v[1]) for a, v in referring.items()),
    ]:
        texts.setdefault(slots(annotation), []).extend(value.split())
    intervals, start = [], None
    words: list[str] = []
    for (first, last), more in texts.items():
        if eaf.timeslots[first] is not None:
            start, words = eaf.timeslots[first], []
        words += more
        if start is not None and (end := eaf.timeslots[last]) is not None:
            intervals.append(
                Interval(" ".join(words), (start + origin) / 1000, (end + origin) / 1000)
            )
    return intervals


def _choose(path: Path, tiers: list[_Tier], wanted: Sequence[str]) -> list[Interval]:
    """Unasked, only where no tier can be a translation, a gloss or a list of ids."""
    written = [tier for tier in tiers if any(interval.text for interval in tier.intervals)]
    if wanted:
        chosen = [tier for tier in tiers if any(_matches(tier, pattern) for pattern in wanted)]
    elif not (chosen := [tier for tier in written if _OUR_TIER.fullmatch(tier.name)]):
        said = set().union(*(_words(tier) for tier in written if not tier.is_dependent))
        written = [tier for tier in written if not _only_splits(tier, said)]
        chosen = written or [tier for tier in tiers if not tier.is_dependent]
        participants = {tier.participant for tier in written if not tier.is_dependent} - {""}
        if len(written) > max(1, len(participants)):
            chosen = []
    if not chosen:
        listed = ", ".join(map(_describe, written or tiers)) or "none"
        fault = (
            f"no tier is {' or '.join(wanted)}"
            if wanted
            else "it is not clear which tier is speech"
        )
        raise AsrError(f"{path}: {fault}; give --tier for each that is. Its tiers: {listed}")
    names_are_speakers = max(len(chosen), len(wanted)) > 1
    intervals = []
    for tier in chosen:
        name = tier.name.rpartition("@")[2] if names_are_speakers or "@" in tier.name else ""
        ours = _OUR_TIER.fullmatch(tier.name)
        speaker = tier.participant or (ours[1] or "" if ours else name)
        intervals += [interval._replace(speaker=speaker) for interval in tier.intervals]
    return intervals


def _words(tier: _Tier) -> set[str]:
    return set(re.findall(r"\w+", " ".join(interval.text for interval in tier.intervals).lower()))


def _only_splits(tier: _Tier, said: set[str]) -> bool:
    """Whether it repeats the phrases above it, word by word."""
    words = _words(tier)
    return tier.is_dependent and len(words & said) >= 0.8 * len(words)


def _matches(tier: _Tier, pattern: str) -> bool:
    return pattern in (tier.name, tier.kind) or fnmatchcase(tier.name.lower(), pattern.lower())


def _describe(tier: _Tier) -> str:
    example = next((interval.text for interval in tier.intervals if interval.text), "")
    return f"{tier.name} ({example[:30]!r})"
