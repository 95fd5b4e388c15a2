"""A model with other words or another LM. The acoustic side stays as it is."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from asr.base.console import log
from asr.base.errors import AsrError
from asr.base.storage.textfile import read_lines
from asr.corpus.text.written import count_written
from asr.hmm.graph.hclg import extend_graph
from asr.hmm.phones import NUM_SPECIAL_UNITS
from asr.language.lang.lexicon import Lexicon, read_word_list
from asr.language.lm.arpa import load_lm
from asr.language.lm.heldout import fit_weights, measure, measure_mixture
from asr.language.lm.kneser_ney import estimate
from asr.language.lm.mix import mix
from asr.language.lm.ngram import NgramModel, Sentences
from asr.language.lm.prune import truncate
from asr.language.lm.repeated import Repeated
from asr.language.lm.settings import LmSettings
from asr.language.lm.sources import Source
from asr.language.lm.text import Text
from asr.language.lm.words import add_words, append_words, phrase_model
from asr.recognition.model import texts as prose
from asr.recognition.model.directory import Model
from asr.recognition.model.texts import GUESSED_VARIANTS, graph_for, with_guesses
from asr.recognition.model.vocabulary import Vocabulary

_HELD_OUT_SENTENCES = 1000  # of each source, at most
_FEWEST_TO_FIT = 5  # sentences
_DEFAULT_WEIGHT = 0.5
_MOST_WEIGHT = 0.8  # held-out text is more like the text than speech will be
_LARGE_TEXT = 5_000_000  # tokens; it is not estimated again for the sake of the held-out ones

LARGE_LM = 100_000  # n-grams; below this, building the graph again takes no time worth saving
MAX_PHRASE_WORDS, MAX_PHRASE_LETTERS = 200, 2000  # the LM's order is the longest phrase's length
_SUBWORD_LIST_WEIGHT = 0.02  # a subword LM can spell any word already; a list only nudges it
_OVER_SUBWORDS = (
    "this model spells words from subwords; give it bare words, text or phrases, or make it "
    "again with the recipe's --whole-words, which needs no new training"
)


@dataclass(frozen=True)
class Domain:
    sources: Sequence[Source]
    weight: float | None = None  # of all of them together; None fits it
    settings: LmSettings = field(default_factory=LmSettings)
    fit_on: str | None = None  # the set that is like the domain; None holds text out
    sets: Mapping[str, Sentences] = field(default_factory=dict)  # to report on, and keep clean


def mix_in(model: Model, domain: Domain, encoding: str | None, jobs: int) -> prose.Estimate:
    """Mix the texts into the LMs. Prune the graph's again, and keep the whole for rescoring."""
    settings, old = domain.settings, model.rescore_lm or model.lm
    names = [source.name for source in domain.sources]
    texts, vocabulary = prose.read_sources(
        domain.sources, model.vocabulary, model.lm.word_ids, encoding
    )
    leaked = prose.find_leaks(names, texts, domain.sets)
    held: list[Sequence[str]] = []
    rests = list(texts)
    if domain.fit_on:
        places = leaked[domain.fit_on]
        held = [words for n, words in enumerate(domain.sets[domain.fit_on]) if n not in places]
    else:
        for place in range(len(texts)):
            rests[place], part = texts[place].hold_out(_HELD_OUT_SENTENCES)
            held += part.sentences()

    units = model.tree.phone_set.units[NUM_SPECIAL_UNITS:]
    estimator = prose.Estimator(vocabulary, model.repeated, settings, jobs)
    if not vocabulary.subwords:
        words = estimator.learn_words(dict(zip(names, texts, strict=True)), units)
    graph_order = model.lm.order if vocabulary.subwords else min(model.lm.order, 4)
    graph_order = max(graph_order, 2)

    def model_of(text: Text) -> NgramModel:
        if vocabulary.subwords:
            text = prose.in_pieces(text, vocabulary)
            known = prose.speakable_pieces(text.words, vocabulary, units)
        else:
            known = words & text.counts().keys()
        return estimator.model_of(text, known, max(graph_order, settings.rescore_order))

    is_final = [domain.fit_on or len(text.tokens) > _LARGE_TEXT for text in texts]
    again = {place: text for place, text in enumerate(texts) if not is_final[place]}
    texts.clear()  # to free each as soon as its model is made
    models = [model_of(rests.pop(0)) for _ in names]
    share, weights = domain.weight or _DEFAULT_WEIGHT, np.full(len(models), 1 / len(models))
    if len(held) >= _FEWEST_TO_FIT:  # fit the share of the texts together, and how they divide it
        fitted = np.array(fit_weights([old, *models], list(map(vocabulary.tokens, held)))[1:])
        share = domain.weight or min(float(fitted.sum()), _MOST_WEIGHT)
        weights = fitted / fitted.sum()
    with_old = [1 - share, *(share * weights)]
    parts = zip(["the model's LM", *names], with_old, strict=True)
    log.info("lm: weights: %s", ", ".join(f"{weight:.2f} {name}" for name, weight in parts))
    if held and not domain.fit_on:
        after = measure_mixture([old, *models], with_old, held, vocabulary.tokens)
        prose.log_measure("the old LM", "held-out text", measure(old, held, vocabulary.tokens))
        prose.log_measure("the new LM", "held-out text", after)
    for place, text in again.items():
        models[place] = model_of(text)

    if model.rescore_lm is None:
        models.insert(0, old)
        whole = for_graph = mix(models, with_old, jobs)
    else:
        new = mix(models, weights.tolist(), jobs)
        whole = mix([old, new], [1 - share, share], jobs)
        for_graph = mix([model.lm, truncate(new, graph_order)], [1 - share, share], jobs)
    made = estimator.finish(for_graph, max(graph_order, model.lm.order), whole)
    log.info("lm: %s for the graph", prose.describe(made.lm))
    log.info("lm: %s for rescoring", prose.describe(whole))
    for name, sentences in domain.sets.items():
        prose.log_measure("the old LM", name, measure(old, sentences, vocabulary.tokens))
        prose.log_measure("the new LM", name, measure(whole, sentences, vocabulary.tokens))
    return made


@dataclass(frozen=True)
class Changes:
    """What `customize` changes. First `lm` or `phrases` replaces the LM, then the others add."""

    lm: Path | None = None
    phrases: Path | None = None
    domain: Domain | None = None
    words: Path | None = None
    encoding: str | None = field(default=None, compare=False)  # of those files


def customized(model: Model, changes: Changes, jobs: int = 1) -> tuple[Model, Lexicon]:
    """Apply the changes. Return the new model, and the pronunciations that were guessed."""
    if changes == Changes():
        return model, Lexicon({})
    old, listed, guessed = model.vocabulary, list[str](), Lexicon({})
    if changes.lm and old.subwords:
        raise AsrError(_OVER_SUBWORDS)
    if changes.words:
        model, listed, guessed = _with_word_list(model, changes.words, changes.encoding)
        if changes == Changes(words=changes.words) and (quick := _extended(model, listed, old)):
            return quick, guessed
    if changes.lm or changes.phrases:
        model = _with_other_lm(model, changes)
    if changes.domain:
        mixed = mix_in(model, changes.domain, changes.encoding, jobs)
        model = replace(model, vocabulary=mixed.vocabulary, repeated=mixed.repeated)
        model = replace(model, lm=mixed.lm, rescore_lm=mixed.whole)
        guessed |= mixed.guessed
    vocabulary, lm, rescore_lm = model.vocabulary, model.lm, model.rescore_lm
    if listed and not changes.phrases:
        lm = _with_words(lm, listed, vocabulary, jobs)
        rescore_lm = rescore_lm and _with_words(rescore_lm, listed, vocabulary, jobs)
        if vocabulary.subwords:  # a listed word's pieces are no sentence, and an export keeps them
            spellings = Text.of_sentences(2 * [vocabulary.tokens([word]) for word in listed])
            order = (rescore_lm or lm).order
            model = replace(model, repeated=model.repeated | Repeated.in_text(spellings, order))
    if not vocabulary.subwords and (more := vocabulary.guess(lm.words, GUESSED_VARIANTS, jobs)):
        vocabulary, guessed = with_guesses(vocabulary, more), guessed | more
    graph = graph_for(vocabulary, lm, model.tree, model.silence_probability, jobs)
    return replace(model, vocabulary=vocabulary, lm=lm, graph=graph, rescore_lm=rescore_lm), guessed


def _with_word_list(
    model: Model, path: Path, encoding: str | None
) -> tuple[Model, list[str], Lexicon]:
    """Add a list's pronunciations to the lexicon. Return the model, the words and the guesses."""
    vocabulary, phone_set = model.vocabulary, model.tree.phone_set
    units = phone_set.units[NUM_SPECIAL_UNITS:]
    listed = read_word_list(path, vocabulary.rule, encoding, phones=units)
    given = {word: variants for word, variants in listed.items() if variants}
    if given and vocabulary.subwords:
        raise AsrError(_OVER_SUBWORDS)
    bare = () if vocabulary.subwords else listed.keys() - given.keys()
    guessed = vocabulary.guess(bare, GUESSED_VARIANTS)
    vocabulary = with_guesses(vocabulary, Lexicon({**given, **guessed}))
    lines = (line.strip() for _, line in read_lines(path, encoding))
    spellings = {re.split(r"[\s,;(]", line)[0]: 1 for line in lines}
    vocabulary = vocabulary.with_written(spellings, words=listed)
    speakable = vocabulary.pronounce(list(listed), phone_set)
    if mute := [word for word in listed if not speakable.get(word)]:
        raise AsrError(
            f"{path}: cannot guess how to say {', '.join(mute[:5])}; spell numbers out, "
            f"or write phones after the word, from {' '.join(units[:100])}"
        )
    return replace(model, vocabulary=vocabulary), list(listed), guessed


def _extended(model: Model, words: Collection[str], old: Vocabulary) -> Model | None:
    """Add a few words to the graph as it stands. Return None if it must be built again."""
    if old.subwords or sum(model.lm.counts) < LARGE_LM:
        return None
    before, lexicon = old.token_lexicon(list(words)), model.vocabulary.token_lexicon(list(words))
    known = set(words).intersection(model.lm.words)
    if changed := [word for word in known if before.get(word) != lexicon[word]]:
        log.info("graph: building it again, as %s is now said in another way", min(changed))
        return None
    if (appended := append_words(model.lm, words)) is None:
        log.info("graph: building it again, as the list is long")
        return None
    (lm, raised), graph = appended, model.graph
    if raised:
        silence = model.silence_probability
        wider = extend_graph(graph, lexicon, lm, raised, model.tree, silence_probability=silence)
        if wider is None:
            log.info("graph: building it again, as this one has no place for new words")
            return None
        graph = wider
    log.info("graph: added %d words, without building it again", len(raised))
    rescore_lm = model.rescore_lm and _with_words(model.rescore_lm, words, model.vocabulary, 1)
    return replace(model, lm=lm, graph=graph, rescore_lm=rescore_lm)


def _with_other_lm(model: Model, changes: Changes) -> Model:
    vocabulary = model.vocabulary
    if model.rescore_lm is not None:
        log.warning("the old model's rescoring LM would undo the new LM, and is left out")
    if changes.phrases:
        lines = dict(read_lines(changes.phrases, changes.encoding))
        lm = phrase_model(_phrases(changes.phrases, lines, vocabulary))
        vocabulary = vocabulary.with_written(count_written(lines.values()))
    else:
        assert changes.lm is not None
        lm = load_lm(changes.lm, vocabulary.rule, changes.encoding)
    return replace(model, vocabulary=vocabulary, lm=lm, rescore_lm=None, repeated=Repeated())


def _phrases(path: Path, lines: Mapping[int, str], vocabulary: Vocabulary) -> list[list[str]]:
    """Tokenize each of the file's numbered lines that has words."""
    phrases = []
    for number, line in lines.items():
        words = vocabulary.words(line)
        if len(words) > MAX_PHRASE_WORDS or sum(map(len, words)) > MAX_PHRASE_LETTERS:
            raise AsrError(
                f"{path}:{number}: a phrase may have at most {MAX_PHRASE_WORDS} words and "
                f"{MAX_PHRASE_LETTERS:,} letters; put one on each line, or give prose as --text"
            )
        if words:
            phrases.append(vocabulary.tokens(words))
    if not phrases:
        raise AsrError(f"{path}: no words; put a phrase on each line")
    return phrases


def _with_words(
    lm: NgramModel, words: Collection[str], vocabulary: Vocabulary, jobs: int
) -> NgramModel:
    if vocabulary.subwords:
        spellings = estimate((vocabulary.tokens([word]) for word in words), max(lm.order, 2))
        return mix([lm, spellings], [1 - _SUBWORD_LIST_WEIGHT, _SUBWORD_LIST_WEIGHT], jobs)
    appended = append_words(lm, words) if sum(lm.counts) >= LARGE_LM else None
    return appended[0] if appended else add_words(lm, words, jobs=jobs)
