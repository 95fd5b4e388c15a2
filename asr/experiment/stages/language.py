"""Stage 3: the lexicon in `EXP/lang` and the language model in `EXP/lm`.

They are separate steps, so that another LM needs no new alignments and no new training. Words
that only the LM's text has are therefore kept with the LM.
"""

import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from asr.base.console import log
from asr.base.errors import AsrError
from asr.base.storage.atomic import atomic_directory
from asr.base.storage.fingerprint import file_fingerprint, path_fingerprint
from asr.base.storage.textfile import open_text
from asr.corpus.options import CorpusOptions
from asr.corpus.text.written import count_written
from asr.experiment.folder import TRAIN, Experiment
from asr.experiment.migrations import read_lm_vocabulary
from asr.experiment.resources import Resources
from asr.experiment.stages.corpus import lexicon_path
from asr.language.lang import subwords
from asr.language.lang.lexicon import Lexicon, read_lexicon
from asr.language.lm.arpa import load_lm
from asr.language.lm.heldout import fit_weights, measure
from asr.language.lm.kneser_ney import estimate
from asr.language.lm.mix import mix
from asr.language.lm.ngram import NgramModel
from asr.language.lm.repeated import Repeated
from asr.language.lm.sources import Source, find_sources, sources_fingerprint
from asr.language.lm.text import Text
from asr.recognition.model import texts as prose
from asr.recognition.model.texts import Estimate, describe, log_measure, with_guesses
from asr.recognition.model.vocabulary import NOT_WORDS, Vocabulary

_MAX_UNKNOWN_SHARE = 0.5  # of the training words; beyond it, the lexicon is for something else
_NAMES = {"transcripts": "the transcripts alone", "graph": "the graph's LM"}
_MOST_WORDS_FOR_PIECES = 2_000_000  # counts are scaled down to about this for sentencepiece

Sets = Mapping[str, Mapping[str, list[str]]]  # words, by set and id


def lexicon_inputs(exp: Experiment) -> dict[str, Any]:
    lexicon, init = lexicon_path(exp, exp.catalog), exp.init_model
    source = lexicon or (init and init / "lexicon.txt")
    return {"lexicon": source and file_fingerprint(source), "encoding": _encoding_of(exp, lexicon)}


def lm_inputs(exp: Experiment) -> dict[str, Any]:
    arpa, sources, init = exp.arpa, _sources(exp), exp.init_model
    return {
        "lm": arpa and path_fingerprint(Path(arpa)),
        "lm_text": sources_fingerprint(sources) if sources else None,
        "init": path_fingerprint(init / "lm") if init and not arpa else None,
        "subwords": exp.inputs.subwords,
        "whole_words": exp.inputs.whole_words,
        "settings": None if arpa and not sources else exp.settings.lm,
        "encoding": _code_page(exp) if arpa or sources else None,
    }


def vocabulary_of(exp: Experiment) -> Vocabulary:
    """Load the vocabulary, with the words or subwords of the current LM."""
    return read_lm_vocabulary(exp.paths)


def lm_of(exp: Experiment) -> NgramModel:
    """Load the LM that the graph is built from."""
    return NgramModel.load(exp.paths.lm / "ngrams")


def whole_lm_of(exp: Experiment) -> NgramModel | None:
    """Load the unpruned LM of `--lm-text`, for rescoring, if one was kept."""
    is_kept = exp.require("lm").results.get("rescore_ngrams")
    return NgramModel.load(exp.paths.lm / "whole") if is_kept else None


def transcripts_of(exp: Experiment, name: str, vocabulary: Vocabulary) -> dict[str, list[str]]:
    texts = exp.texts(name)
    return {key: list(map(sys.intern, vocabulary.words(text))) for key, text in texts.items()}


def _sources(exp: Experiment) -> list[Source]:
    """List `--lm-text`, and the transcripts that lack audio unless `--lm` is the whole LM."""
    sources = find_sources(exp.inputs.lm_texts, CorpusOptions.of(exp.inputs))
    if exp.paths.text_without_audio.exists() and (sources or not exp.arpa):
        sources.append(Source("the transcripts without audio", [exp.paths.text_without_audio]))
    return sources


def _code_page(exp: Experiment) -> str | None:
    encoding = exp.inputs.encoding
    return None if encoding is None or encoding.startswith("utf") else encoding


def _encoding_of(exp: Experiment, lexicon: Path | None) -> str | None:
    """Return the code page only if the lexicon is in it, so an LM text's undoes no training."""
    if lexicon is None or (code_page := _code_page(exp)) is None:
        return None
    with open_text(lexicon, code_page) as stream:
        return code_page if stream.encoding == code_page else None


def make_lexicon(exp: Experiment, resources: Resources) -> None:
    path, init = lexicon_path(exp, exp.catalog), exp.init_model
    rule = exp.settings.text.for_texts(exp.texts(TRAIN).values())
    if path:
        lexicon = read_lexicon(path, rule, exp.inputs.encoding)
        vocabulary = Vocabulary(lexicon, graphemic=False, rule=rule)
    elif init:
        old = Vocabulary.load(init)
        rule = replace(old.rule, language=rule.language or old.rule.language)
        vocabulary = replace(old, subwords=None, rule=rule)
    else:
        vocabulary = Vocabulary(Lexicon({}), graphemic=True, rule=rule)
    words = [word for text in transcripts_of(exp, TRAIN, vocabulary).values() for word in text]
    unknown = [word for word in words if word not in vocabulary.lexicon]
    if not vocabulary.graphemic and len(unknown) > _MAX_UNKNOWN_SHARE * len(words):
        raise AsrError(
            f"{path or init}: lacks {len(unknown) / len(words):.0%} of the training words, such as "
            f"{unknown[0]}; give a lexicon for this language, or --lexicon none to use letters"
        )
    if set(unknown) - NOT_WORDS:
        vocabulary = vocabulary.with_g2p()
    guessed = vocabulary.guess(unknown)
    vocabulary = with_guesses(vocabulary, guessed)
    with atomic_directory(exp.paths.lang) as directory:
        vocabulary.save(directory)
        if not vocabulary.graphemic:
            guessed.write(directory / "guessed.txt")
    units = f"{len(vocabulary.lexicon.phones)} {'letters' if vocabulary.graphemic else 'phones'}"
    log.info("lexicon: %d words over %s", len(vocabulary.lexicon), units)
    if guessed and not vocabulary.graphemic:
        log.info("lexicon: %d are guessed; see %s/guessed.txt", len(guessed), exp.paths.lang)


def make_lm(exp: Experiment, resources: Resources) -> dict[str, Any]:
    inputs, catalog, arpa = exp.inputs, exp.catalog, exp.arpa
    vocabulary = Vocabulary.load(exp.paths.lang)
    vocabulary = vocabulary.with_written(count_written(exp.texts(TRAIN).values()))
    sets = {name: transcripts_of(exp, name, vocabulary) for name in catalog.sets}
    if inputs.subwords and not vocabulary.graphemic:
        raise AsrError(f"{exp.init_model}: its units are phones, so leave out --subwords")
    given = load_lm(Path(arpa), vocabulary.rule, inputs.encoding) if arpa else None
    if given and not inputs.lm_text:
        made = Estimate(vocabulary, given)
    else:
        made = _estimate(exp, vocabulary, sets, given, resources.jobs)
    with atomic_directory(exp.paths.lm) as directory:
        made.vocabulary.save(directory)
        made.lm.save(directory / "ngrams")
        made.repeated.save(directory)
        if made.whole:
            made.whole.save(directory / "whole")
        if made.guessed:
            made.guessed.write(directory / "guessed.txt")
    if made.guessed:
        log.info("lm: %d words are guessed; see %s/guessed.txt", len(made.guessed), exp.paths.lm)
    return _report(made, catalog.tuning, list(sets[catalog.tuning].values()))


def _report(made: Estimate, name: str, dev: list[list[str]]) -> dict[str, Any]:
    """Log the LM's sizes and what it makes of dev, and return the step's results."""
    rows = list(made.results.get("dev", []))
    for role, model in (("graph", made.lm), ("rescoring", made.whole)):
        if model:
            log.info("lm: %s for %s", describe(model), "the graph" if role == "graph" else role)
            unknown, _ = unknown_words(made.vocabulary, model, dev)
            rows.append({"lm": role, **measure(model, dev, made.vocabulary.tokens), "oov": unknown})
    for row in rows:
        log_measure(_NAMES.get(row["lm"], "the rescoring LM"), name, row)
    return {
        "units": "subwords" if made.vocabulary.subwords else "words",
        "rescore_ngrams": made.whole.counts if made.whole else None,
        **made.results,
        "dev": rows,
    }


def _estimate(
    exp: Experiment, vocabulary: Vocabulary, sets: Sets, old: NgramModel | None, jobs: int
) -> Estimate:
    """Mix the LMs of the transcripts and the texts with `old`, or with the `--init` model's."""
    init, repeated, sources = exp.init_model, Repeated(), _sources(exp)
    if not old and init and not (init / "subwords.model").exists():
        old, repeated = NgramModel.load(init / "lm"), Repeated.load(init)
    scored = {name: list(words.values()) for name, words in sets.items()}
    train, dev = scored.pop(TRAIN), scored[exp.catalog.tuning]
    settings, closed = exp.settings.lm, None if vocabulary.graphemic else vocabulary.lexicon
    plain = estimate(train, settings.order, closed)
    spoken = {word for words in train for word in words}
    texts, vocabulary = prose.read_sources(sources, vocabulary, spoken, exp.inputs.encoding)
    names = [source.name for source in sources]
    leaked = prose.find_leaks(names, texts, scored)
    in_dev = next(iter(leaked.values()))
    unseen_dev = [words for place, words in enumerate(dev) if place not in in_dev]
    texts.append(Text.of_sentences(train))
    pieces = exp.inputs.subwords
    is_decided = pieces or exp.inputs.whole_words or exp.inputs.rescore_lm or old
    if vocabulary.graphemic and not is_decided:
        pieces = _choose_pieces(dev, texts)
    if pieces:
        vocabulary = replace(vocabulary, subwords=_train_subwords(texts, pieces))
    estimator = prose.Estimator(vocabulary, repeated, settings, jobs)
    if not (pieces or sources):
        estimator.note_repeats(texts[0].over(plain.words), settings.order)
        lm = mix([plain, old], [0.5, 0.5]) if old else plain
        return estimator.finish(lm, lm.order, None)

    sizes = [sum(text.counts().values()) for text in texts]
    results: dict[str, Any] = {}
    if pieces:  # which can spell any word, so the LM does not show which it has read
        said = {word for sentences in scored.values() for words in sentences for word in words}
        results["new_words"] = sorted(said.difference(NOT_WORDS, *(text.words for text in texts)))
        tokens, order = _cut_into_pieces(exp, texts, sizes, vocabulary)
    else:  # the lexicon has the transcripts' words already
        order, lexicon = settings.order, vocabulary.lexicon
        named = dict(zip(names, texts, strict=False))
        tokens = estimator.learn_words(named, lexicon.phones, known=lexicon)
        named.clear()
    names.append("the transcripts")
    rescores = bool(sources and settings.rescore_order)
    highest = max(order, settings.rescore_order * rescores)
    models = [estimator.model_of(texts.pop(0), tokens, highest) for _ in names]
    if old and not pieces:
        models, names, sizes = [*models, old], [*names, "the given LM"], [*sizes, 0]
    weights = fit_weights(models, list(map(vocabulary.tokens, unseen_dev)))
    results["dev"] = [{"lm": "transcripts", **measure(plain, dev)}]
    if sources:
        rows = list(zip(names, sizes, weights, strict=True))
        log.info("lm: weights fitted on dev: %s", ", ".join(f"{w:.2f} {n}" for n, _, w in rows))
        results["sources"] = [{"name": n, "words": size, "weight": w} for n, size, w in rows]
        results["leaked"] = {name: len(places) for name, places in leaked.items()}
        results["leaked_ids"] = {
            name: [key for place, key in enumerate(sets[name]) if place in places]
            for name, places in leaked.items()
        }
    whole = mix(models, weights, jobs)
    return replace(estimator.finish(whole, order, whole if rescores else None), results=results)


def _choose_pieces(dev: Sequence[list[str]], texts: list[Text]) -> int | None:
    """Choose how many subwords the LM is over. Return None for whole words."""
    unseen = subwords.unseen_share(dev, {word for text in texts for word in text.words})
    reason = f"lm: {unseen:.1%} of the dev words are in no training text, so the LM is over"
    if unseen < subwords.UNSEEN_SHARE_FOR_SUBWORDS:
        log.info("%s whole words; --subwords N would use pieces of words", reason)
        return None
    pieces = subwords.suitable_pieces(sum(sum(text.counts().values()) for text in texts))
    log.info("%s about %d pieces of words; --whole-words would use words", reason, pieces)
    return pieces


def _train_subwords(texts: Sequence[Text], size: int) -> subwords.Subwords:
    counts = sum((Counter(text.counts()) for text in texts), Counter[str]())
    scale = 1 + counts.total() // _MOST_WORDS_FOR_PIECES
    sentences = ([word] * -(-count // scale) for word, count in counts.items())
    return subwords.Subwords.train(sentences, size)


def _cut_into_pieces(
    exp: Experiment, texts: list[Text], sizes: Sequence[int], vocabulary: Vocabulary
) -> tuple[set[str], int]:
    """Cut `texts` into subwords, in place. Return a set that spells any word, and the LM order."""
    assert vocabulary.subwords is not None
    letters = vocabulary.lexicon.phones
    tokens = vocabulary.subwords.inventory(letters, vocabulary.rule.alphabet)
    for place, text in enumerate(texts):
        texts[place] = prose.in_pieces(text, vocabulary)
        tokens.update(texts[place].words)
    per_word = sum(sum(text.counts().values()) for text in texts) / sum(sizes)
    least = 0 if exp.inputs.subwords else subwords.suitable_order(per_word)
    order = max(exp.settings.lm.subword_order, least)
    return prose.speakable_pieces(tokens, vocabulary, letters), order


def unknown_words(
    vocabulary: Vocabulary, lm: NgramModel, sentences: Iterable[Sequence[str]]
) -> tuple[float, list[str]]:
    """Find the words that cannot be written, the commonest first, and their share of all.

    A word can be written if each of its tokens is in the LM, and can be said in the known units.
    """
    said = Counter(word for words in sentences for word in words if word not in NOT_WORDS)
    tokens = {word: vocabulary.tokens([word]) for word in said}
    in_lm = {token for row in tokens.values() for token in row if token in lm.word_ids}
    lexicon, phones = vocabulary.token_lexicon(sorted(in_lm)), set(vocabulary.lexicon.phones)
    writable = {
        token
        for token in in_lm
        if token in lexicon and any(phones.issuperset(way.phones) for way in lexicon[token])
    }
    unknown = [
        word
        for word, _ in said.most_common()
        if not (tokens[word] and writable.issuperset(tokens[word]))
    ]
    return sum(said[word] for word in unknown) / max(said.total(), 1), unknown
