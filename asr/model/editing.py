"""A model with other words or another LM. The acoustic side stays as it is."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from asr.console import log
from asr.errors import AsrError
from asr.hmm.phones import NUM_SPECIAL_UNITS
from asr.lang.lexicon import Lexicon, read_word_list
from asr.lm.arpa import load_lm
from asr.lm.kneser_ney import estimate
from asr.lm.mix import interpolate
from asr.lm.ngram import NgramModel
from asr.lm.phrases import phrase_model
from asr.lm.words import add_words
from asr.model.building import graph_for
from asr.model.directory import Model
from asr.model.vocabulary import Vocabulary, read_sentences

_GUESSED_VARIANTS = 3
_SUBWORD_LIST_WEIGHT = 0.02  # a subword LM can spell any word already; a list only nudges it


@dataclass(frozen=True)
class Changes:
    """They apply in this order: `lm` or `phrases` replaces the LM, and the others add to it."""

    lm: Path | None = None
    phrases: Path | None = None
    text: Path | None = None
    text_weight: float = 0.5
    words: Path | None = None


def customized(model: Model, changes: Changes) -> tuple[Model, Lexicon]:
    """The new model, and the pronunciations that had to be guessed."""
    vocabulary, phone_set = model.vocabulary, model.tree.phone_set
    units = phone_set.units[NUM_SPECIAL_UNITS:]
    listed = read_word_list(changes.words, phones=units) if changes.words else {}
    given = {word: variants for word, variants in listed.items() if variants}
    if vocabulary.subwords and (given or changes.lm):
        raise AsrError("this model spells words from subwords; give it bare words, text or phrases")
    vocabulary = replace(vocabulary, lexicon=Lexicon({**vocabulary.lexicon, **given}))

    lm = _new_lm(model.lm, vocabulary, changes, listed)
    guessed = Lexicon({}) if vocabulary.subwords else vocabulary.guess(lm.words, _GUESSED_VARIANTS)
    vocabulary = replace(vocabulary, lexicon=Lexicon({**vocabulary.lexicon, **guessed}))
    speakable = vocabulary.pronounce(list(listed), phone_set)
    if mute := [word for word in listed if not speakable.get(word)]:
        raise AsrError(
            f"{changes.words}: cannot guess how to say {', '.join(mute[:5])}; spell numbers out, "
            f"or write phones after the word, from {' '.join(units[:100])}"
        )
    if model.rescore_lm is not None:
        log.warning("the old model's rescoring LM knows nothing of these changes, and is left out")
    graph = graph_for(vocabulary, lm, model.tree, model.silence_probability)
    return replace(model, vocabulary=vocabulary, lm=lm, graph=graph, rescore_lm=None), guessed


def _new_lm(
    lm: NgramModel, vocabulary: Vocabulary, changes: Changes, words: Iterable[str]
) -> NgramModel:
    if changes.phrases:
        return phrase_model(
            list(map(vocabulary.tokens, read_sentences(changes.phrases, vocabulary)))
        )
    if changes.lm:
        lm = load_lm(changes.lm)
    order = min(max(lm.order, 2), 4)
    if changes.text:
        sentences = map(vocabulary.tokens, read_sentences(changes.text, vocabulary))
        lm = interpolate(lm, estimate(sentences, order), changes.text_weight)
    if changes.words and vocabulary.subwords:
        spellings = estimate((vocabulary.tokens([word]) for word in words), order)
        return interpolate(lm, spellings, _SUBWORD_LIST_WEIGHT)
    return add_words(lm, words) if changes.words else lm
