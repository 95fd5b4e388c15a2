"""Accuracy and cost of `asr align --partial` and `asr segment`, on what `damage.py` laid out.

    python tools/bench/loose_text.py damaged-dev --model MODEL              # word times, yield
    python tools/bench/loose_text.py damaged-dev --model MODEL --hours 1 10  # time and memory
    python tools/bench/loose_text.py damaged-train --times CTM --segments EXP/segments/data

The right times are those of plain `asr align` on the clean utterances, unless --times gives a CTM
of them. --segments scores what the custom recipe cut.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import soundfile
from damage import RATE
from measure import run
from rapidfuzz.distance import Levenshtein

from asr.corpus.datadir import read_data_dir
from asr.corpus.utterance import Utterance

NEAR = 0.1 + 1e-6  # seconds
Truth = Mapping[str, Any]
Said = dict[str, tuple[str, float, float]]  # by "SENTENCE PLACE": the word, its start and its end


def read_clean(data: Path) -> list[dict[str, str]]:
    return list(map(json.loads, (data / "clean.jsonl").read_text().splitlines()))


def read_times(ctm: Path, data: Path, truth: Truth) -> dict[str, Said]:
    """The words that are really said in each chapter's file. A CTM may have `<UNK>` for some."""
    words = {row["id"]: row["text"].split() for row in read_clean(data)}
    said: dict[str, Said] = defaultdict(dict)
    places: Counter[str] = Counter()
    for sentence, _, start, length, *_ in map(str.split, ctm.read_text().splitlines()):
        if sentence in words:
            chapter, word = sentence.rpartition("-")[0], words[sentence][places[sentence]]
            time = truth[chapter]["starts"][sentence] + float(start)
            said[chapter][f"{sentence} {places[sentence]}"] = word, time, time + float(length)
            places[sentence] += 1
    return said


def count_times(given: Sequence[Any], said: Said, words: Sequence[Any]) -> Counter[str]:
    """`words` are the start and end that each of `given` came back with."""
    counts: Counter[str] = Counter()
    for (_, kind, key), (start, end) in zip(given, words, strict=True):
        counts[kind] += 1
        counts[f"{kind} timed"] += start is not None
        if kind == "said" and key not in said:
            counts["no reference"] += 1
        elif kind == "said" and start is not None:
            error = max(abs(start - said[key][1]), abs(end - said[key][2]))
            counts["near"] += error <= NEAR
            counts["far"] += error > 1
    return counts


def describe_times(counts: Counter[str]) -> str:
    def share(part: str, whole: str) -> str:
        return f"{counts[part]} of {counts[whole]} ({counts[part] / max(1, counts[whole]):.2%})"

    return (
        f"remaining words with start and end within 0.1 s: {share('near', 'said')}; "
        f"timed at all: {counts['said timed']}; over 1 s off: {counts['far']}; "
        f"with no reference, and so counted as missed: {counts['no reference']}\n"
        f"unsaid sentences' words timed: {share('unsaid timed', 'unsaid')}; "
        f"changed words timed: {share('changed timed', 'changed')}"
    )


def describe_pieces(pieces: Sequence[Utterance], said: Mapping[str, Said], data: Path) -> str:
    """A piece's errors are counted against the words whose middles lie in it."""
    errors = words = 0
    for piece in pieces:
        chapter, text = said[Path(piece.recording.source).stem], (piece.text or "").split()
        inside = [w for w, a, b in chapter.values() if piece.start < (a + b) / 2 < (piece.end or 0)]
        errors, words = errors + Levenshtein.distance(inside, text), words + len(text)
    kept = sum((piece.end or 0) - piece.start for piece in pieces)
    files = sum(soundfile.info(path).duration for path in data.glob("*.flac"))
    chapters = sum(soundfile.info(row["audio"]).duration for row in read_clean(data))
    return (
        f"kept {kept / 60:.1f} minutes in {len(pieces)} utterances: {kept / chapters:.1%} of the "
        f"chapters, {kept / files:.1%} with the other speech counted; "
        f"wrong words: {errors} of {words} ({errors / max(1, words):.2%})"
    )


def asr(name: str, model: Path, data: Path, *options: object, out: Path) -> tuple[float, float]:
    """CPU seconds and peak megabytes of a command on one core, start-up included."""

    def cpu_seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = cpu_seconds()
    command = [sys.executable, "-m", f"asr.{name}", "--model", model, "--data", data, "--jobs", 1]
    with out.open("w") as stream, out.with_suffix(".log").open("w") as log:
        cost = run([*command, *options], stdout=stream, stderr=log)
    return cpu_seconds() - before, cost.resident_mb


def align_clean(model: Path, data: Path, out: Path) -> None:
    """A weak model refuses a few right texts. Having no reference, their words count as missed."""
    try:
        asr("align", model, data / "clean.jsonl", out=out)
    except subprocess.CalledProcessError:
        if not out.stat().st_size:
            sys.exit(out.with_suffix(".log").read_text())


def align(model: Path, manifest: Path, out: Path) -> dict[str, list[tuple[float, float]]]:
    seconds, megabytes = asr("align", model, manifest, "--partial", "--format", "json", out=out)
    results = list(map(json.loads, out.read_text().splitlines()))
    audio = sum(result["duration"] for result in results)
    print(
        f"{audio / 60:.1f} minutes in {len(results)} files: {seconds:.1f} CPU seconds, "
        f"{audio / seconds:.1f} times real time, {megabytes:.0f} MB"
    )
    return {r["id"]: [(word["start"], word["end"]) for word in r["words"]] for r in results}


def join_chapters(
    data: Path, truth: Truth, said: Mapping[str, Said], hours: float, work: Path
) -> tuple[list[Any], Said]:
    """One file in `work`, of the chapters again and again. Returns its text and its true times."""
    given, times, offset = [], {}, 0.0
    with soundfile.SoundFile(work / "long.flac", "w", RATE, 1) as file:
        for turn, chapter in enumerate(cycle(truth)):
            if offset >= 3600 * hours:
                break
            samples = soundfile.read(data / f"{chapter}.flac", dtype="int16")[0]
            file.write(samples)
            given += [(word, kind, f"{turn} {key}") for word, kind, key in truth[chapter]["words"]]
            for key, (word, start, end) in said[chapter].items():
                times[f"{turn} {key}"] = word, offset + start, offset + end
            offset += len(samples) / RATE
    row = {"id": "long", "audio": "long.flac", "text": " ".join(word for word, _, _ in given)}
    (work / "long.jsonl").write_text(json.dumps(row))
    return given, times


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--times", type=Path, metavar="CTM")
    parser.add_argument("--segments", type=Path, metavar="DIR")
    parser.add_argument("--hours", type=float, nargs="+", help="of one joined recording")
    args = parser.parse_args()
    if not args.model and not (args.times and args.segments):
        parser.error("give --model, or --times and --segments")
    data, truth = args.data, json.loads((args.data / "truth.json").read_text())

    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        if not args.times:
            align_clean(args.model, data, work / "clean.ctm")
        said = read_times(args.times or work / "clean.ctm", data, truth)
        if args.segments:
            print(describe_pieces(read_data_dir(args.segments), said, data))
        elif args.hours:
            for hours in args.hours:
                given, times = join_chapters(data, truth, said, hours, work)
                words = align(args.model, work / "long.jsonl", work / "long.json")["long"]
                print(describe_times(count_times(given, times, words)))
        else:
            rows = (data / "corpus.jsonl").read_text().splitlines(keepends=True)
            manifest = work / "chapters.jsonl"
            manifest.write_text("".join(row for row in rows if json.loads(row)["id"] in truth))
            found = align(args.model, manifest, work / "chapters.json")
            counts = (count_times(truth[key]["words"], said[key], found[key]) for key in truth)
            print(describe_times(sum(counts, Counter())))
            asr("segment", args.model, manifest, "--out", work / "cut", out=work / "cut.txt")
            print(describe_pieces(read_data_dir(work / "cut"), said, data))


if __name__ == "__main__":
    main()
