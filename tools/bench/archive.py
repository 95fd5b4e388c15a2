"""How `asr decode --out` grows with the number of files, and how quickly it passes finished ones.

    python tools/bench/archive.py --model MODEL --data dev-clean-2 [--files 10000]

The files are short cuts of the audio under `--data`, so that the cost of each file shows.
"""

import argparse
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path

import soundfile
from measure import QUIET, run


def write_cuts(data: Path, folder: Path, count: int, seconds: float) -> None:
    def cuts():
        for file in cycle(sorted(data.rglob("*.flac"))):
            samples, rate = soundfile.read(file, dtype="int16")
            size = round(seconds * rate)
            for start in range(0, len(samples) - size + 1, size):
                yield samples[start : start + size], rate

    folder.mkdir()
    for number, cut in enumerate(islice(cuts(), count)):
        soundfile.write(folder / f"{number:06}.wav", *cut)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--data", type=Path, required=True, help="a folder of FLAC files")
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--seconds", type=float, default=1.0, help="of each file")
    args = parser.parse_args()
    decode = [sys.executable, "-m", "asr.decode", "--jobs", 1, "--model", args.model]
    costs = []
    with tempfile.TemporaryDirectory() as scratch:
        for count in (args.files // 10, args.files, args.files):
            audio = Path(scratch, str(count))
            state = "finished" if audio.exists() else "new"
            if state == "new":
                write_cuts(args.data, audio, count, args.seconds)
            costs.append(cost := run([*decode, "--out", f"{audio}-out", audio], **QUIET))
            print(f"{count:,} {state} files: {cost.seconds:.1f} s, {cost.private_mb:.0f} MB")
    few, many, again = costs
    print(
        f"ten times the files take {many.seconds / few.seconds:.1f} times as long, in "
        f"{many.private_mb / few.private_mb:.2f} times the memory; "
        f"passing over them takes {again.seconds / many.seconds:.1%} of that"
    )


if __name__ == "__main__":
    main()
