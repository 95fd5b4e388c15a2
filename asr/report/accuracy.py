"""One scored set as the report shows it: rates by speaker, confusions, the worst utterances."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from asr.report.content import ScoredSet
from asr.scoring.analysis import Pair, align_words, count_confusions
from asr.scoring.wer import Score, score

# These keep the page to a few MB, whatever the size of the corpus.
MAX_SPEAKERS = 100
MAX_CONFUSIONS = 15
MAX_UTTERANCES = 200
MAX_ALIGNED_WORDS = 8000

_FEWEST_FOR_INTERVAL = 5  # resampling fewer utterances gives an interval that is far too narrow


@dataclass(frozen=True)
class Rate:
    """A row of a table. `value` and `interval` are those of the rate that the page leads with."""

    name: str
    score: Score
    value: float
    interval: tuple[float, float] | None

    @property
    def reach(self) -> float:
        """How far along the axis this row is drawn."""
        return max(self.value, self.interval[1]) if self.interval else self.value


@dataclass(frozen=True)
class AlignedUtterance:
    id: str
    errors: int
    words: int
    missing: bool
    pairs: Sequence[Pair]
    pairs_left_out: int


@dataclass(frozen=True)
class SetAccuracy:
    total: Rate
    num_speakers: int
    speakers: Sequence[Rate]  # worst first; none where every utterance is its own speaker
    confusions: Mapping[str, Sequence[tuple[Pair, int]]]
    utterances: Sequence[AlignedUtterance]  # most errors first


def analyse(scored: ScoredSet, by_characters: bool) -> SetAccuracy:
    def rate(name: str, ids: Sequence[str]) -> Rate:
        result = score({key: scored.references[key] for key in ids}, scored.hypotheses)
        value, interval = (
            (result.cer, result.cer_interval) if by_characters else (result.wer, result.interval)
        )
        return Rate(name, result, value, interval if len(ids) >= _FEWEST_FOR_INTERVAL else None)

    ids_by_speaker = defaultdict(list)
    for key in scored.references:
        ids_by_speaker[scored.speakers.get(key, key)].append(key)
    speakers = []
    if len(ids_by_speaker) < len(scored.references):
        largest = sorted(ids_by_speaker.items(), key=lambda item: -len(item[1]))[:MAX_SPEAKERS]
        speakers = sorted((rate(*item) for item in largest), key=lambda row: -row.value)

    alignments = {
        key: align_words(words, scored.hypotheses.get(key, ()))
        for key, words in scored.references.items()
    }
    confusions = count_confusions(alignments.values())
    return SetAccuracy(
        total=rate(scored.name, list(scored.references)),
        num_speakers=len(ids_by_speaker),
        speakers=speakers,
        confusions={kind: seen.most_common(MAX_CONFUSIONS) for kind, seen in confusions.items()},
        utterances=_worst_utterances(scored, alignments),
    )


def _worst_utterances(
    scored: ScoredSet, alignments: Mapping[str, Sequence[Pair]]
) -> list[AlignedUtterance]:
    errors = {
        key: sum(pair.kind != "correct" for pair in pairs) for key, pairs in alignments.items()
    }
    worst = []
    room = MAX_ALIGNED_WORDS
    for key in sorted(errors, key=lambda key: -errors[key])[:MAX_UTTERANCES]:
        if errors[key] == 0 or room == 0:
            break
        shown = alignments[key][:room]
        room -= len(shown)
        worst.append(
            AlignedUtterance(
                id=key,
                errors=errors[key],
                words=len(scored.references[key]),
                missing=key not in scored.hypotheses,
                pairs=shown,
                pairs_left_out=len(alignments[key]) - len(shown),
            )
        )
    return worst
