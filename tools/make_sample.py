"""Generate the bundled sample: synthetic speech in LibriSpeech's layout, with its lexicon.

    python tools/make_sample.py data/sample

It needs flite 2.2 (Debian's `flite`), with which the output is the same on every run.
"""

import argparse
import random
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import soxr

SAMPLE_RATE = 16000
# Rounding to a coarse step, with dither, is the background noise. It also makes the FLAC files a
# third of their usual size, since FLAC does not store low bits that are always zero.
QUANTIZATION_STEP = 256

GRAMMAR = {
    "sentence": "please {order}|{order} {time}|can you {order}|{person} will {order}|{report}"
    "|{report} {time}|{question}",
    "order": "{move} {thing} {place}|{handle} {thing}|{give} {person} {things}|count {things}",
    "report": "{person} {moved} {thing} {place}|{person} {moved} {things}"
    "|{thing} was {place}|there are {things} {place}",
    "question": "where is {thing} {time}|did {person} {handle} {thing}|who {moved} {things}"
    "|how many {objects} are {place}",
    "thing": "the {quality} {object}|the {object}|my {quality} {object}|your {object}"
    "|a {colour} {object}",
    "things": "{number} {objects}|{number} {quality} {objects}",
    "place": "{preposition} the {location}",
    "quality": "{colour}|{colour}|old|empty|heavy|small|large",
    "move": "put|leave|carry|push",
    "handle": "wash|find|paint|choose|measure",
    "give": "bring|show|give",
    "moved": "found|dropped|took|moved|bought",
    "person": "mother|father|george|susan|the boy|the teacher",
    "colour": "red|green|yellow|brown|purple|white",
    "object": "box|book|chair|jacket|basket|toy|spoon|mirror|cushion",
    "objects": "apples|bottles|coins|shoes|pictures|candles",
    "number": "two|three|four|five|six|seven|eight|nine|twelve",
    "preposition": "under|behind|near|beside|in",
    "location": "kitchen|garden|garage|office|house|window|table",
    "time": "today|now|again|this morning|on thursday|at night",
}
# Words that the synthesiser says in another way before the word given here.
SECOND_PRONUNCIATIONS = {"the": "office", "a": "box"}

# Each of flite's voices, with the middle of its pitch range in Hz.
BASE_VOICES = {"slt": 175, "rms": 100, "awb": 125, "kal16": 100}
# A set's variants of each base voice, as factors on (frequencies, pitch, duration), and the
# sentences that each reads. Dev and test lie inside the range of the training voices.
SETS = {
    "train-sample": (
        [(0.93, 0.9, 1), (0.96, 1.15, 0.92), (1, 1, 1.12), (1.04, 0.85, 0.95), (1.07, 1.1, 1.08)],
        15,
    ),
    "dev-sample": ([(0.98, 0.93, 1.04)], 9),
    "test-sample": ([(1.02, 1.06, 0.98)], 9),
}


@dataclass(frozen=True)
class Voice:
    base: str
    warp: float  # scales all frequencies, as a shorter vocal tract would
    pitch: float
    stretch: float


def expand(symbol: str, generator: random.Random) -> str:
    choice = generator.choice(GRAMMAR[symbol].split("|"))
    return re.sub(r"{(\w+)}", lambda match: expand(match[1], generator), choice)


def distinct_sentences(generator: random.Random) -> Iterator[str]:
    seen = set()
    while True:
        sentence = expand("sentence", generator)
        if sentence not in seen and 6 <= len(sentence.split()) <= 10:
            seen.add(sentence)
            yield sentence


def flite(*arguments: str) -> str:
    return subprocess.run(["flite", *arguments], check=True, capture_output=True, text=True).stdout


def synthesize(sentence: str, voice: Voice, noise: np.random.Generator) -> np.ndarray:
    """16-bit samples at `SAMPLE_RATE`."""
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        flite(
            *("-voice", voice.base, "-t", sentence, "-o", file.name),
            *("--setf", f"duration_stretch={voice.stretch * voice.warp}"),
            *("--setf", f"int_f0_target_mean={BASE_VOICES[voice.base] * voice.pitch}"),
        )
        speech, rate = soundfile.read(file.name)
    speech = soxr.resample(speech, rate * voice.warp, SAMPLE_RATE)
    speech *= noise.uniform(0.35, 0.55) * 32768 / np.abs(speech).max()
    speech = np.pad(speech, noise.integers(400, 1600, 2))
    steps = np.round(speech / QUANTIZATION_STEP + noise.normal(0, 0.35, len(speech)))
    return (steps * QUANTIZATION_STEP).astype(np.int16)


def write_chapter(subset: Path, reader: int, voice: Voice, sentences: list[str]) -> None:
    directory = subset / str(reader) / "1"
    directory.mkdir(parents=True)
    noise = np.random.default_rng(reader)
    with (directory / f"{reader}-1.trans.txt").open("w") as transcripts:
        for number, sentence in enumerate(sentences):
            name = f"{reader}-1-{number:04d}"
            samples = synthesize(sentence, voice, noise)
            soundfile.write(directory / f"{name}.flac", samples, SAMPLE_RATE, compression_level=1)
            print(name, sentence.upper(), file=transcripts)


def phones(text: str) -> list[str]:
    spoken = flite("-voice", "kal16", "-ps", "-t", text, "-o", "none").upper().split()
    return [phone for phone in spoken if phone != "PAU"]


def write_lexicon(path: Path) -> None:
    words = set(re.findall(r"\w+", re.sub(r"{\w+}", "", " ".join(GRAMMAR.values()))))
    entries = {(word, *phones(word)) for word in words}
    for word, following in SECOND_PRONUNCIATIONS.items():
        entries.add((word, *phones(f"{word} {following}")[: -len(phones(following))]))
    path.write_text("".join(f"{e[0].upper()}\t{' '.join(e[1:])}\n" for e in sorted(entries)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path, help="a folder that does not exist yet")
    directory = parser.parse_args().directory
    if shutil.which("flite") is None:
        parser.error("flite is not installed")
    if directory.exists():
        parser.error(f"{directory} exists; delete it first")
    sentences = distinct_sentences(random.Random(0))
    for position, (name, (variants, count)) in enumerate(SETS.items(), 1):
        voices = [Voice(base, *variant) for base in BASE_VOICES for variant in variants]
        for reader, voice in enumerate(voices, 100 * position + 1):
            script = [next(sentences) for _ in range(count)]
            write_chapter(directory / "LibriSpeech" / name, reader, voice, script)
    write_lexicon(directory / "librispeech-lexicon.txt")


if __name__ == "__main__":
    main()
