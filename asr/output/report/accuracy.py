"""One scored set as the report shows it: its rates in plain words, its errors and its cautions."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace

from asr.output.scoring import wer
from asr.output.scoring.edits import Pair, alignment
from asr.output.scoring.kinds import sort_errors

# These keep the page to a few MB, whatever the size of the corpus.
MAX_SPEAKERS = 100
MAX_CONFUSIONS = 15
MAX_UTTERANCES = 200
MAX_ALIGNED_WORDS = 8000
HEARD_SPEAKERS, HEARD_UTTERANCES = 5, 10  # the worst of each set have a player

_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905


@dataclass(frozen=True)
class Leak:
    """The utterances of a set that the LM's text holds. An older experiment has only the count."""

    count: int = 0
    ids: Sequence[str] = ()


@dataclass(frozen=True)
class ScoredSet:
    """Normalised words and speakers, by utterance id."""

    name: str
    references: Mapping[str, Sequence[str]]
    hypotheses: Mapping[str, Sequence[str]]
    speakers: Mapping[str, str]
    leak: Leak = field(default_factory=Leak)

    def without(self, ids: Container[str]) -> "ScoredSet":
        kept = {key: words for key, words in self.references.items() if key not in ids}
        return replace(self, references=kept)


@dataclass(frozen=True)
class SetCounts:
    listed: int  # utterances in the corpus
    used: int  # those that no stage dropped
    hours: float  # of those used


@dataclass(frozen=True)
class Rate:
    """A row of a table. `value` is the rate that the page leads with, WER or CER."""

    name: str
    utterances: int
    words: int
    value: float
    bootstrap_interval: tuple[float, float]

    @property
    def interval(self) -> tuple[float, float] | None:
        return self.bootstrap_interval if self.utterances >= wer.FEWEST_UTTERANCES else None

    @property
    def reach(self) -> float:
        """Return the highest rate that this row's plot must show."""
        return max(self.value, self.interval[1]) if self.interval else self.value


@dataclass(frozen=True)
class AlignedUtterance:
    id: str
    errors: int
    words: int
    missing: bool
    pairs: Sequence[Pair]
    pairs_left_out: int


class SetAccuracy:
    """All that the page shows of one set. Speakers and utterances are listed worst first."""

    def __init__(self, scored: ScoredSet, by_characters: bool, new_words: Container[str]) -> None:
        self.score = score = wer.score(scored.references, scored.hypotheses)
        leading = (score.cer, score.cer_interval) if by_characters else (score.wer, score.interval)
        self.total = Rate(scored.name, score.utterances, score.words, *leading)
        alignments = alignments_of(scored)
        self.kinds = sort_errors(alignments.values(), new_words)
        confusions = self.kinds.confusions.items()
        self.confusions = {kind: seen.most_common(MAX_CONFUSIONS) for kind, seen in confusions}
        self.utterances = _worst_utterances(scored, alignments)

        ids_by_speaker = defaultdict(list)
        for key in scored.references:
            ids_by_speaker[scored.speakers.get(key, key)].append(key)
        self.num_speakers = len(ids_by_speaker)
        self.speakers = _speaker_rates(scored, ids_by_speaker, by_characters)
        self.worst_of: dict[str, AlignedUtterance] = {}  # of each of the worst speakers
        for speaker in self.speakers[:HEARD_SPEAKERS]:
            own = {key: alignments[key] for key in ids_by_speaker[speaker.name]}
            if worst := _worst_utterances(scored, own):
                self.worst_of[speaker.name] = worst[0]
        self.heard = [*self.utterances[:HEARD_UTTERANCES], *self.worst_of.values()]


def in_plain_words(name: str, result: wer.Score, by_characters: bool) -> str:
    """Say the error rates as a person would: "four words in ten, and one letter in twelve"."""
    if not result.errors:
        return f"In {name}, no word is wrong."
    if by_characters or not result.character_errors:
        part = _fraction(*((result.cer, "character") if by_characters else (result.wer, "word")))
        return f"In {name}, about {part} {'is' if part.startswith('one ') else 'are'} wrong."
    words, letters = _fraction(result.wer, "word"), _fraction(result.cer, "letter")
    return f"In {name}, about {words}, and {letters}, are wrong."


def _fraction(percent: float, noun: str) -> str:
    if percent >= 36:
        return f"{_NUMBERS[min(round(percent / 10), 10)]} {noun}s in ten"
    every = int(float(f"{100 / max(percent, 1e-3):.2g}") + 0.5)
    return f"one {noun} in {_NUMBERS[every] if every < len(_NUMBERS) else f'{every:,}'}"


def alignments_of(scored: ScoredSet) -> dict[str, list[Pair]]:
    heard = scored.hypotheses
    return {key: alignment(said, heard.get(key, ())) for key, said in scored.references.items()}


def _speaker_rates(
    scored: ScoredSet, ids_by_speaker: Mapping[str, Sequence[str]], by_characters: bool
) -> list[Rate]:
    if len(ids_by_speaker) == len(scored.references):  # every utterance is its own speaker
        return []
    references = wer.as_characters(scored.references) if by_characters else scored.references
    hypotheses = wer.as_characters(scored.hypotheses) if by_characters else scored.hypotheses
    said = {name: {key: references[key] for key in ids} for name, ids in ids_by_speaker.items()}
    rates = {name: wer.word_error_rate(said[name], hypotheses) for name in said}
    worst = sorted(said, key=lambda name: -rates[name])[:MAX_SPEAKERS]
    words = {name: sum(len(scored.references[key]) for key in said[name]) for name in worst}
    return [
        Rate(name, len(said[name]), words[name], *wer.error_rate(said[name], hypotheses))
        for name in worst
    ]


def _worst_utterances(
    scored: ScoredSet, alignments: Mapping[str, Sequence[Pair]]
) -> list[AlignedUtterance]:
    errors = {key: sum(pair.kind != "correct" for pair in alignments[key]) for key in alignments}
    worst = []
    room = MAX_ALIGNED_WORDS
    for key in sorted(errors, key=lambda key: -errors[key])[:MAX_UTTERANCES]:
        if errors[key] == 0 or room == 0:
            break
        shown = alignments[key][:room]
        room -= len(shown)
        words, is_missing = len(scored.references[key]), key not in scored.hypotheses
        left_out = len(alignments[key]) - len(shown)
        worst.append(AlignedUtterance(key, errors[key], words, is_missing, shown, left_out))
    return worst


def cautions_for(
    sets: Sequence[ScoredSet], counts: Mapping[str, SetCounts]
) -> dict[str, list[str]]:
    """Say, by set, what its rate leaves out and what flatters it. `counts` has training's too."""
    found: dict[str, list[str]] = {}
    scored_names = {scored.name for scored in sets}
    for name, count in counts.items():
        if dropped := count.listed - count.used:
            use = "this rate leaves" if name in scored_names else "training left"
            found[name] = [
                f"{dropped:,} of {count.listed:,} utterances could not be used, "
                f"so {use} them out. dropped.txt says why."
            ]
    for scored in sets:
        if scored.leak.count:
            found.setdefault(scored.name, []).append(_leak(scored))
    return found


def _leak(scored: ScoredSet) -> str:
    text = (
        f"This rate is too good: the LM's text holds {scored.leak.count:,} of these "
        f"{len(scored.references):,} utterances."
    )
    others = scored.without(set(scored.leak.ids)).references
    if scored.leak.ids and others:
        result, is_unspaced = wer.score(others, scored.hypotheses), wer.is_mostly_unspaced(others)
        measure, rate = ("CER", result.cer) if is_unspaced else ("WER", result.wer)
        text += f" On the others, the {measure} is {rate:.2f}%."
    return f"{text} Take those passages out of --lm-text."
