"""Stage 3: the lexicon in `EXP/lang` and the language model in `EXP/lm`.

They are separate steps, so that another LM needs no new alignments and no new training.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from asr.console import log
from asr.corpus.transcripts import read_kaldi_text
from asr.errors import AsrError
from asr.lang.lexicon import Lexicon, read_lexicon
from asr.lang.subwords import Subwords
from asr.lm.arpa import load_lm
from asr.lm.kneser_ney import estimate
from asr.lm.mix import interpolate
from asr.lm.ngram import NgramModel
from asr.lm.prune import prune
from asr.model.location import find_model
from asr.model.vocabulary import Vocabulary, read_sentences
from asr.pipeline.corpus import TRAIN, Catalog, lexicon_path
from asr.pipeline.experiment import Experiment
from asr.storage.atomic import atomic_directory
from asr.storage.fingerprint import file_fingerprint, path_fingerprint
from asr.storage.textfile import code_page

_MAX_UNKNOWN_SHARE = 0.5  # of the training words; beyond it, the lexicon is for something else
_OLD_LM_WEIGHT = 0.5


def make_language(exp: Experiment, jobs: int) -> None:
    catalog, inputs = Catalog.load(exp), exp.inputs
    lexicon = lexicon_path(exp, catalog)
    init = find_model(Path(inputs.init)) if inputs.init else None
    source = lexicon or (init and init / "lexicon.txt")
    encoding = {"encoding": code_page()} if code_page() else {}
    exp.run(
        "lexicon",
        lambda: _make_lexicon(exp, lexicon, init),
        inputs={"lexicon": source and file_fingerprint(source)} | encoding,
        after=[f"text/{TRAIN}"],
        outputs=["lang"],
    )
    arpa = inputs.lm or (None if inputs.lm_text or inputs.subwords else catalog.lm)
    sources = {
        "lm": arpa,
        "lm_text": inputs.lm_text,
        "init": None if arpa else init and init / "lm",
    }
    exp.run(
        "lm",
        lambda: _make_lm(exp, arpa, init),
        inputs={name: path and path_fingerprint(Path(path)) for name, path in sources.items()}
        | {"subwords": inputs.subwords, "settings": None if arpa else exp.settings.lm}
        | encoding,
        after=["lexicon"],
        outputs=["lm"],
    )


def vocabulary_of(exp: Experiment) -> Vocabulary:
    """With the subwords of the current LM, if it has them."""
    path = exp.root / "lm" / "subwords.model"
    vocabulary = Vocabulary.load(exp.root / "lang")
    return replace(vocabulary, subwords=Subwords.load(path)) if path.exists() else vocabulary


def lm_of(exp: Experiment) -> NgramModel:
    return NgramModel.load(exp.root / "lm" / "ngrams")


def transcripts_of(exp: Experiment, name: str, vocabulary: Vocabulary) -> dict[str, list[str]]:
    texts = read_kaldi_text(exp.root / "data" / name / "text")
    return {key: list(map(sys.intern, vocabulary.words(text))) for key, text in texts.items()}


def _make_lexicon(exp: Experiment, path: Path | None, init: Path | None) -> None:
    if path:
        vocabulary = Vocabulary(read_lexicon(path), graphemic=False)
    elif init:
        vocabulary = replace(Vocabulary.load(init), subwords=None)
    else:
        vocabulary = Vocabulary(Lexicon({}), graphemic=True)
    words = [word for text in transcripts_of(exp, TRAIN, vocabulary).values() for word in text]
    unknown = [word for word in words if word not in vocabulary.lexicon]
    if not vocabulary.graphemic and len(unknown) > _MAX_UNKNOWN_SHARE * len(words):
        raise AsrError(
            f"{path or init}: lacks {len(unknown) / len(words):.0%} of the training words, such as "
            f"{unknown[0]}; give a lexicon for this language, or --lexicon none to use letters"
        )
    guessed = vocabulary.guess(unknown)
    vocabulary = replace(vocabulary, lexicon=Lexicon({**vocabulary.lexicon, **guessed}))
    with atomic_directory(exp.root / "lang") as directory:
        vocabulary.save(directory)
        if not vocabulary.graphemic:
            guessed.write(directory / "guessed.txt")
    units = f"{len(vocabulary.lexicon.phones)} {'letters' if vocabulary.graphemic else 'phones'}"
    log.info("lexicon: %d words over %s", len(vocabulary.lexicon), units)
    if guessed and not vocabulary.graphemic:
        log.info("lexicon: %d are guessed; see %s", len(guessed), exp.root / "lang/guessed.txt")


def _make_lm(exp: Experiment, arpa: str | None, init: Path | None) -> None:
    vocabulary, settings = Vocabulary.load(exp.root / "lang"), exp.settings.lm

    def sentences() -> Iterator[list[str]]:
        if exp.inputs.lm_text:
            return read_sentences(Path(exp.inputs.lm_text), vocabulary)
        return iter(transcripts_of(exp, TRAIN, vocabulary).values())

    with atomic_directory(exp.root / "lm") as directory:
        if arpa:
            lm = load_lm(Path(arpa))
        elif exp.inputs.subwords:
            if not vocabulary.graphemic:
                raise AsrError(f"{init}: its units are phones, so leave out --subwords")
            subwords = Subwords.train(sentences(), exp.inputs.subwords)
            subwords.save(directory / "subwords.model")
            pieces = map(replace(vocabulary, subwords=subwords).tokens, sentences())
            lm = estimate(pieces, settings.subword_order)
        else:
            lm = estimate(
                sentences(), settings.order, None if vocabulary.graphemic else vocabulary.lexicon
            )
            if init and not (init / "subwords.model").exists():
                lm = interpolate(lm, NgramModel.load(init / "lm"), _OLD_LM_WEIGHT)
        if settings.prune and not arpa:
            lm = prune(lm, settings.prune)
        lm.save(directory / "ngrams")
    log.info("lm: %s n-grams", " + ".join(f"{count:,}" for count in lm.counts))
