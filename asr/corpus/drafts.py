"""In a draft that `asr decode` wrote, what nobody has touched is still the model's guess."""

from bisect import bisect_left
from collections.abc import Sequence

from asr.corpus.tiers import Tier
from asr.corpus.utterance import Interval

_LEVELS = ("sentences", "utterances", "words")


def with_guesses_marked(tier: Tier, tiers: Sequence[Tier]) -> Tier:
    """A draft has a `confidence` tier. A sentence is untouched if it equals the words under it."""
    by_name = {other.name: other for other in tiers}
    for level in _LEVELS:
        speaker, found, lane = tier.name.rpartition(level)
        words = by_name.get(f"{speaker}words{lane}")
        if found and words and f"{speaker}confidence{lane}" in by_name:
            return tier._replace(intervals=_marked(tier.intervals, words.intervals))
    return tier


def _marked(sentences: Sequence[Interval], words: Sequence[Interval]) -> list[Interval]:
    timed = sorted(((word.start + (word.end or 0)) / 2, word.text) for word in words)
    marked = []
    for sentence in sentences:
        first, stop = (bisect_left(timed, (time,)) for time in (sentence.start, sentence.end or 0))
        guessed = "".join(text for _, text in timed[first:stop])
        is_same = "".join(guessed.split()) == "".join(sentence.text.split())
        marked.append(sentence._replace(is_guess=is_same and bool(guessed)))
    return marked
