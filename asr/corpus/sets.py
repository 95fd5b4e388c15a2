"""Dividing and joining sets of utterances: splits, held-out speakers, and processes' shares."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from asr.base.console import log
from asr.base.errors import AsrError
from asr.corpus.audio.samples import audio_info
from asr.corpus.utterance import Utterance

_MAX_SHARE = 1 / 3  # holding out more than this costs more than unseen speakers are worth
_SPLITS = {
    "train": "train|training",
    "dev": "dev|devel|development|val|valid|validation",
    "test": "test|testing|tst|eval|evaluation",
}

_UNKNOWN_SECONDS = 10.0  # for audio that cannot be read, or that only a command gives


@lru_cache(maxsize=1024)
def split_named(name: str) -> str:
    """Return the one split that a name such as `dev-clean` or `tst2019.yaml` has, or else ""."""
    words = re.findall(r"[^\W\d_]+", name.lower())
    found = [split for split in _SPLITS if any(re.fullmatch(_SPLITS[split], w) for w in words)]
    return found[0] if len(found) == 1 else ""


def first_split(names: Iterable[str]) -> str:
    return next(filter(None, map(split_named, names)), "")


def by_split(utterances: Sequence[Utterance]) -> dict[str, list[Utterance]]:
    """Group a corpus by its splits; return nothing if it has only one.

    Utterances of no split are for training, unless others are marked for it; then under "".
    """
    groups: dict[str, list[Utterance]] = {}
    for utterance in utterances:
        groups.setdefault(utterance.split, []).append(utterance)
    if "train" not in groups and "" in groups:
        groups["train"] = groups.pop("")
    return groups if len(groups) > 1 else {}


def hold_out_speakers(
    utterances: Sequence[Utterance], share: float = 0.1
) -> tuple[list[Utterance], list[Utterance]]:
    """Return `(train, dev)`, with about `share` of the utterances in dev, in any order.

    Whole speakers are held out. Where they are too few or unlabelled, whole recordings are, and
    failing that single utterances.
    """
    if len(utterances) < 2:
        raise AsrError("too few utterances to hold any out; add more, or give --dev")
    groupings: dict[str, Callable[[Utterance], str]] = {
        "speakers": lambda u: u.recording.source if u.speaker == u.id else u.speaker,
        "recordings": lambda u: u.recording.source,
        "utterances": lambda u: u.id,
    }
    for kind, group_of in groupings.items():
        names: dict[str, str] = {}  # each group's first id, so moving the audio changes nothing
        for utterance in sorted(utterances, key=lambda utterance: utterance.id):
            names.setdefault(group_of(utterance), utterance.id)
        groups = [names[group_of(utterance)] for utterance in utterances]
        if held_out := _choose(Counter(groups), share):
            if kind != "speakers":
                log.warning("too few speakers to hold any out: dev will understate the error rate")
            break
    pairs = list(zip(utterances, groups, strict=True))
    return [u for u, g in pairs if g not in held_out], [u for u, g in pairs if g in held_out]


def _choose(sizes: Counter[str], share: float) -> set[str]:
    """Choose groups in a fixed pseudo-random order, to come near `share` of the utterances."""
    total = sizes.total()
    order = sorted(sizes, key=lambda name: hashlib.sha256(name.encode()).digest())
    chosen, count = set(), 0
    for name in order:
        if count + sizes[name] / 2 <= share * total and count + sizes[name] < total:
            chosen.add(name)
            count += sizes[name]
    smallest = min(order, key=lambda name: sizes[name])
    if not chosen and sizes[smallest] <= max(1, _MAX_SHARE * total):
        chosen.add(smallest)
    return chosen


def without_repeats(corpora: Iterable[tuple[Path, Sequence[Utterance]]]) -> list[list[Utterance]]:
    """Make ids distinct across corpora, and drop utterances that an earlier corpus also lists.

    An id that an earlier corpus has gets this one's number, as in `utt1-2`, so adding a corpus
    renames nothing. Speakers of one name are one person.
    """
    results: list[list[Utterance]] = []
    ids, earlier = set[str](), Path()
    listed: dict[tuple[object, ...], tuple[Path, Utterance]] = {}
    for number, (path, utterances) in enumerate(corpora, 1):
        for last in results[-1:]:  # not before there is another, since most corpora come alone
            ids.update(utterance.id for utterance in last)
            listed |= {_audio_of(u): (earlier, u) for u in last if u.text is not None}
        own_ids, kept, earlier = {utterance.id for utterance in utterances}, [], path
        for utterance in utterances:
            other_path, other = (listed and listed.get(_audio_of(utterance))) or (path, None)
            if other and (other.text or "").split() != (utterance.text or "").split():
                raise AsrError(
                    f"{path}: {utterance.id} is the same audio as {other.id} of {other_path}, with "
                    "another text; leave it out of one of them"
                )
            if other is None:
                is_taken = utterance.id in ids
                kept.append(_renamed(utterance, number, ids, own_ids) if is_taken else utterance)
        results.append(kept)
    return results


def joined(corpora: Iterable[Sequence[Utterance]]) -> list[Utterance]:
    return sorted((u for corpus in corpora for u in corpus), key=lambda utterance: utterance.id)


def _audio_of(u: Utterance) -> tuple[object, ...]:
    audio = u.recording if u.recording.source else (u.id, u.text)
    return audio, u.start, u.end, u.split, u.text_only and u.id


def _renamed(utterance: Utterance, number: int, taken: set[str], own: set[str]) -> Utterance:
    key = utterance.id
    while key in taken or key in own:
        key += f"-{number}"
    own.add(key)
    has_speaker = utterance.speaker != utterance.id
    return replace(utterance, id=key, speaker=utterance.speaker if has_speaker else key)


def seconds_of(utterance: Utterance) -> float:
    if utterance.end is not None:
        return utterance.end - utterance.start
    try:
        is_file = not utterance.recording.is_command
        return audio_info(utterance.recording).seconds if is_file else _UNKNOWN_SECONDS
    except AsrError:
        return _UNKNOWN_SECONDS


def linked_groups(
    utterances: Sequence[Utterance], keys: Callable[[Utterance], Iterable[Hashable]]
) -> list[list[Utterance]]:
    """Group the utterances that have a key in common, in their order."""
    leaders = list(range(len(utterances)))

    def leader(place: int) -> int:
        while leaders[place] != place:
            leaders[place] = leaders[leaders[place]]
            place = leaders[place]
        return place

    first_with: dict[Hashable, int] = {}
    for place, utterance in enumerate(utterances):
        for key in keys(utterance):
            leaders[leader(place)] = leader(first_with.setdefault(key, place))
    groups = defaultdict(list)
    for place, utterance in enumerate(utterances):
        groups[leader(place)].append(utterance)
    return list(groups.values())


def share_out(groups: Sequence[Sequence[Utterance]], count: int) -> list[set[str]]:
    """Divide the ids into `count` shares. The longest group goes first, to the smallest share."""
    lengths = [sum(map(seconds_of, group)) if count > 1 else 0.0 for group in groups]
    shares: list[set[str]] = [set() for _ in range(count)]
    totals = [0.0] * count
    for place in sorted(range(len(groups)), key=lambda place: -lengths[place]):
        smallest = totals.index(min(totals))
        shares[smallest].update(utterance.id for utterance in groups[place])
        totals[smallest] += lengths[place]
    return shares
