"""From the n-grams of an ARPA file, in any order and spelling, to a trie.

Normalisation may merge words (`The` and `the`). An n-gram then stands for several *variants*, each
with a share: the product of its words' shares of their merged unigram probabilities. With s(H) the
total share of the variants that the file lists,

    p(W | H) = sum over listed hw of s(h) p(w | h) / s(H)  +  (1 - s(HW) / s(H)) bo(H) p(W | H')

so variants that are not listed still get their back-off mass. The weights are then renormalised.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from asr.base.compiled import kernel
from asr.language.lm.arpa_scanner import BATCH_NGRAMS, LOG10_ZERO, Entries, Scanner
from asr.language.lm.builder import NO_MASS, TrieBuilder, distinct, pack, unpack
from asr.language.lm.ngram import BOS, EOS, Trie, find_child

LN_10 = math.log(10)
_MISSING, _UNUSABLE = -1, -2  # in place of a history's node


class _Level(NamedTuple):
    """One order's n-grams. A column that is not needed is empty."""

    parent: np.ndarray
    word: np.ndarray
    log_prob: np.ndarray
    backoff: np.ndarray
    share: np.ndarray


class TrieLoader:
    """Builds a trie from an ARPA file's sections, in order."""

    def __init__(
        self, words: Sequence[str], word_ids: np.ndarray, unigrams: Entries, counts: Sequence[int]
    ) -> None:
        """Load the unigrams. `word_ids` has the id in `words` of each, or -1 to leave it out."""
        self._words, self._word_ids, self._counts = words, word_ids, counts
        self._bos, self._eos = words.index(BOS), words.index(EOS)
        self._builder = TrieBuilder([len(words), *counts[1:]])
        self._orphans: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

        kept = word_ids >= 0
        ids = word_ids[kept]
        mass = np.maximum(10.0 ** unigrams.log_prob.astype(np.float64), 1e-30)
        self._word_share = np.where(kept, mass, 0)
        self._word_share[kept] /= np.bincount(ids, mass[kept])[ids]
        self._merging = bool(np.bincount(ids).max() > 1)
        self._changed = self._merging or not kept.all()
        self._history_share = np.ones(len(words), np.float32)

        log_probs = np.full(len(words), -np.inf)
        np.logaddexp.at(log_probs, ids, _natural(unigrams.log_prob[kept]))
        log_probs[self._bos] = -np.inf
        if not kept.all():
            log_probs -= np.logaddexp.reduce(log_probs)
        backoffs = np.full(len(words), -np.inf)
        weighted = _natural(unigrams.backoff[kept]) + np.log(self._word_share[kept])
        np.logaddexp.at(backoffs, ids, weighted)
        backoffs[np.bincount(ids, minlength=len(words)) == 0] = 0.0
        backoffs[self._eos] = 0.0
        self._builder.add_level(np.zeros(len(words)), np.arange(len(words)), log_probs, backoffs)

    def add_section(self, order: int, batches: Iterable[Entries], scanner: Scanner) -> None:
        """Add one order, from `batches` of no more n-grams than the header announced."""
        level = self._collect(order, batches)
        _sort(level)
        if self._merging:
            size = _merge_variants(level)
            level = _Level(*(column[:size] for column in level))
        else:
            self._refuse_repeats(level, order, scanner)
        backoffs = level.backoff if order < len(self._counts) else 0.0
        nodes = self._builder.add_level(level.parent, level.word, level.log_prob, backoffs)
        if self._merging:
            self._add_unlisted_variants(level, self._builder.arrays.log_prob[nodes])
            self._history_share = level.share
        if self._changed:
            self._builder.renormalise()

    def finish(self) -> Trie:
        """Return the trie, with the *orphans*: the n-grams whose history the file does not list.

        Prefixes that are missing get the probability that backing off gives them, and a back-off
        weight of one, so that they change nothing.
        """
        trie, highest = self._builder.trie, len(self._counts)
        if not self._orphans:
            return trie
        ngrams, log_probs, backoffs = map(np.concatenate, zip(*self._orphans, strict=True))
        lengths = (ngrams >= 0).sum(axis=1)  # each row is padded with -1 to the highest order
        builder = TrieBuilder((np.diff(trie.order_start)[1:] + len(ngrams)).tolist())
        arrays = builder.arrays
        moved = np.zeros(1, np.int64)  # where the old nodes of the order above are now
        reached = np.zeros(len(ngrams), np.int64)  # the node of each orphan's words so far
        for order in range(1, highest + 1):
            old, going_on, ending = trie.level(order), lengths >= order, lengths == order
            old_keys = pack(moved[trie.parents(order)], trie.word[old])
            new_keys = pack(reached[going_on], ngrams[going_on, order - 1])
            keys = distinct([old_keys, new_keys])
            parents, words = unpack(keys)
            level = builder.add_level(parents, words, np.nan)
            moved = level.start + np.searchsorted(keys, old_keys)
            reached[going_on] = level.start + np.searchsorted(keys, new_keys)
            added = reached[ending]
            arrays.log_prob[moved], arrays.log_prob[added] = trie.log_prob[old], log_probs[ending]
            if order < highest:
                arrays.backoff[moved], arrays.backoff[added] = trie.backoff[old], backoffs[ending]
            blank = np.flatnonzero(np.isnan(arrays.log_prob[level]))
            arrays.log_prob[level.start + blank] = builder.backed_off(parents[blank], words[blank])
        return builder.trie

    def _collect(self, order: int, batches: Iterable[Entries]) -> _Level:
        """Gather the n-grams whose history is in the trie. Keep the others for `finish`."""
        room = self._counts[order - 1]
        arrays = self._builder.arrays
        start = arrays.order_start[order]
        level = _Level(  # where it can, straight into the builder's arrays
            np.empty(room, np.int32),
            arrays.word[start : start + room],
            arrays.log_prob[start : start + room],
            arrays.backoff[start : start + (room if order < len(self._counts) else 0)],
            np.empty(room if self._merging else 0, np.float32),
        )
        trie, size = self._builder.trie, 0
        for batch in batches:
            ids = self._word_ids[batch.words]
            log_probs, backoffs = _natural(batch.log_prob), _natural(batch.backoff)
            backoffs[ids[:, -1] == self._eos] = 0.0
            parents = _find_histories(trie, ids, self._bos, self._eos)
            if (orphan := parents == _MISSING).any():
                padding = (0, 0), (0, len(self._counts) - order)
                ngrams = np.pad(ids[orphan], padding, constant_values=-1)
                self._orphans.append((ngrams, log_probs[orphan], backoffs[orphan]))
            columns = [parents, ids[:, -1], log_probs, backoffs]
            if self._merging:
                shares = np.maximum(self._word_share[batch.words].cumprod(axis=1), 1e-30)
                columns[2:] = log_probs + np.log(shares[:, -2]), backoffs, shares[:, -1]
            kept = np.flatnonzero(parents >= 0)
            for column, values in zip(level, columns, strict=False):
                if len(column):
                    column[size : size + len(kept)] = values[kept]
            size += len(kept)
        return _Level(*(column[:size] for column in level))

    def _refuse_repeats(self, level: _Level, order: int, scanner: Scanner) -> None:
        repeats = level.word[1:] == level.word[:-1]
        repeats &= level.parent[1:] == level.parent[:-1]
        if repeats.any():
            first = int(repeats.argmax())
            history = self._builder.trie.ngrams(order - 1, level.parent[first : first + 1])[0]
            ngram = " ".join(self._words[i] for i in (*history, level.word[first]))
            raise scanner.error(
                f"the section that ends here lists '{ngram}' twice; keep one of the lines"
            )

    def _add_unlisted_variants(self, level: _Level, log_probs: np.ndarray) -> None:
        """Apply the module's equation in place, a batch at a time to spare memory."""
        first_parent = self._builder.trie.order_start[-3]
        for start in range(0, len(log_probs), BATCH_NGRAMS):
            part = slice(start, start + BATCH_NGRAMS)
            parents = level.parent[part]
            history_share = self._history_share[parents - first_parent].astype(np.float64)
            unlisted = 1 - level.share[part] / history_share
            backed_off = self._builder.backed_off(parents, level.word[part])
            backed_off += np.log(unlisted, np.full(len(parents), -np.inf), where=unlisted > NO_MASS)
            listed = log_probs[part] - np.log(history_share)
            log_probs[part] = np.minimum(np.logaddexp(listed, backed_off), 0)


def _natural(log10: np.ndarray) -> np.ndarray:
    return np.where(log10 <= LOG10_ZERO, -np.inf, log10.astype(np.float64) * LN_10).astype("f4")


@kernel()
def _find_histories(trie: Trie, ngrams: np.ndarray, bos: int, eos: int) -> np.ndarray:
    """Return the node of each n-gram's history. A misplaced `<s>` or `</s>` makes it unusable."""
    nodes = np.empty(len(ngrams), np.int32)
    last = ngrams.shape[1] - 1
    for row in range(len(ngrams)):
        node = np.int64(0)
        for column in range(last + 1):
            word = np.int64(ngrams[row, column])
            if word < 0 or (word == bos and column > 0) or (word == eos and column < last):
                node = np.int64(_UNUSABLE)
            elif node >= 0 and column < last:
                node = np.int64(find_child(trie, node, word))
        nodes[row] = node
    return nodes


@kernel()
def _key(level: _Level, index: int) -> int:
    return np.int64(level.parent[index]) << 32 | level.word[index]


@kernel()
def _swap(column: np.ndarray, i: int, j: int) -> None:
    if len(column):
        column[i], column[j] = column[j], column[i]


@kernel()
def _sort(level: _Level) -> None:
    """Quicksort by (parent, word), in place: `np.argsort` would double the memory needed."""
    pending = [(0, len(level.word) - 1)]
    draw = 1  # pseudo-random pivots, since files come in runs that are sorted already
    while pending:
        low, high = pending.pop()
        while low < high:
            draw = draw * 48271 % 2147483647
            pivot = _key(level, low + draw % (high - low + 1))
            i, j = low, high
            while i <= j:
                while _key(level, i) < pivot:
                    i += 1
                while _key(level, j) > pivot:
                    j -= 1
                if i <= j:
                    _swap(level.parent, i, j)
                    _swap(level.word, i, j)
                    _swap(level.log_prob, i, j)
                    _swap(level.backoff, i, j)
                    _swap(level.share, i, j)
                    i, j = i + 1, j - 1
            pending.append((i, high))
            high = j


@kernel()
def _merge_variants(level: _Level) -> int:
    """Collapse equal neighbours to the front: probabilities and shares add, back-offs average."""
    size = start = 0
    while start < len(level.word):
        parent, word, key = level.parent[start], level.word[start], _key(level, start)
        probability = backoff = share = 0.0
        while start < len(level.word) and _key(level, start) == key:
            probability += np.exp(np.float64(level.log_prob[start]))
            share += level.share[start]
            if len(level.backoff):
                backoff += level.share[start] * np.exp(np.float64(level.backoff[start]))
            start += 1
        level.parent[size], level.word[size] = parent, word
        level.log_prob[size], level.share[size] = np.log(probability), share
        if len(level.backoff):
            level.backoff[size] = np.log(backoff / share)
        size += 1
    return size
