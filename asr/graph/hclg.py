"""Builds the decoding graph: HMMs, context, lexicon and grammar.

It departs from Kaldi's recipe in one way. Each pronunciation ends in a label for its word, on the
same side as the phones. That tells homophones apart, so no other disambiguation is needed; it makes
every step after the first composition an acceptor; and determinisation cannot move the label, so a
lattice knows when each word ended (strictly, when its last phone began).
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from asr.errors import AsrError
from asr.graph.decoding import DecodingGraph
from asr.graph.fst import EPSILON, Fst, add_context, compose, optimize
from asr.hmm.phones import NUM_POSITIONS, SILENCE, PhoneSet
from asr.hmm.tree import Tree
from asr.lang.lexicon import Lexicon
from asr.lang.subwords import WORD_START
from asr.lm.ngram import NgramModel, advance_all
from asr.text.normalize import UNKNOWN_WORD

_BACKOFF, _FIRST_WORD = 1, 2  # G's labels; the other graphs put them after their phones or pdfs


class _Spelling(NamedTuple):
    word: int
    phones: list[int]
    cost: float
    begins: bool
    ends: bool


def build_graph(
    lexicon: Lexicon,
    lm: NgramModel,
    tree: Tree,
    *,
    silence_probability: float = 0.5,
    pieces: bool = False,
) -> DecodingGraph:
    """The graph of the words that `lexicon` and `lm` share. With `pieces`, those are subwords."""
    spellings = list(_spellings(lexicon, lm, tree.phone_set, pieces))
    words = np.unique([spelling.word for spelling in spellings]).astype(int)
    num_phones = len(tree.phone_set.units) * NUM_POSITIONS
    lg = compose(*_lexicon_fst(spellings, num_phones, silence_probability), _grammar_fst(lm, words))
    if not (lg.label >= num_phones + _FIRST_WORD).any():
        raise AsrError(
            "the lexicon can pronounce no sentence of the language model; check that both are for "
            "the same language and spelling"
        )
    passed = num_phones + np.concatenate([[_BACKOFF], _FIRST_WORD + words])
    clg, meanings = add_context(optimize(lg, use_log=True), passed.tolist())
    del lg
    hclg = _expand_hmms(clg, meanings, tree, num_phones)
    del clg, meanings
    return _decoding_graph(optimize(hclg, use_log=False), tree)


def _spellings(
    lexicon: Lexicon, lm: NgramModel, phone_set: PhoneSet, pieces: bool
) -> Iterator[_Spelling]:
    for number, word in enumerate(lm.words):
        if word == UNKNOWN_WORD:
            continue
        begins = not pieces or word.startswith(WORD_START)
        for units, probability in lexicon.get(word, ()):
            if phone_set.covers(units):
                for ends in (True, False) if pieces else (True,):
                    phones = phone_set.encode(units, begins=begins, ends=ends)
                    yield _Spelling(number, phones, -math.log(probability), begins, ends)


def _lexicon_fst(
    spellings: Iterable[_Spelling], num_phones: int, silence_probability: float
) -> tuple[Fst, np.ndarray]:
    """L, and its arcs' outputs. A word is output on its first arc, to keep composition small."""
    start, between_words, inside_word, before_silence, num_states = range(5)
    arcs = [
        (start, between_words, EPSILON, EPSILON, 0.0),
        (start, before_silence, EPSILON, EPSILON, 0.0),
        (before_silence, between_words, 1 + SILENCE, EPSILON, 0.0),
        (between_words, between_words, num_phones + _BACKOFF, _BACKOFF, 0.0),
        (inside_word, inside_word, num_phones + _BACKOFF, _BACKOFF, 0.0),
    ]
    exits = {
        True: [
            (between_words, -math.log1p(-silence_probability)),
            (before_silence, -math.log(silence_probability)),
        ],
        False: [(inside_word, 0.0)],
    }
    for word, phones, cost, begins, ends in spellings:
        state, output = between_words if begins else inside_word, _FIRST_WORD + word
        for phone in phones:
            arcs.append((state, num_states, 1 + phone, output, cost))
            state, num_states, output, cost = num_states, num_states + 1, EPSILON, 0.0
        label = num_phones + _FIRST_WORD + word
        arcs += [(state, target, label, EPSILON, cost) for target, cost in exits[ends]]
    table = np.array(arcs)
    source, target, labels, outputs = table[:, :4].astype(np.int32).T
    final = np.where(np.arange(num_states) == between_words, 0.0, np.inf)
    return Fst(start, final, source, target, labels, table[:, 4]), outputs


def _grammar_fst(lm: NgramModel, words: np.ndarray) -> Fst:
    """G over `words`. A history that no n-gram extends is passed straight through."""
    trie = lm.trie
    num_children = np.diff(trie.first_child)
    landing, backoff_cost = np.arange(len(num_children)), np.zeros(len(num_children))
    for order in range(1, lm.order):
        level = trie.level(order)
        childless = level.start + np.flatnonzero(num_children[level] == 0)
        landing[childless] = landing[trie.suffix[childless]]
        backoff_cost[childless] = backoff_cost[trie.suffix[childless]] - trie.backoff[childless]

    history = np.repeat(np.arange(len(num_children), dtype=np.int32), num_children)
    word, cost = trie.word[1:], -trie.log_prob[1:]
    final = np.full(len(num_children), np.inf)
    final[history[word == lm.eos]] = cost[word == lm.eos]
    spoken = np.isin(word, words)
    history, word, cost = history[spoken], word[spoken], cost[spoken]
    backs_off = 1 + np.flatnonzero(num_children[1:])

    target = np.concatenate([advance_all(trie, history, word)[1], trie.suffix[backs_off]])
    cost = np.concatenate([cost, -trie.backoff[backs_off]]) + backoff_cost[target]
    source = np.concatenate([history, backs_off])
    label = np.concatenate([_FIRST_WORD + word, np.full(len(backs_off), _BACKOFF)])
    columns = (column[np.isfinite(cost)] for column in (source, landing[target], label, cost))
    return Fst(int(landing[lm.start_state]), final, *columns)


def _expand_hmms(clg: Fst, meanings: list[list[int]], tree: Tree, num_phones: int) -> Fst:
    """Turn each triphone's arc into three, labelled `1 + pdf`. Equal tails are shared at once.

    Two arcs into state 9, of triphones with the pdfs (4, 7, 2) and (5, 7, 2), both end with
    "2, then state 9", which becomes one new state X. Both then have "7, then X", a new state Y.
    The old arcs keep their first pdfs, 4 and 5, and now lead to Y: four arcs in place of six.
    """
    is_triphone = np.array([len(meaning) == 3 for meaning in meanings])
    triphones = np.array([meaning for meaning in meanings if len(meaning) == 3])
    labels = np.zeros((len(meanings), 3), np.int32)
    labels[is_triphone] = 1 + tree.pdfs(np.where(triphones == 0, SILENCE, triphones - 1))
    for number in np.flatnonzero(~is_triphone)[1:]:
        labels[number, 0] = tree.num_pdfs + max(-meanings[number][0] - num_phones, _BACKOFF)

    hmm_arcs = np.flatnonzero(is_triphone[clg.label])
    ahead, num_states = clg.target[hmm_arcs].astype(np.int64), len(clg.final)
    added = []
    for state in (2, 1):
        tails, tail_of = np.unique(
            ahead * (1 + tree.num_pdfs) + labels[clg.label[hmm_arcs], state], return_inverse=True
        )
        added.append((num_states + np.arange(len(tails)), *np.divmod(tails, 1 + tree.num_pdfs)))
        ahead, num_states = num_states + tail_of, num_states + len(tails)
    target = clg.target.copy()
    target[hmm_arcs] = ahead
    parts = [(clg.source, target, labels[clg.label, 0]), *added]
    source, target, label = (np.concatenate(c, dtype=np.int32) for c in zip(*parts, strict=True))
    final = np.pad(clg.final, (0, num_states - len(clg.final)), constant_values=np.inf)
    cost = np.pad(clg.cost, (0, len(source) - len(clg.cost)))
    return Fst(clg.start, final, source, target, label, cost)


def _decoding_graph(hclg: Fst, tree: Tree) -> DecodingGraph:
    emits = hclg.label <= tree.num_pdfs
    pdf = np.where(emits, hclg.label - 1, -1)
    word = np.where(emits, -1, hclg.label - tree.num_pdfs - _FIRST_WORD)
    return DecodingGraph.from_arcs(
        hclg.start, hclg.final, hclg.source, hclg.target, pdf, word, hclg.cost
    )
