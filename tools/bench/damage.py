"""Lay out LibriSpeech as long recordings with loose text, for `loose_text.py` to measure on.

Each chapter becomes one file with a minute of other speech in front. Its text loses 5% of its
sentences, gains as many that were never said, and has 3% of its words changed. A sentence is one of
LibriSpeech's utterances.

    python tools/bench/damage.py LibriSpeech/dev-clean-2 damaged-dev
    python tools/bench/damage.py LibriSpeech/train-clean-5 damaged-train --short-minutes 30

OUT/corpus.jsonl is the corpus, OUT/clean.jsonl the chapters' utterances as they were, and
OUT/truth.json says what was done.
"""

import argparse
import json
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile

RATE = 16000
LEFT_OUT, CHANGED, OTHER_SECONDS = 0.05, 0.03, 60


class Sentence(NamedTuple):
    id: str
    path: Path
    words: list[str]

    @property
    def seconds(self) -> float:
        return float(soundfile.info(self.path).duration)


def read_chapters(root: Path) -> dict[str, list[Sentence]]:
    chapters = defaultdict(list)
    for path in sorted(root.absolute().rglob("*.trans.txt")):
        for key, *words in map(str.split, path.read_text().splitlines()):
            if (audio := path.with_name(f"{key}.flac")).exists():
                chapters[key.rpartition("-")[0]].append(Sentence(key, audio, words))
    return chapters


def damaged_text(
    chapter: Sequence[Sentence], others: Sequence[Sentence], rng: random.Random
) -> list[tuple[str, str, str | None]]:
    """Each word, whether it is `said`, `changed` or `unsaid`, and which word of the audio it is."""
    count = int(LEFT_OUT * len(chapter) + rng.random())
    left_out = rng.sample(chapter, count)
    vocabulary = [word for sentence in others for word in sentence.words]
    sentences: list[list[tuple[str, str, str | None]]] = []
    for sentence in chapter:
        if sentence not in left_out:
            sentences.append([])
            for place, word in enumerate(sentence.words):
                given = rng.choice(vocabulary) if rng.random() < CHANGED else word
                kind = "said" if given == word else "changed"
                sentences[-1].append((given, kind, f"{sentence.id} {place}"))
    for added in rng.sample(others, count):
        place = rng.randrange(len(sentences) + 1)
        sentences.insert(place, [(word, "unsaid", None) for word in added.words])
    return [word for sentence in sentences for word in sentence]


def join_audio(
    chapter: Sequence[Sentence], others: Sequence[Sentence], path: Path, rng: random.Random
) -> dict[str, float]:
    """Writes the file, and returns where each sentence starts in it."""
    parts, first = [np.empty(0, np.int16)], rng.randrange(len(others))
    for sentence in [*others[first:], *others[:first]]:
        if sum(map(len, parts)) < OTHER_SECONDS * RATE:
            parts.append(soundfile.read(sentence.path, dtype="int16")[0])
    parts, starts = [np.concatenate(parts)[: OTHER_SECONDS * RATE]], {}
    for sentence in chapter:
        starts[sentence.id] = sum(map(len, parts)) / RATE
        parts.append(soundfile.read(sentence.path, dtype="int16")[0])
    soundfile.write(path, np.concatenate(parts), RATE)
    return starts


def shorts_first(chapters: dict[str, list[Sentence]], minutes: float) -> list[Sentence]:
    """Takes whole chapters, and the start of one more, out of `chapters` to stay as utterances."""
    taken, seconds = [], 0.0
    for key in random.Random(0).sample(sorted(chapters), len(chapters)):
        while chapters[key] and seconds < 60 * minutes:
            taken.append(chapters[key].pop(0))
            seconds += taken[-1].seconds
        if not chapters[key]:
            del chapters[key]
    return taken


def _row(key: str, path: Path, words: Iterable[str]) -> dict[str, str]:
    return {"id": key, "audio": str(path), "speaker": key.split("-")[0], "text": " ".join(words)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--short-minutes", type=float, default=0, help="to leave as utterances")
    parser.add_argument("--chapters", default=":", metavar="A:B:STEP", help="a slice of them")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    chapters, out = read_chapters(args.source), args.out.absolute()
    everything = [sentence for chapter in chapters.values() for sentence in chapter]
    corpus = [_row(*sentence) for sentence in shorts_first(chapters, args.short_minutes)]
    clean: list[dict[str, str]] = []
    truth: dict[str, Any] = {}
    out.mkdir(parents=True)
    for key in sorted(chapters)[slice(*(int(n) if n else None for n in args.chapters.split(":")))]:
        rng, path = random.Random(f"{args.seed} {key}"), out / f"{key}.flac"
        others = [s for s in everything if s.id.split("-")[0] != key.split("-")[0]]
        words = damaged_text(chapters[key], others, rng)
        truth[key] = {"starts": join_audio(chapters[key], others, path, rng), "words": words}
        corpus.append(_row(key, path, (word for word, _, _ in words)))
        clean += [_row(*sentence) for sentence in chapters[key]]
    for name, rows in (("corpus", corpus), ("clean", clean)):
        (out / f"{name}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    (out / "truth.json").write_text(json.dumps(truth))


if __name__ == "__main__":
    main()
