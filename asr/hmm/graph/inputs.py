"""What a graph is built from: the LM as a graph of histories, and its words' phones, as arrays."""

import math
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np

from asr.base.compiled import lean_kernel
from asr.corpus.text.normalize import UNKNOWN_WORD
from asr.hmm.phones import PhoneSet
from asr.hmm.tree import TreeArrays
from asr.language.lang.lexicon import Lexicon
from asr.language.lang.subwords import WORD_START
from asr.language.lm.ngram import NgramModel, advance_all

QUANTA = 4096  # per nat; costs are rounded to whole quanta, so that equal ones compare equal


class Grammar(NamedTuple):
    """Its states are numbered as the LM's. Costs are -log probabilities, or infinite for none."""

    start: int
    first_arc: np.ndarray  # int64 [states + 1]
    word: np.ndarray  # int32 [arcs]
    target: np.ndarray  # int32 [arcs]
    cost: np.ndarray  # float64 [arcs]
    backs_off_to: np.ndarray  # int32 [states]; -1 for nowhere
    backoff_cost: np.ndarray  # float64 [states]
    final: np.ndarray  # float64 [states]


class Spellings(NamedTuple):
    """Pronunciations, sorted by their phones so that those with a common prefix are adjacent."""

    first_phone: np.ndarray  # int64 [spellings + 1]
    phones: np.ndarray  # int64
    cost: np.ndarray  # float64 [spellings]
    first_of_word: np.ndarray  # int64 [words + 1], into `by_word`
    by_word: np.ndarray  # int64 [spellings]

    def of_words(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each pronunciation of `words`, its word's index among them and its id."""
        counts = np.diff(self.first_of_word)[words]
        places = np.repeat(np.arange(len(words)), counts)
        shifts = self.first_of_word[words] - (np.cumsum(counts) - counts)
        return places, self.by_word[np.arange(len(places)) + shifts[places]]

    def last_phones(self, spellings: np.ndarray, back: int = 1) -> np.ndarray:
        return self.phones[self.first_phone[spellings + 1] - back]


class Inputs(NamedTuple):
    grammar: Grammar
    spellings: Spellings
    tree: TreeArrays
    left_class: np.ndarray  # from `left_classes`
    junctions: np.ndarray  # sorted keys; a junction's place is its node in the graph
    first_junction: np.ndarray  # int64 [histories + 1]
    pause_cost: float  # the extra cost of silence after a word; infinite for no pauses


@lean_kernel
def quantised(cost: float) -> int:
    return int(np.floor(min(cost, 500.0) * QUANTA + 0.5))


def grammar_of(lm: NgramModel, speakable: np.ndarray) -> tuple[Grammar, np.ndarray]:
    """Build G over the `speakable` words, and a mask of the states that some sentence passes.

    A history that no n-gram extends is passed straight through.
    """
    trie = lm.trie
    num_children = np.diff(trie.first_child)
    states = np.arange(len(num_children), dtype=np.int32)
    landing, passing_cost = states.copy(), np.zeros(len(states))
    for order in range(1, lm.order):
        level = trie.level(order)
        childless = level.start + np.flatnonzero(num_children[level] == 0)
        landing[childless] = landing[trie.suffix[childless]]
        passing_cost[childless] = passing_cost[trie.suffix[childless]] - trie.backoff[childless]

    source, word, cost = np.repeat(states, num_children), trie.word[1:], -trie.log_prob[1:]
    final = np.full(len(states), np.inf)
    final[source[word == lm.eos]] = cost[word == lm.eos]
    source, word, cost = (column[speakable[word]] for column in (source, word, cost))
    target = advance_all(trie, source, word)[1]
    target, cost = landing[target], cost + passing_cost[target]
    backs_off_to, backoff_cost = landing[trie.suffix], passing_cost[trie.suffix] - trie.backoff
    backoff_cost[0] = np.inf

    start, arcs, backs = int(landing[lm.start_state]), np.isfinite(cost), np.isfinite(backoff_cost)
    tails = np.concatenate([source[arcs], states[backs]])
    heads = np.concatenate([target[arcs], backs_off_to[backs]])
    used = _spread(states == start, tails, heads) & _spread(np.isfinite(final), heads, tails)
    arcs &= used[source] & used[target]
    backs_off_to[~(backs & used[backs_off_to])] = -1
    first_arc = np.append(0, np.cumsum(np.bincount(source[arcs], minlength=len(states))))
    columns = first_arc, word[arcs], target[arcs], cost[arcs], backs_off_to, backoff_cost, final
    return Grammar(start, *columns), used


def unigrams_of(lm: NgramModel, words: np.ndarray) -> Grammar:
    """Build only the arcs for `words` out of the empty history, as `grammar_of` would."""
    trie, nodes = lm.trie, 1 + words
    target, cost = np.zeros(len(words), np.int32), -trie.log_prob[nodes].astype(float)
    if lm.order > 1:
        extended = trie.first_child[nodes] < trie.first_child[nodes + 1]
        target[extended] = nodes[extended]
        cost -= np.where(extended, 0, trie.backoff[nodes])
    nowhere, never = np.full(1, -1, np.int32), np.full(1, np.inf)
    return Grammar(0, np.array([0, len(words)]), words, target, cost, nowhere, never, never)


def _spread(marked: np.ndarray, tails: np.ndarray, heads: np.ndarray) -> np.ndarray:
    """Mark, in place, every state that arcs can reach from the `marked` ones."""
    while (taken := marked[tails] & ~marked[heads]).any():
        marked[heads[taken]] = True
    return marked


def spellings_of(
    lexicon: Lexicon,
    lm: NgramModel,
    words: Iterable[int],
    phone_set: PhoneSet,
    ending_cost: float,
    pieces: bool,
) -> Spellings:
    """Collect pronunciations. A subword has each twice: word-final, at `ending_cost`, and not."""
    rows = []
    for number in words:
        word = lm.words[number]
        begins = not pieces or word.startswith(WORD_START)
        for units, probability in lexicon.get(word, ()) if word != UNKNOWN_WORD else ():
            if phone_set.covers(units):
                for ends in (True, False) if pieces else (True,):
                    phones = phone_set.encode(units, begins=begins, ends=ends)
                    rows.append((phones, number, ends * ending_cost - math.log(probability)))
    rows.sort()
    owners = np.array([number for _, number, _ in rows], np.int64)
    return Spellings(
        first_phone=np.cumsum([0, *(len(phones) for phones, _, _ in rows)]),
        phones=np.fromiter(chain.from_iterable(phones for phones, _, _ in rows), np.int64),
        cost=np.array([cost for _, _, cost in rows], float),
        first_of_word=np.append(0, np.cumsum(np.bincount(owners, minlength=len(lm.words)))),
        by_word=np.argsort(owners, kind="stable"),
    )
