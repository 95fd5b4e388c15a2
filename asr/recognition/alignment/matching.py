"""Matches one window's scores with a long text: which items are said in it, and when."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from asr.hmm.alignment import Alignment
from asr.hmm.gmm.mixtures import is_speech, shortfall
from asr.hmm.graph.transcript import (
    Item,
    Pronunciations,
    every_word,
    readings,
    transcript_graph,
    variants,
)
from asr.hmm.phones import NUM_SPECIAL_UNITS, STATES_PER_PHONE, UNKNOWN_UNIT, split_stress
from asr.hmm.search.viterbi import AlignmentFailure, align
from asr.hmm.tree import Tree
from asr.output.transcript import Word
from asr.recognition.alignment.spotting import Gap, Run, spot
from asr.recognition.decoding.decoder import timed_words
from asr.recognition.model.directory import Model

_REACH = 1200  # phones of the text that a window is matched with, about thrice what it can say
_LEAD = 150  # phones before a located place at which the reach begins
_ANCHOR = 30  # phones in a run that is an anchor; a shorter one may match by chance
_LOST = 200  # frames of speech without an anchor, after which the whole text is searched
_FREE = 150  # frames at the end of a window in which a run may stop at no cost
_MAX_BACKTRACK = 12  # items outside anchors that are looked for again after a gap
_ORDER = 4  # phones in an n-gram of `PhoneIndex`
_COMMON = 2000  # an n-gram that occurs more often says little, and would be slow to count
_DRIFT = 80  # phones by which the speech and the text may drift apart
_NEAR_TIE = 0.6
_MIN_FRAMES = 2  # a phone that is best for fewer is a flicker


class Window(NamedTuple):
    start: int  # frame of the recording
    frames: np.ndarray  # from `FrontEnd.frames`: the context, then the window's own
    context: int  # how many of `frames` come before `start`
    active: np.ndarray  # voice activity in its own frames: False in long silence or steady noise
    is_last: bool


class _Acoustics(NamedTuple):
    ratios: np.ndarray  # [frames, pdfs]
    filler: np.ndarray
    speech: np.ndarray
    is_last: bool


class Tolerance(NamedTuple):
    """The costs that decide when text and audio are taken to disagree."""

    filler: float
    """Speech with no text scores this share of each frame's best log-likelihood ratio."""
    gaps: tuple[Gap, ...]


class Found(NamedTuple):
    """An item of the text, with the frames in which it was said."""

    place: int  # among the items
    words: list[Word]
    start: int  # frames of the recording
    end: int
    anchored: bool  # whether its run is an anchor, too long to match by chance


class Match(NamedTuple):
    """What was found in one window. Frames count from the window's start, except in `found`."""

    found: list[Found]
    runs: list[tuple[Run, Alignment]]
    speech: np.ndarray  # for each frame, whether a word is said there or seems to be
    shortfall: np.ndarray  # nats by which each frame's pdf is below the best; NaN in a pause
    lost_from: int | None  # the start of much speech, up to the window's end, with no anchor


class Chain:
    """The items found so far, and their longest subsequence that is in the order of the text.

    The text is searched backwards too when the place is lost. So a passage that is quoted early, or
    that matches by chance, misleads only until the right place is found again, and is not in it.
    """

    def __init__(self) -> None:
        self.found: list[Found] = []
        self._places: list[int] = []  # of the last item of the best chain of each length
        self._indices: list[int] = []  # of the same, in `found`
        self._before: list[int] = []

    def add(self, item: Found) -> None:
        length = bisect_left(self._places, item.place)
        self._places[length : length + 1] = [item.place]
        self._indices[length : length + 1] = [len(self.found)]
        self._before.append(self._indices[length - 1] if length else -1)
        self.found.append(item)

    def score(self, place: int) -> float:
        """Rank a passage's repeat by the items found before `place`, less half those missed."""
        length = bisect_left(self._places, place)
        return length - (place - length) / 2

    def longest(self) -> list[Found]:
        """Return the longest chain in text order. An item found twice has its later time."""
        chain, index = [], self._indices[-1] if self.found else -1
        while index >= 0:
            chain.append(self.found[index])
            index = self._before[index]
        return chain[::-1]


class PhoneIndex:
    """Locates speech in a long text, by the phone n-grams that the two share."""

    def __init__(self, units: np.ndarray, tree: Tree) -> None:
        """Index the text's `units`, which are numbered as in the tree's phone set."""
        first: dict[str, int] = {}
        names = (split_stress(unit)[0] for unit in tree.phone_set.units)
        self._unstressed = np.array([first.setdefault(name, n) for n, name in enumerate(names)])
        self._unit_of_pdf = self._unstressed[_units_of_pdfs(tree)]
        ngrams = self._ngrams(self._unstressed[units])
        self._places = np.argsort(ngrams, kind="stable")
        self._sorted = ngrams[self._places]

    def locate(self, best_pdfs: np.ndarray) -> list[int]:
        """Return likely offsets into the text's phones, given the best pdf of each frame of speech.

        An n-gram at phone 12 of the speech and phone 512 of the text is a vote for 500, and a rare
        one counts for more. The offset with most votes comes first, then any with nearly as many.
        """
        ngrams = self._ngrams(self._heard(best_pdfs))
        low, high = (np.searchsorted(self._sorted, ngrams, side) for side in ("left", "right"))
        useful = np.flatnonzero((low < high) & (high - low <= _COMMON))
        if not len(useful):
            return []
        offsets = np.concatenate([self._places[low[n] : high[n]] - n for n in useful])
        counts, order = (high - low)[useful], offsets.argsort()
        weights = np.repeat(np.log1p(len(self._sorted) / counts), counts)
        offsets, total = offsets[order], np.append(0, weights[order].cumsum())
        votes = total[offsets.searchsorted(offsets + _DRIFT)] - total[:-1]
        best = np.flatnonzero(votes >= _NEAR_TIE * votes.max())
        peaks = np.split(best, 1 + np.flatnonzero(np.diff(offsets[best]) >= _DRIFT))
        tops = sorted((peak[votes[peak].argmax()] for peak in peaks), key=lambda top: -votes[top])
        return [max(0, int(offsets[top])) for top in tops]

    def _heard(self, best_pdfs: np.ndarray) -> np.ndarray:
        """Collapse each frame's best pdf into a sequence of units, without silence or flickers."""
        units = self._unit_of_pdf[best_pdfs]
        starts = np.flatnonzero(np.diff(units, prepend=-1))
        units = units[starts[np.diff(starts, append=len(units)) >= _MIN_FRAMES]]
        return units[(np.diff(units, prepend=-1) != 0) & (units >= NUM_SPECIAL_UNITS)]

    def _ngrams(self, units: np.ndarray) -> np.ndarray:
        """Encode the n-gram that begins at each phone as one integer."""
        if len(units) < _ORDER:
            return np.empty(0, np.int64)
        digits = len(self._unstressed) ** np.arange(_ORDER, dtype=np.int64)
        return np.lib.stride_tricks.sliding_window_view(units, _ORDER) @ digits


def _units_of_pdfs(tree: Tree) -> np.ndarray:
    """Map each pdf to a unit whose tree roots lead to it."""
    units = np.zeros(tree.num_pdfs, np.int64)
    for unit, roots in enumerate(tree.roots):
        links = roots.tolist()
        while links:
            link = links.pop()
            if link < 0:
                units[~link] = unit
            else:
                links += tree.splits[link, 1:].tolist()
    return units


class Matcher:
    """Matches a recording's windows in turn. `chain` has the items that were kept."""

    def __init__(
        self, model: Model, items: Sequence[Item], lexicon: Pronunciations, tolerance: Tolerance
    ) -> None:
        self._model, self._items, self._lexicon = model, items, lexicon
        self._tolerance, self.chain = tolerance, Chain()
        self._cursor = 0  # the item that is expected next
        self._offsets = np.cumsum([0, *(len(self._units(item)) for item in items)])
        unknown = model.tree.phone_set.encode([UNKNOWN_UNIT])
        self._unknown_pdfs = model.tree.pdfs(np.array([[0, *unknown, 0]]))[0]

    def match(self, scores: np.ndarray, window: Window) -> Match:
        """Match the `scores` of the window's own frames, which are modified."""
        log_priors = self._model.network.log_priors
        # log p(frame | pdf) / p(frame): near 0 where the network is unsure, whatever the model.
        ratios = scores + np.float32(self._model.search.prior_scale - 1) * log_priors
        silence = ratios[:, :STATES_PER_PHONE]
        filler = np.maximum(self._tolerance.filler * ratios.max(axis=1), silence.max(axis=1))
        speech = window.active & (np.exp(silence + log_priors[:STATES_PER_PHONE]).sum(axis=1) < 0.5)
        # A word with no pronunciation may sound like anything but a pause.
        unknown = np.where(speech, filler, filler - 2)[:, None]
        scores[:, self._unknown_pdfs] = unknown + (scores.max(axis=1) - ratios.max(axis=1))[:, None]
        ratios[:, self._unknown_pdfs] = unknown

        audio = _Acoustics(ratios, filler, speech, window.is_last)
        runs = self._spot(audio, self._cursor, 0, len(ratios))
        runs = self._search_gaps(runs, audio, 0, len(ratios))
        tail = max((run.end for run in runs if self._is_anchor(run)), default=0)
        lost_from = tail if speech[tail:].sum() >= _LOST else None
        return self._aligned(runs, scores, speech, window)._replace(lost_from=lost_from)

    def keep(self, items: Sequence[Found], in_run: bool) -> None:
        """Add `items` to the chain and expect the next. In a gap, back up over chance matches."""
        for item in items:
            self.chain.add(item)
        found, count = self.chain.found, len(self.chain.found)
        fewest = count if in_run else max(0, count - _MAX_BACKTRACK)
        while count > fewest and not found[count - 1].anchored:
            count -= 1
        self._cursor = found[count - 1].place + 1 if count else 0

    def _spot(self, audio: _Acoustics, first: int, low: int, high: int) -> list[Run]:
        """Find runs in frames `low:high`, among the items within reach of item `first`."""
        stop = max(first + 1, self._item_at(self._offsets[first] + _REACH))
        if not (items := self._items[first:stop]):
            return []
        audio_ends = audio.is_last or high < len(audio.ratios)
        runs = spot(
            transcript_graph(items, self._lexicon, self._model.tree),
            audio.ratios[low:high],
            audio.filler[low:high],
            self._tolerance.gaps,
            free_after=None if audio_ends else high - low - _FREE,
            text_goes_on=stop < len(self._items),
        )
        return [Run(r.first + first, r.stop + first, r.start + low, r.end + low) for r in runs]

    def _search_gaps(self, runs: list[Run], audio: _Acoustics, low: int, high: int) -> list[Run]:
        """Search the whole text for speech between the anchors of `runs`. Return all runs."""
        result = []
        for anchor in [*filter(self._is_anchor, runs), None]:
            stop = anchor.start if anchor else high
            between = [run for run in runs if low <= run.start < stop]
            if audio.speech[low:stop].sum() >= _LOST:
                for item in self._locate(audio.ratios[low:stop].argmax(axis=1)):
                    others = self._spot(audio, item, low, stop)
                    if any(map(self._is_anchor, others)):
                        between = self._search_gaps(others, audio, low, stop)
                        break
            result += [*between, anchor] if anchor else between
            low = anchor.end if anchor else high
        return result

    def _locate(self, best_pdfs: np.ndarray) -> list[int]:
        """Return the items to retry from; none if the speech is where it was already looked for."""
        if not (phones := self._index.locate(best_pdfs)):
            return []
        likeliest = max(phones, key=lambda phone: self.chain.score(self._item_at(phone)))
        if 0 <= likeliest - self._offsets[self._cursor] < _REACH // 2:
            return []
        return [self._item_at(max(0, p - _LEAD)) for p in dict.fromkeys([likeliest, phones[0]])]

    def _aligned(
        self, runs: list[Run], scores: np.ndarray, speech: np.ndarray, window: Window
    ) -> Match:
        """Force-align each run, to get word times and the misfit of each frame."""
        tree, found, aligned = self._model.tree, [], []
        chosen = scores[:, :STATES_PER_PHONE].argmax(axis=1)  # a gap is silence to a whole text
        for run in runs:
            items, frames = self._items[run.first : run.stop], slice(run.start, run.end)
            try:
                alignment = align(items, self._lexicon, tree, scores[frames])
            except AlignmentFailure:  # it fits so badly that the beam lost it
                continue
            aligned.append((run, alignment))
            chosen[frames] = tree.labels(alignment)
            speech[frames] = is_speech(chosen[frames])
            found += self._found(run, alignment, window.start + run.start)
        nats, counts = shortfall(scores, chosen)
        counts &= (is_speech(chosen) | window.active) & ~np.isin(chosen, self._unknown_pdfs)
        return Match(found, aligned, speech, np.where(counts, nats, np.nan), None)

    def _found(self, run: Run, alignment: Alignment, start: int) -> list[Found]:
        every, rows = every_word(self._items[run.first : run.stop]), alignment.word_rows()
        places, texts = zip(*(every[alignment.words[r[0]]] for r in rows), strict=True)
        words = timed_words(texts, alignment, self._model.tree.phone_set, start)
        edges, anchored = (start + alignment.boundaries()).tolist(), self._is_anchor(run)
        bounds = np.searchsorted(places, np.arange(run.stop - run.first + 1)).tolist()
        return [
            Found(place, words[a:b], edges[rows[a][0]], edges[rows[b - 1][-1] + 1], anchored)
            for place, a, b in zip(range(run.first, run.stop), bounds, bounds[1:], strict=False)
        ]

    @cached_property
    def _index(self) -> PhoneIndex:
        ids = self._model.tree.phone_set.unit_ids
        units = [ids[unit] for item in self._items for unit in self._units(item)]
        return PhoneIndex(np.array(units), self._model.tree)

    def _units(self, item: Item) -> list[str]:
        """Return the units of an item's first reading and first pronunciations."""
        return [u for word in readings(item)[0] for u in variants(word, self._lexicon)[0].phones]

    def _item_at(self, phone: int) -> int:
        return int(np.searchsorted(self._offsets, phone, "right")) - 1

    def _is_anchor(self, run: Run) -> bool:
        return bool(self._offsets[run.stop] - self._offsets[run.first] >= _ANCHOR)
