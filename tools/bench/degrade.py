"""Copies part of a corpus into recorded rooms and noise, in which every word keeps its time.

    python -m tools.bench.degrade --data DIR --noise DIR --rooms DIR --every 5 --out hard/

The copy's manifest is `clips.tsv`. With word times from the clean audio, `boundaries.py` can then
tell how well a model aligns hard recordings.
"""

import argparse
from pathlib import Path

import numpy as np
import soundfile

from asr.corpus.audio.samples import read_audio
from asr.corpus.sources import read_corpus
from tools.bench.rooms import conditions

RATE = 16000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name in ("--data", "--noise", "--rooms", "--out"):
        parser.add_argument(name, type=Path, required=True)
    parser.add_argument("--snr", type=float, default=5.0)
    parser.add_argument("--every", type=int, default=1, help="take every Nth utterance")
    parser.add_argument("--first", type=int, default=0, help="beginning with this one")
    args = parser.parse_args()

    _, in_noise, in_room = conditions(args, RATE).values()
    rng, rows = np.random.default_rng(args.first), ["id\tpath\ttext\tspeaker"]
    args.out.mkdir(parents=True)
    for number, each in enumerate(read_corpus(args.data)[args.first :: args.every]):
        samples = in_noise(in_room(read_audio(each.recording, RATE, each.span), rng), rng)
        soundfile.write(args.out / f"{number}.flac", 0.9 * samples / np.abs(samples).max(), RATE)
        rows.append(f"{each.id}\t{number}.flac\t{each.text}\t{each.speaker}")
    (args.out / "clips.tsv").write_text("\n".join(rows) + "\n", "utf-8")


if __name__ == "__main__":
    main()
