"""From people's texts to a model's LMs and graph, for recipes and `customize`."""

from collections import Counter
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from asr.base.console import log
from asr.base.errors import AsrError
from asr.corpus.text.normalize import UNKNOWN_WORD
from asr.hmm.graph.decoding import DecodingGraph
from asr.hmm.graph.hclg import build_graph
from asr.hmm.tree import Tree
from asr.language.lang.lexicon import Lexicon, Pronunciation
from asr.language.lm.heldout import sentences_in
from asr.language.lm.kneser_ney import estimate_text
from asr.language.lm.ngram import BOS, EOS, NgramModel, Sentences
from asr.language.lm.prose import ProseReader
from asr.language.lm.prune import prune, truncate
from asr.language.lm.repeated import Repeated
from asr.language.lm.settings import LmSettings
from asr.language.lm.sources import Source
from asr.language.lm.text import Text
from asr.recognition.model.vocabulary import NOT_WORDS, Vocabulary

GUESSED_VARIANTS = 3
_LEAST_VARIANT = 0.3  # beside the best guess's 1; a text has too many words to keep weaker ones
_LONGEST_WORD = 50  # characters; what is longer is an address or a code
_MOST_UNSPEAKABLE = 0.5


@dataclass
class Estimate:
    vocabulary: Vocabulary
    lm: NgramModel
    whole: NgramModel | None = None  # for rescoring
    guessed: Lexicon = field(default_factory=lambda: Lexicon({}))
    repeated: Repeated = field(default_factory=Repeated)
    results: dict[str, Any] = field(default_factory=dict)


class Estimator:
    """The steps from texts to LMs. The caller chooses the weights that mix them."""

    def __init__(
        self, vocabulary: Vocabulary, repeated: Repeated, settings: LmSettings, jobs: int
    ) -> None:
        """Start from the `repeated` n-grams of any older LM that will be mixed in."""
        self.vocabulary, self._settings, self._jobs = vocabulary, settings, jobs
        self._guessed, self._repeated = Lexicon({}), repeated

    def learn_words(
        self, texts: Mapping[str, Text], units: Collection[str], known: Collection[str] = ()
    ) -> set[str]:
        """Give the vocabulary the named texts' commonest words. Returns those and `known`."""
        vocabulary, most = self.vocabulary.with_g2p(), self._settings.max_words
        words, self._guessed = choose_words([*texts.values()], vocabulary, units, most, self._jobs)
        self.vocabulary = with_guesses(vocabulary, self._guessed)
        words.update(known)
        for name, text in texts.items():
            _report_coverage(name, text, words)
        return words

    def model_of(self, text: Text, tokens: Collection[str], order: int) -> NgramModel:
        """Estimate a Kneser-Ney model, in which all but `tokens` are the unknown word."""
        text = text.over([BOS, EOS, *sorted({*tokens, UNKNOWN_WORD} - {BOS, EOS})])
        self.note_repeats(text, order)
        return estimate_text(text, order, self._jobs)

    def note_repeats(self, text: Text, order: int) -> None:
        self._repeated |= Repeated.in_text(text, order)

    def finish(self, for_graph: NgramModel, order: int, whole: NgramModel | None) -> Estimate:
        """Cut `for_graph` down to `order` and prune it. `whole` is kept for rescoring."""
        settings = self._settings
        lm = prune(truncate(for_graph, order), settings.prune, settings.max_ngrams, self._jobs)
        return Estimate(self.vocabulary, lm, whole, self._guessed, self._repeated)


def read_sources(
    sources: Sequence[Source], vocabulary: Vocabulary, spoken: Container[str], encoding: str | None
) -> tuple[list[Text], Vocabulary]:
    """Read the texts, and teach the vocabulary how they write. Transcripts use `spoken`."""
    words = replace(vocabulary).words  # a copy, since it remembers all that it has read
    reader = ProseReader(vocabulary.rule, words, spoken, vocabulary.lexicon)
    texts, written = [], []
    for source in sources:
        text, uses = reader.read(source.files, encoding)
        if not len(text.tokens):
            raise AsrError(f"{source.name}: no words; check that this is the right text")
        texts.append(text)
        written.append(uses)
    return texts, vocabulary.with_written(*written)


def find_leaks(
    names: Sequence[str], texts: Sequence[Text], sets: Mapping[str, Sentences]
) -> dict[str, set[int]]:
    """Warn of each set's utterances that the texts hold, and give their places."""
    found: dict[str, set[int]] = {name: set() for name in sets}
    for source, text in zip(names, texts, strict=True):
        for name, held in sentences_in(text, sets).items() if sets else ():
            found[name].update(held)
            if held:
                log.warning(
                    "%s holds %d of the %d utterances of %s, such as '%s'. The error rate on that "
                    "set will be too good; take those passages out of the text",
                    source,
                    len(held),
                    len(sets[name]),
                    name,
                    " ".join(sets[name][held[0]][:12]),
                )
    return found


def choose_words(
    texts: Sequence[Text], vocabulary: Vocabulary, units: Collection[str], most: int, jobs: int
) -> tuple[set[str], Lexicon]:
    """Choose up to `most` words that can be said in `units`. Return them and their guesses.

    Words rank by their share of a text, so a small text on a subject keeps even its rarest ones.
    """
    shares: dict[str, float] = {}
    for text in texts:
        for word, count in text.counts().items():
            if word != UNKNOWN_WORD and len(word) <= _LONGEST_WORD:
                shares[word] = shares.get(word, 0.0) + count / len(text.tokens)
    ranked = sorted(shares.values(), reverse=True)
    least = ranked[most] if len(ranked) > most else 0.0
    if ranked and least == ranked[0]:  # all are equally rare
        wanted = list(shares)[:most]
    else:
        wanted = [word for word, share in shares.items() if share > least]
    inventory = set(units)
    guessed = {
        word: likely
        for word, variants in vocabulary.guess(wanted, GUESSED_VARIANTS, jobs).items()
        if (likely := [v for v in variants if v.probability >= _LEAST_VARIANT])
        and _can_say(inventory, likely)
    }
    chosen = {word for word in wanted if word in guessed or word in vocabulary.lexicon}
    return chosen, Lexicon({} if vocabulary.graphemic else guessed)


def _report_coverage(name: str, text: Text, words: Container[str]) -> None:
    """Say what part of a text the vocabulary leaves out."""
    counts = text.counts()
    missed = Counter({w: n for w, n in counts.items() if w not in words and w not in NOT_WORDS})
    total = sum(counts.values())
    examples = ", ".join(word[:_LONGEST_WORD] for word, _ in missed.most_common(3))
    note = f"; {missed.total():,} are too rare or cannot be said, such as {examples}"
    log.info("lm: %s has %s words%s", name, f"{total:,}", note if missed else "")
    if missed.total() > _MOST_UNSPEAKABLE * total:
        log.warning(
            "%s: most of its words are left out; check its language and script, and spell numbers "
            "out or set language under [text]",
            name,
        )


def with_guesses(vocabulary: Vocabulary, guessed: Lexicon) -> Vocabulary:
    return replace(vocabulary, lexicon=vocabulary.lexicon | guessed)


def in_pieces(text: Text, vocabulary: Vocabulary) -> Text:
    return text.rewritten(lambda word: vocabulary.tokens([word]))


def speakable_pieces(
    pieces: Collection[str], vocabulary: Vocabulary, units: Collection[str]
) -> set[str]:
    lexicon, inventory = vocabulary.token_lexicon(list(pieces)), set(units)
    return {piece for piece in lexicon if _can_say(inventory, lexicon[piece])}


def _can_say(units: set[str], variants: Sequence[Pronunciation]) -> bool:
    return any(units.issuperset(variant.phones) for variant in variants)


def log_measure(lm: str, sentences: str, measured: Mapping[str, float | None]) -> None:
    """Log what `heldout.measure` gave for the LM and the sentences of those names."""
    perplexity = measured["perplexity"]
    log.info(
        "lm: with %s, %s of the words of %s are outside the vocabulary, and the perplexity of the "
        "others is %s",
        lm,
        f"{measured['oov']:.2%}",
        sentences,
        f"{perplexity:.1f}" if perplexity else "unknown",
    )


def describe(model: NgramModel) -> str:
    return f"{' + '.join(f'{count:,}' for count in model.counts)} n-grams"


def graph_for(
    vocabulary: Vocabulary, lm: NgramModel, tree: Tree, silence_probability: float, jobs: int = 1
) -> DecodingGraph:
    lexicon, units = vocabulary.token_lexicon(lm.words), set(tree.phone_set.units)
    words = (word for word in lm.words if word not in NOT_WORDS)
    if unspeakable := [word for word in words if not _can_say(units, lexicon.get(word, ()))]:
        log.warning(
            "%d words of the LM have no pronunciation in the model's units and cannot be "
            "recognised, such as %s",
            len(unspeakable),
            ", ".join(unspeakable[:3]),
        )
    pieces = vocabulary.subwords is not None
    graph = build_graph(
        lexicon, lm, tree, silence_probability=silence_probability, pieces=pieces, jobs=jobs
    )
    log.info("graph: %s nodes, %s arcs", f"{len(graph.nodes):,}", f"{len(graph.arcs):,}")
    return graph
