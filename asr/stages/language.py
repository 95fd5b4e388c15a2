"""Stage 3: the lexicon in `EXP/lang` and the language model in `EXP/lm`.

They are separate steps, so that another LM needs no new alignments and no new training. Words
that only the LM's text has are therefore kept with the LM.
"""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from asr.console import log
from asr.corpus.transcripts import read_kaldi_text
from asr.errors import AsrError
from asr.experiment.folder import Experiment
from asr.lang.lexicon import Lexicon, read_lexicon
from asr.lang.subwords import Subwords
from asr.lm.arpa import load_lm
from asr.lm.heldout import measure
from asr.lm.ngram import NgramModel
from asr.lm.sources import Source, find_sources, sources_fingerprint
from asr.model.location import find_model
from asr.model.texts import describe, log_measure, with_guesses
from asr.model.vocabulary import NOT_WORDS, Vocabulary
from asr.stages.corpus import TRAIN, Catalog, lexicon_path
from asr.stages.estimation import Estimate, Request, estimate_lm
from asr.storage.atomic import atomic_directory
from asr.storage.fingerprint import file_fingerprint, path_fingerprint
from asr.storage.textfile import code_page, open_text
from asr.text.written import count_written

_MAX_UNKNOWN_SHARE = 0.5  # of the training words; beyond it, the lexicon is for something else
_NAMES = {"transcripts": "the transcripts alone", "graph": "the graph's LM"}


def make_language(exp: Experiment, jobs: int) -> None:
    catalog, inputs = Catalog.load(exp), exp.inputs
    lexicon = lexicon_path(exp, catalog)
    init = find_model(Path(inputs.init)) if inputs.init else None
    source = lexicon or (init and init / "lexicon.txt")
    exp.run(
        "lexicon",
        lambda: _make_lexicon(exp, lexicon, init),
        inputs={"lexicon": source and file_fingerprint(source), "encoding": _code_page(lexicon)},
        after=[f"text/{TRAIN}"],
        outputs=["lang"],
    )
    arpa = inputs.lm or (None if inputs.lm_text or inputs.subwords else catalog.lm)
    sources = find_sources(inputs.lm_texts)
    identity = {
        "lm": arpa and path_fingerprint(Path(arpa)),
        "lm_text": sources_fingerprint(sources) if sources else None,
        "init": path_fingerprint(init / "lm") if init and not arpa else None,
        "subwords": inputs.subwords,
        "whole_words": inputs.whole_words,
        "settings": None if arpa else exp.settings.lm,
        "encoding": code_page() if arpa or sources else None,
    }
    dev = [] if _has_first_release_lm(exp, identity) else [f"text/{catalog.tuning}"]
    exp.run(
        "lm",
        lambda: _make_lm(exp, arpa, sources, init, jobs),
        inputs=identity,
        after=["lexicon", *dev],
        outputs=["lm"],
    )


def vocabulary_of(exp: Experiment) -> Vocabulary:
    """With the words or subwords of the current LM."""
    if (exp.root / "lm" / "vocabulary.json").exists():
        return Vocabulary.load(exp.root / "lm")
    path = exp.root / "lm" / "subwords.model"  # all that the first release kept there
    vocabulary = Vocabulary.load(exp.root / "lang")
    return replace(vocabulary, subwords=Subwords.load(path)) if path.exists() else vocabulary


def lm_of(exp: Experiment) -> NgramModel:
    """The LM of the graph."""
    return NgramModel.load(exp.root / "lm" / "ngrams")


def whole_lm_of(exp: Experiment) -> NgramModel | None:
    """The unpruned LM of `--lm-text`, for rescoring."""
    is_kept = exp.require("lm").results.get("rescore_ngrams")
    return NgramModel.load(exp.root / "lm" / "whole") if is_kept else None


def transcripts_of(exp: Experiment, name: str, vocabulary: Vocabulary) -> dict[str, list[str]]:
    texts = _written(exp, name)
    return {key: list(map(sys.intern, vocabulary.words(text))) for key, text in texts.items()}


def _written(exp: Experiment, name: str) -> dict[str, str]:
    return read_kaldi_text(exp.root / "data" / name / "text")


def _code_page(lexicon: Path | None) -> str | None:
    """Only if the lexicon is in it: `--encoding` for an LM's text must not undo the training."""
    if lexicon is None or code_page() is None:
        return None
    with open_text(lexicon) as stream:
        return code_page() if getattr(stream, "encoding", None) == code_page() else None


def _has_first_release_lm(exp: Experiment, identity: dict[str, Any]) -> bool:
    """Such an LM owes nothing to dev, and stays for as long as its own inputs do."""
    old, after = exp.stamp("lm"), {"lexicon": exp.require("lexicon").fingerprint}
    return bool(old and not old.changes(identity, after) and (exp.root / "lm").exists())


def _make_lexicon(exp: Experiment, path: Path | None, init: Path | None) -> None:
    rule = exp.settings.text.for_texts(_written(exp, TRAIN).values())
    if path:
        vocabulary = Vocabulary(read_lexicon(path, rule), graphemic=False, rule=rule)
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
    with atomic_directory(exp.root / "lang") as directory:
        vocabulary.save(directory)
        if not vocabulary.graphemic:
            guessed.write(directory / "guessed.txt")
    units = f"{len(vocabulary.lexicon.phones)} {'letters' if vocabulary.graphemic else 'phones'}"
    log.info("lexicon: %d words over %s", len(vocabulary.lexicon), units)
    if guessed and not vocabulary.graphemic:
        log.info("lexicon: %d are guessed; see %s", len(guessed), exp.root / "lang/guessed.txt")


def _make_lm(
    exp: Experiment, arpa: str | None, sources: Sequence[Source], init: Path | None, jobs: int
) -> dict[str, Any]:
    inputs, catalog = exp.inputs, Catalog.load(exp)
    vocabulary = Vocabulary.load(exp.root / "lang")
    vocabulary = vocabulary.with_written(count_written(_written(exp, TRAIN).values()))
    sets = {name: list(transcripts_of(exp, name, vocabulary).values()) for name in catalog.sets}
    if inputs.subwords and not vocabulary.graphemic:
        raise AsrError(f"{init}: its units are phones, so leave out --subwords")
    if arpa:
        made = Estimate(vocabulary, load_lm(Path(arpa), vocabulary.rule))
    else:
        over_words = init is not None and not (init / "subwords.model").exists()
        request = Request(
            train=sets[TRAIN],
            scored={name: sets[name] for name in catalog.scored},
            sources=sources,
            old=NgramModel.load(init / "lm") if init and over_words else None,
            subwords=inputs.subwords,
            may_choose_subwords=not (inputs.whole_words or inputs.rescore_lm or over_words),
            settings=exp.settings.lm,
        )
        made = estimate_lm(request, vocabulary, jobs)
    with atomic_directory(exp.root / "lm") as directory:
        made.vocabulary.save(directory)
        made.lm.save(directory / "ngrams")
        if made.whole:
            made.whole.save(directory / "whole")
        if made.guessed:
            made.guessed.write(directory / "guessed.txt")
    if made.guessed:
        log.info("lm: %d words are guessed; see %s", len(made.guessed), exp.root / "lm/guessed.txt")
    return _report(made, catalog.tuning, sets[catalog.tuning])


def _report(made: Estimate, name: str, dev: list[list[str]]) -> dict[str, Any]:
    """Log the LM's sizes and what it makes of dev, and return them as the step's results."""
    rows = list(made.results.get("dev", []))
    for role, model in (("graph", made.lm), ("rescoring", made.whole)):
        if model:
            log.info("lm: %s for %s", describe(model), "the graph" if role == "graph" else role)
            rows.append({"lm": role, **measure(model, dev, made.vocabulary.tokens)})
    for row in rows:
        log_measure(_NAMES.get(row["lm"], "the rescoring LM"), name, row)
    return {
        "units": "subwords" if made.vocabulary.subwords else "words",
        "pieces": None,
        "vocabulary": len(set(made.lm.words) - NOT_WORDS),
        "guessed": len(made.guessed),
        "ngrams": made.lm.counts,
        "rescore_ngrams": made.whole.counts if made.whole else None,
        **made.results,
        "dev": rows,
    }
