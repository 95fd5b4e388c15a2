"""The places between words.

A phone's pdfs depend on the phone after it, so its HMM is laid down only when that is known. A
word's label therefore comes before the HMM of its last phone, and between words that phone is
still *pending*. A *junction* is a history of the LM with a pending phone and the unit before it.
"""

import numpy as np

from asr.base.compiled import lean_kernel
from asr.hmm.graph.inputs import Grammar, Spellings
from asr.hmm.phones import BEGINS_WORD, ENDS_WORD, NUM_POSITIONS, SILENCE
from asr.hmm.tree import LEFT, Tree
from asr.language.lm.builder import distinct
from asr.language.lm.ngram import NgramModel

NO_PHONE = -1  # the pending phone at the start of an utterance
_MOST_UNITS_FOR_ALL_ENDINGS = 200


def left_classes(tree: Tree) -> np.ndarray:
    """Map int16 `[unit, left context]` to the first left context that gives the same pdfs."""
    num_units = len(tree.roots)
    left_class = np.zeros((num_units, num_units), np.int16)
    splits = tree.splits.tolist()
    for unit, links in enumerate(tree.roots.tolist()):
        asked = []
        while links:
            if (link := links.pop()) >= 0:
                asked += [link] * (splits[link][0] == LEFT)
                links += splits[link][1:]
        if asked:
            first: dict[bytes, int] = {}
            answers = tree.questions[asked, :num_units].T
            left_class[unit] = [first.setdefault(a.tobytes(), n) for n, a in enumerate(answers)]
    return left_class


@lean_kernel
def junction_key(history: int, phone: int, left: int) -> int:
    """Pack a junction into an integer that sorts by history. The arguments may be arrays."""
    return history << 32 | (phone + 1) << 15 | left


@lean_kernel
def key_parts(key: int) -> tuple[int, int, int]:
    return key >> 32, ((key & 0xFFFFFFFF) >> 15) - 1, key & 0x7FFF


def list_junctions(
    lm: NgramModel, grammar: Grammar, used: np.ndarray, spellings: Spellings, left_class: np.ndarray
) -> np.ndarray:
    """Return the sorted keys of all reachable junctions, and of a few unreachable ones.

    A history ends with the word whose last phone is pending. If that word has but one phone, the
    unit before it is silence or the end of the word before, which only a longer history names.
    """
    trie, key = lm.trie, junction_key.py_func
    units, histories = np.arange(len(left_class)), np.flatnonzero(used)
    lengths = np.diff(spellings.first_phone)

    def keys_of(history: np.ndarray, phone: np.ndarray, left: np.ndarray | int) -> np.ndarray:
        return key(history, phone, left_class[phone // NUM_POSITIONS, left]).ravel()

    opening = [grammar.start]
    while grammar.backs_off_to[opening[-1]] >= 0:
        opening.append(int(grammar.backs_off_to[opening[-1]]))
    keys = [key(np.array(opening), NO_PHONE, 0), key(histories, SILENCE, 0)]

    with_words = histories[histories > 0]
    places, last = spellings.of_words(trie.word[with_words])
    history, phone, is_long = with_words[places], spellings.last_phones(last), lengths[last] > 1
    before = spellings.last_phones(last[is_long], 2) // NUM_POSITIONS
    keys.append(keys_of(history[is_long], phone[is_long], before))

    history, phone = history[~is_long], phone[~is_long]
    alone = history < trie.order_start[2]
    keys.append(keys_of(history[alone, None], phone[alone, None], units))
    history, phone = history[~alone], phone[~alone]
    places, last = spellings.of_words(trie.word[trie.parents_of(history)])
    before = spellings.last_phones(last) // NUM_POSITIONS
    keys += [keys_of(history, phone, SILENCE), keys_of(history[places], phone[places], before)]

    if used[0]:  # any word can lead to the empty history, also one that is added later
        endings = spellings.last_phones(np.arange(len(lengths)))
        if len(units) <= _MOST_UNITS_FOR_ALL_ENDINGS:
            positions = np.array([ENDS_WORD, BEGINS_WORD + ENDS_WORD])
            endings = np.append(endings, NUM_POSITIONS * units[1:, None] + positions)
        keys += [np.unique(keys_of(np.zeros(1, int), p[None], units)) for p in np.unique(endings)]
    return distinct(keys)
