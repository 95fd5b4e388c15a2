"""Where a speaker's turns and sentences end."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise

from asr.corpus.text.normalize import ends_sentence
from asr.output.transcript import Word, times_of

SENTENCE_PAUSE_SECONDS = 0.5
LONGEST_SENTENCE_SECONDS = 15.0


def sentence_places(words: Sequence[Word]) -> list[list[int]]:
    """List each sentence's word indices, which have gaps where people talk at once.

    A sentence ends with its speaker's turn. Within a turn, written punctuation decides if the words
    have any, and otherwise pauses do.
    """
    stops = _full_stops(words)
    found: list[list[int]] = []
    for turn in turns_of(words):
        cuts = [
            number
            for number, (before, after) in enumerate(pairwise(turn), 1)
            if (before in stops if stops else _is_long_pause(words[before], words[after]))
        ]
        for first, stop in pairwise([0, *cuts, len(turn)]):
            found += [turn[first:stop]] if stops else _shortened(turn[first:stop], words)
    return sorted(found)


def pause_between(before: Word, after: Word) -> float:
    if before.end is None or after.start is None:
        return 0.0
    return max(0.0, round(after.start - before.end, 3))


def cut_score(pause: float, before: int, after: int) -> float:
    """Score a cut: higher at a longer pause, and with more even numbers of words each side."""
    return (pause + 0.05) * before * after  # the constant lets evenness decide without any pause


def _is_long_pause(before: Word, after: Word) -> bool:
    return after.written != "" and pause_between(before, after) >= SENTENCE_PAUSE_SECONDS


def _full_stops(words: Sequence[Word]) -> set[int]:
    """Find the index of the last word of each written token that ends a sentence."""
    tokens = [(n, word.written or word.text) for n, word in enumerate(words) if word.written != ""]
    cased = any(label[:1].isupper() for _, label in tokens)
    return {
        stop - 1
        for (_, label), (stop, following) in pairwise([*tokens, (len(words), "")])
        if ends_sentence(label, following, cased=cased)
    }


def turns_of(words: Sequence[Word]) -> Iterator[list[int]]:
    """Yield each turn's word indices. A turn ends where someone else says a whole word."""
    by_speaker: dict[str | None, list[int]] = {}
    for place, word in enumerate(words):
        by_speaker.setdefault(word.speaker, []).append(place)
    spans = sorted((start, end) for start, end, _ in times_of(words))

    def is_interrupted(before: Word, after: Word) -> bool:
        if before.end is None or after.start is None:
            return True
        first, stop = (bisect_left(spans, (time - 1e-3,)) for time in (before.end, after.start))
        return any(spans[n][1] <= after.start + 1e-3 for n in range(first, stop))

    for places in by_speaker.values():
        cuts = [
            number
            for number, (before, after) in enumerate(pairwise(places), 1)
            if after > before + 1 and is_interrupted(words[before], words[after])
        ]
        yield from (places[first:stop] for first, stop in pairwise([0, *cuts, len(places)]))


def _shortened(places: list[int], words: Sequence[Word]) -> list[list[int]]:
    """Cut at the best pauses until no part is too long for a sentence."""
    timed = times_of([words[place] for place in places])
    cuts = [cut for cut in range(1, len(places)) if words[places[cut]].written != ""]
    if not (timed and cuts) or timed[-1][1] - timed[0][0] <= LONGEST_SENTENCE_SECONDS:
        return [places]

    def score(cut: int) -> float:
        pause = pause_between(words[places[cut - 1]], words[places[cut]])
        return cut_score(pause, cut, len(places) - cut)

    cut = max(cuts, key=score)
    return _shortened(places[:cut], words) + _shortened(places[cut:], words)
