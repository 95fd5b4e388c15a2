"""Held-out text: perplexity and OOV rate, the mixture weights that suit it, and leaks of it."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from asr.base.compiled import kernel
from asr.corpus.text.normalize import UNKNOWN_WORD
from asr.language.lm.ngram import EOS, NgramModel, Sentences
from asr.language.lm.text import BOS_ID, EOS_ID, Text

LEAST_WEIGHT = 0.05  # even if the held-out text has no use for a source, as the user asked for it
_ITERATIONS = 100

RUN = 8  # words; a run this long hardly ever recurs by chance
# Any large text holds short utterances such as YES. They count only above this share of a set.
_CHANCE_SHARE = 0.25
_BLOCK = 1 << 20
_FILTER_SHIFT = np.uint64(40)
_BASE = np.uint64(0x9E3779B97F4A7C15)
_BASE_TO_RUN = np.uint64(pow(int(_BASE), RUN, 2**64))


def measure(
    model: NgramModel, sentences: Sentences, tokens: Callable[[Sequence[str]], list[str]] = list
) -> dict[str, float | None]:
    """Return the OOV rate, and the perplexity of the words inside the vocabulary.

    Perplexity is per word, sentence ends included, also where `tokens` cuts words into pieces.
    """
    return measure_mixture([model], [1.0], sentences, tokens)


def measure_mixture(
    models: Sequence[NgramModel],
    weights: Sequence[float],
    sentences: Sentences,
    tokens: Callable[[Sequence[str]], list[str]],
) -> dict[str, float | None]:
    spelled = [[tokens([word]) for word in words] for words in sentences]
    pieces = [[piece for word in words for piece in word] for words in spelled]
    each = np.array([model.token_scores(pieces) for model in models])
    scores = np.logaddexp.reduce(each + np.log(weights)[:, None])
    lengths = np.array([n for words in spelled for n in (*map(len, words), 1)], int)
    by_word = np.bincount(np.repeat(np.arange(len(lengths)), lengths), scores, len(lengths))
    is_word = np.array([w not in (EOS, UNKNOWN_WORD) for s in sentences for w in (*s, EOS)], bool)
    possible = np.isfinite(by_word) & (lengths > 0)
    return {
        "perplexity": math.exp(-by_word[possible].mean()) if possible.any() else None,
        "oov": int((is_word & ~possible).sum()) / max(int(is_word.sum()), 1),
    }


def fit_weights(models: Sequence[NgramModel], sentences: Sentences) -> list[float]:
    """Find the mixture weights under which `sentences` are likeliest, by EM."""
    likelihoods = np.exp([model.token_scores(sentences) for model in models])
    likelihoods = likelihoods[:, likelihoods.any(axis=0)]
    weights = np.full(len(models), 1 / len(models))
    for _ in range(_ITERATIONS if likelihoods.size else 0):
        weights *= (likelihoods / (weights @ likelihoods)).mean(axis=1)
    low = weights < LEAST_WEIGHT
    scale = (1 - LEAST_WEIGHT * low.sum()) / weights[~low].sum()
    return np.where(low, LEAST_WEIGHT, scale * weights).tolist()


def sentences_in(text: Text, sets: Mapping[str, Sentences]) -> dict[str, list[int]]:
    """Return, for each set, the indices of the sentences with half their runs or more in `text`.

    An utterance seldom starts and ends where a written sentence does, so runs of words are
    compared. One that is too short for a run must be a whole sentence of the text.
    """
    ids = {word: number for number, word in enumerate(text.words)}

    def keys_of(words: Sequence[str]) -> list[int]:
        tokens = np.array([BOS_ID, *(ids.get(word, len(ids)) for word in words), EOS_ID], np.int32)
        return _hashes(tokens)[slice(RUN, -1) if len(words) >= RUN else slice(-1, None)].tolist()

    keys = {name: list(map(keys_of, sentences)) for name, sentences in sets.items()}
    wanted = np.array([key for rows in keys.values() for row in rows for key in row], np.uint64)
    maybe, found = np.zeros(1 << 24, bool), set()
    maybe[wanted >> _FILTER_SHIFT] = True
    for start in range(0, len(text.tokens), _BLOCK):
        hashes = _hashes(text.tokens[start : start + _BLOCK + 3 * RUN])
        found.update(hashes[maybe[hashes >> _FILTER_SHIFT] & (hashes > 0)].tolist())
    held = {}
    for name, rows in keys.items():
        places = [p for p, row in enumerate(rows) if 2 * sum(k in found for k in row) >= len(row)]
        by_chance = len(places) <= _CHANCE_SHARE * len(rows)
        held[name] = [p for p in places if len(sets[name][p]) >= RUN or not by_chance]
    return held


@kernel()
def _hashes(tokens: np.ndarray) -> np.ndarray:
    """Hash, at each word, the run that ends with it, and at each `</s>` the whole sentence.

    The hash rolls: it is that of all words so far, less that of the words before the run.
    """
    out, earlier = np.zeros(len(tokens), np.uint64), np.zeros(RUN, np.uint64)
    whole = sentence = np.uint64(0)
    count = 0
    for place in range(len(tokens)):
        token = np.uint64(tokens[place])
        if token == BOS_ID:
            sentence = np.uint64(1)
        elif token == EOS_ID:
            out[place] = sentence
        else:
            whole, sentence = (whole + token) * _BASE, (sentence + token) * _BASE
            out[place] = whole - earlier[count % RUN] * _BASE_TO_RUN
            earlier[count % RUN] = whole
            count += 1
    return out
