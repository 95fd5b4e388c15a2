"""Sort word errors into kinds that a linguist can act on. The kinds add up to the WER's errors."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import accumulate, groupby

import regex
from rapidfuzz.distance import Levenshtein

from asr.output.scoring.edits import Pair

_MOST_JOINED = 5  # words on one side of a merge or a split
_FEWEST_DROPPED = 3  # deletions in one run of errors
# Combining accents, less the virama and kana's voicing marks; tone letters; tone numbers.
_MARKS = regex.compile(
    r"[\p{Mn}&&\p{Diacritic}--\p{ccc=8}--\p{ccc=9}]|[˥-˩ꜛꜜ⁰¹²³⁴-⁹]|(?<=\pL)\d+", regex.V1
)


class ErrorKinds:
    def __init__(self) -> None:
        self.errors = Counter[str]()  # by kind
        self.examples: dict[str, Counter[Pair]] = defaultdict(Counter)
        self.letters = Counter[Pair]()  # wrong ones, outside dropped speech
        self.words = Counter[tuple[bool, bool]]()  # by (is new, is wrong)
        self.confusions = {k: Counter[Pair]() for k in ("substitution", "deletion", "insertion")}

    def share(self, new: bool) -> float:
        """Give the percentage of the reference's words that are new, or that are not."""
        return 100 * (self.words[new, True] + self.words[new, False]) / max(self.words.total(), 1)

    def wrong(self, new: bool) -> float:
        """Give the percentage of the new words, or of the others, that are wrong."""
        return 100 * self.words[new, True] / max(self.words[new, True] + self.words[new, False], 1)


def sort_errors(alignments: Iterable[Sequence[Pair]], new_words: Container[str]) -> ErrorKinds:
    """Count each error once, as the first that fits of: dropped, spacing, marks, new and other."""
    kinds = ErrorKinds()
    for pairs in alignments:
        is_empty = not any(pair.hypothesis for pair in pairs)
        for is_wrong, group in groupby(pairs, lambda pair: pair.kind != "correct"):
            run = list(group)
            said, heard = ([word for word in side if word] for side in zip(*run, strict=True))
            kinds.words.update((word in new_words, is_wrong) for word in said)
            if not is_wrong:
                continue
            for pair in run:
                kinds.confusions[pair.kind][pair] += 1
            is_short = len("".join(said)) > 2 * len("".join(heard))
            if is_empty or (is_short and len(said) - len(heard) >= _FEWEST_DROPPED):
                kinds.errors["dropped"] += len(run)
                continue
            kinds.letters.update(_wrong_letters(said, heard))
            for kind, count, example in _sort_run(run, said, heard, new_words):
                kinds.errors[kind] += count
                kinds.examples[kind].update(filter(None, [example]))
    return kinds


def _wrong_letters(said: Sequence[str], heard: Sequence[str]) -> Iterator[Pair]:
    """Align the letters, each with its marks, and yield those that differ."""
    old, new = (regex.findall(r"\X", "".join(side)) for side in (said, heard))
    for edit in Levenshtein.editops(old, new):
        before = "" if edit.tag == "insert" else old[edit.src_pos]
        yield Pair(before, "" if edit.tag == "delete" else new[edit.dest_pos])


def _sort_run(
    run: Sequence[Pair], said: list[str], heard: list[str], new_words: Container[str]
) -> Iterator[tuple[str, int, Pair | None]]:
    """Divide a run of errors into kinds, each with its number of errors and an example.

    Within a run the alignment's pairs are arbitrary, so the sides are matched by their letters.
    `AB X` heard as `A B Y` has three errors: two of spacing, and one other.
    """
    heard_so_far = accumulate(bool(pair.hypothesis) for pair in run)
    places = [near for pair, near in zip(run, heard_so_far, strict=True) if pair.reference]
    bare_said, bare_heard = (list(map(_without_marks, side)) for side in (said, heard))
    insertions, first, used = len(run) - len(said), 0, 0
    while first < len(said):
        near, following = places[first], bare_said[first : first + _MOST_JOINED]
        for start in range(max(used, near - _MOST_JOINED), min(near + _MOST_JOINED, len(heard))):
            n, m = _same_letters(following, bare_heard[start : start + _MOST_JOINED])
            old, new = said[first : first + n], heard[start : start + m]
            if old != new:
                kind = "spacing" if "".join(old) == "".join(new) else "marks"
                extra = min(insertions, max(m - n, 0))
                yield kind, n + extra, Pair(" ".join(old), " ".join(new))
                insertions, first, used = insertions - extra, first + n, start + m
                break
        else:
            yield "new" if said[first] in new_words else "other", 1, None
            first += 1
    whole = Pair(" ".join(said), " ".join(heard)) if len(run) <= 2 and not used else None
    yield "new" if any(word in new_words for word in said) else "other", insertions, whole


def _without_marks(word: str) -> str:
    return _MARKS.sub("", unicodedata.normalize("NFD", word))


def _same_letters(said: Sequence[str], heard: Sequence[str]) -> tuple[int, int]:
    """Count the first words of each side that spell the same thing. (0, 0) if none do."""
    ends = {letters: count for count, letters in enumerate(accumulate(heard), 1) if letters}
    starts = enumerate(accumulate(said), 1)
    return next(((count, ends[letters]) for count, letters in starts if letters in ends), (0, 0))
