"""Interpolated modified Kneser-Ney estimation (Chen and Goodman, 1998), on sorted arrays.

    p(w | h) = (c(hw) - D(c(hw))) / c(h) + gamma(h) p(w | h')

where h' is h less its oldest word, and gamma(h) is the share of c(h) that the discounts D took.
Below the highest order, c(hw) is the number of distinct words seen before hw. The unigrams are
interpolated with the uniform distribution.

N-grams are counted in time and memory that grow only as the text does, without sorting.
Say that the places of the text are listed in the order of the n-grams that start there. Go through
that list, and drop the place *before* each into a bucket for the word that stands there. Bucket
after bucket, the places are then in the order of the (n + 1)-grams. In `A B A C`, the unigrams'
order is 0 2 1 3 (A A B C). Stepping back gives 1, 0 and 2, which fall into buckets A: 0 2 and B: 1.
That is the bigrams' order: AB, AC, BA. The n-gram that each place came from is its suffix.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from asr.base.compiled import lean_kernel
from asr.base.errors import AsrError
from asr.corpus.text.normalize import UNKNOWN_WORD
from asr.language.lm.builder import TrieBuilder, in_blocks
from asr.language.lm.ngram import BOS, EOS, MAX_NGRAMS, MAX_ORDER, NgramModel, Trie
from asr.language.lm.text import BOS_ID, Text, tally

FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)


def estimate(
    sentences: Iterable[Sequence[str]], order: int = 3, vocabulary: Iterable[str] | None = None
) -> NgramModel:
    """Estimate an LM. Words outside `vocabulary` become `<UNK>`; its unseen ones get some mass."""
    text = Text.of_sentences(sentences)
    known = set(text.words) if vocabulary is None else {*vocabulary, UNKNOWN_WORD}
    return estimate_text(text.over([BOS, EOS, *sorted(known - {BOS, EOS})]), order)


def estimate_text(text: Text, order: int, jobs: int = 1, discount_scale: float = 1.0) -> NgramModel:
    """Estimate an LM over all of `text.words`, whether they occur or not."""
    if not 1 <= order <= MAX_ORDER:
        raise AsrError(f"the language model's order is {order}; choose one from 1 to {MAX_ORDER}")
    if not len(text.tokens):
        raise AsrError("no words to estimate a language model from; give some text")
    trie, seen = _count_ngrams(text.tokens, len(text.words), order)
    # `log_prob` and `backoff` hold probabilities, and not their logarithms, until the end.
    trie.log_prob[0] = 1 / (len(text.words) - 1)
    for above in range(order):
        taken = discounts(seen[trie.level(above + 1)], discount_scale)
        in_blocks(_interpolate, trie, above, jobs, seen, taken)
    del seen
    trie = trie.up_to(order)
    with np.errstate(divide="ignore"):
        np.log(trie.log_prob, out=trie.log_prob)
        np.log(trie.backoff, out=trie.backoff)
    trie.log_prob[0] = trie.backoff[0] = 0.0
    trie.log_prob[1 + BOS_ID] = -np.inf
    return NgramModel(text.words, trie._replace(suffix=trie.suffix.copy()))  # frees the rest of it


def discounts(counts: np.ndarray, scale: float = 1.0) -> np.ndarray:
    """Compute D(0) to D(3+): D(k) = k - (k + 1) Y n[k + 1] / n[k], Y = n[1] / (n[1] + 2 n[2]).

    n[k] n-grams were seen k times. Small or repetitive texts give values out of range, and then
    fixed ones are used. `scale` smooths more, or less, than the formula does.
    """
    n = tally(counts, 1 + counts.max(initial=4))
    k = np.arange(1, 4)
    values = np.array(FALLBACK_DISCOUNTS)
    if n[1:5].all():
        estimated = k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k]
        if (estimated > 0).all():
            values = estimated
    return np.concatenate([[0.0], np.minimum(values * scale, k)])


@lean_kernel
def _interpolate(trie: Trie, first: int, stop: int, seen: np.ndarray, taken: np.ndarray) -> None:
    """Apply the module's equation to the children of states `first:stop`, which have suffixes."""
    for state in range(first, stop):
        children = range(trie.first_child[state], trie.first_child[state + 1])
        total = freed = 0.0
        for node in children:
            total += seen[node]
            freed += taken[min(seen[node], 3)]
        gamma = freed / total if total else 1.0
        trie.backoff[state] = gamma
        for node in children:
            own = (seen[node] - taken[min(seen[node], 3)]) / total
            trie.log_prob[node] = own + gamma * trie.log_prob[trie.suffix[node]]


class _Buckets(NamedTuple):
    """A bucket for each word, with room for all its occurrences."""

    start: np.ndarray  # [words]: where each begins in the two lists below
    end: np.ndarray  # [words]: how far it is filled
    places: np.ndarray  # int32 [tokens]
    suffixes: np.ndarray  # int32 [tokens]: the node that each place came from
    last_suffix: np.ndarray  # int32 [words]: the last of those in each bucket


def _count_ngrams(tokens: np.ndarray, num_words: int, order: int) -> tuple[Trie, np.ndarray]:
    """Build the trie of the n-grams in `tokens`, and return it with their Kneser-Ney counts.

    It has no probabilities yet, and spare room. Every node has a `suffix`, and not only states.
    """
    room = 1 + num_words + (order - 1) * len(tokens)  # what is not used takes no memory
    if max(room, len(tokens)) > MAX_NGRAMS:
        raise AsrError(
            f"{len(tokens):,} words and sentence marks are too many for a {order}-gram, which "
            f"takes {MAX_NGRAMS // max(order - 1, 1):,}; give less text, or choose a lower order"
        )
    builder = TrieBuilder([num_words] + [len(tokens)] * (order - 1))
    unigrams = builder.add_level(np.zeros(num_words), np.arange(num_words), 0.0)
    trie, seen = builder.arrays._replace(suffix=np.zeros(room, np.int32)), np.zeros(room, np.int32)
    seen[unigrams] = occurrences = tally(tokens, num_words)

    start = np.cumsum(occurrences) - occurrences
    places = np.empty(len(tokens), np.int32)
    _list_by_word(tokens, start.copy(), places)
    first_node = np.arange(1, num_words + 2)  # of the last order's n-grams that start with a word
    for length in range(1, order):
        lists = np.empty_like(places), np.empty_like(places)
        buckets = _Buckets(start, start.copy(), *lists, np.zeros(num_words, np.int32))
        _step_back(tokens, places, trie.level(length), seen, buckets)
        places = buckets.places
        _add_nodes(buckets, trie, seen, length, first_node)
    seen[1 + BOS_ID] = 0
    return trie, seen


@lean_kernel
def _list_by_word(tokens: np.ndarray, cursor: np.ndarray, places: np.ndarray) -> None:
    for place in range(len(tokens)):
        places[cursor[tokens[place]]] = place
        cursor[tokens[place]] += 1


@lean_kernel
def _step_back(
    tokens: np.ndarray, places: np.ndarray, nodes: slice, seen: np.ndarray, buckets: _Buckets
) -> None:
    """Fill the buckets from one order's `nodes`, which then count the distinct words before them.

    Nothing can come before `<s>`, so n-grams that start with it keep their plain counts.
    """
    begin = 0
    for node in range(nodes.start, nodes.stop):
        end = begin + seen[node]
        if end > begin and tokens[places[begin]] != BOS_ID:
            distinct = 0
            for index in range(begin, end):
                before = places[index] - 1
                word = tokens[before]
                distinct += buckets.last_suffix[word] != node
                buckets.last_suffix[word] = node
                slot = buckets.end[word]
                buckets.places[slot], buckets.suffixes[slot] = before, node
                buckets.end[word] = slot + 1
            seen[node] = distinct
        begin = end


@lean_kernel
def _add_nodes(
    buckets: _Buckets, trie: Trie, seen: np.ndarray, order: int, first_node: np.ndarray
) -> None:
    """Make a node of order + 1 for each run of one suffix in a bucket, and close the buckets' gaps.

    The parent of `w` + suffix is `w` + the suffix's parent, so parents come in order too.
    """
    above, start = trie.order_start[order], trie.order_start[order + 1]
    node, size = start - 1, 0
    for word in range(len(buckets.start)):
        parent, last = first_node[word], -1
        first_node[word] = node + 1
        for slot in range(buckets.start[word], buckets.end[word]):
            suffix = buckets.suffixes[slot]
            if suffix != last:
                node, last = node + 1, suffix
                while trie.first_child[trie.suffix[parent] + 1] <= suffix:
                    parent += 1
                trie.first_child[parent + 1] += 1
                trie.word[node], trie.suffix[node] = trie.word[suffix], suffix
            seen[node] += 1
            buckets.places[size] = buckets.places[slot]
            size += 1
    for state in range(above, start):
        trie.first_child[state + 1] += trie.first_child[state]
    trie.order_start[order + 2] = node + 1
