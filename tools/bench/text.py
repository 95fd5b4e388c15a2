"""The speed of scoring one long utterance, and of reading prose by the text rule, in CPU time.

python tools/bench/text.py REF HYP [PROSE...]

REF and HYP are Kaldi text files with 20,000 words or more. Their utterances are joined into one.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from asr.base.storage.textfile import read_text
from asr.corpus.datadir import read_transcripts
from asr.corpus.text.rule import TextRule

RUNS = 3


def scoring_seconds(reference: Path, hypothesis: Path, num_words: int) -> float:
    """The least of a few runs of the command, start-up included."""
    references, hypotheses = read_transcripts(reference), read_transcripts(hypothesis)
    said: list[str] = []
    heard: list[str] = []
    for key, text in references.items():
        if len(said) < num_words:
            said += text.split()
            heard += hypotheses.get(key, "").split()
    with tempfile.TemporaryDirectory() as folder:
        files = {Path(folder, "ref"): said, Path(folder, "hyp"): heard}
        for path, words in files.items():
            path.write_text(f"all {' '.join(words)}\n", "utf-8")
        command = [sys.executable, "-m", "asr.score", *map(str, files)]
        return min(_cpu_seconds(command) for _ in range(RUNS))


def _cpu_seconds(command: list[str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ref", type=Path)
    parser.add_argument("hyp", type=Path)
    parser.add_argument("prose", type=Path, nargs="*")
    args = parser.parse_args()
    short, long = (scoring_seconds(args.ref, args.hyp, size) for size in (2000, 20000))
    print(f"scoring 2,000 words: {short:.2f} s; 20,000: {long:.2f} s, {long / short:.2f}x")
    if args.prose:
        words, start = TextRule(language="en").tokenizer().words, time.process_time()
        count = sum(len(words(line)) for file in args.prose for line in read_text(file).split("\n"))
        print(f"prose: {count:,} words, {count / (time.process_time() - start):,.0f} a second")


if __name__ == "__main__":
    main()
