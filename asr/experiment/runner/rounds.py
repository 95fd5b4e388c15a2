"""The rounds of `asr correct --exp`: run the recipe again, and go on with the better model.

The round after `EXP` is the experiment `EXP-round-2`, and so on. Each keeps a record of its source
and its verdict, so a server that starts again finds the best model and any unfinished round.
"""

import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from asr.base.console import log
from asr.base.errors import AsrError
from asr.base.storage.formats import Format
from asr.corpus.datadir import read_data_dir
from asr.experiment.folder import Experiment
from asr.experiment.paths import Paths
from asr.experiment.runner.corrections import CORRECTIONS, ENOUGH_WORDS, start_round
from asr.experiment.runner.table import STAGES, STEPS, next_stage, require_stages_before
from asr.output.scoring import wer
from asr.recognition.decoding.decoder import Decoder
from asr.recognition.server.library import Library
from asr.training.history import read_history

ROUND = Format("correction-round", 1)
_TRAINING = STEPS["train"].stage
_START_SECONDS = 5  # of each stage's process
_SECOND_TRAINING = 1.5  # guessing and training on, as a multiple of the first training
# Runs a command until its input closes, so that it stops even if the server is killed.
_UNTIL_CLOSED = '"$@" & (read -r; kill $!) <&0 & wait %1; status=$?; kill $! 2>&-; exit $status'


class Rounds:
    """`best` is the experiment whose model drafts, and `root` the folder of the next round."""

    library: Library

    def __init__(
        self, exp: Path, folder: Path, load: Callable[[Path], Sequence[Decoder]], flags: list[str]
    ) -> None:
        self.best, self._folder, self._load, self._flags = Experiment(exp), str(folder), load, flags
        stem = re.sub(r"-round-\d+$", "", exp.resolve().name)
        self._roots = (exp.resolve().with_name(f"{stem}-round-{n}") for n in count(2))
        self._verdict = self._error = ""
        self._thread = threading.Thread()
        self._stop, self._lock = threading.Event(), threading.Lock()
        self._stage, self._stage_began, self._began = 0, 0.0, 0.0
        self._expected: dict[int, float] = {}
        self._advance()
        require_stages_before(self.best, max(STAGES))

    @contextmanager
    def serving(self, library: Library) -> Iterator[None]:
        self.library = library
        if self._verdict and not _record(self.best.root).get("redone", True):
            self._redo(library.decoders)
        try:
            yield
        finally:
            self.stop()

    def state(self) -> dict[str, Any]:
        state = "stopped" if _record(self.root) and not self._error else "idle"
        if self._thread.is_alive():
            state = "stopping" if self._stop.is_set() else "running"
        left, spent = self._seconds_left(), time.monotonic() - self._began
        redoing = sum(entry.is_stale for entry in self.library.entries.values())
        return {
            "state": state,
            "stage": STAGES[self._stage or 1].activity,
            "share": spent / (spent + left + 1),
            "seconds_left": left,
            "verdict": self._verdict + (f" Drafts still to redo: {redoing}." if redoing else ""),
            "error": self._error,
        }

    def start(self) -> None:
        """Start a round, or resume one that was stopped."""
        with self._lock:
            if not self._thread.is_alive():
                self._stop.clear()
                self._stage, self._began = 0, time.monotonic()
                self._thread = threading.Thread(target=self._run, args=[bool(self._error)])
                self._error = ""
                self._thread.start()

    def stop(self) -> None:
        self._stop.set()

    def _advance(self) -> None:
        """Follow the finished rounds of this folder, up to one that is unfinished or new."""
        for root in self._roots:
            self.root, record = root, _record(root)
            if self._source().items() <= record.items():
                if not record["verdict"]:
                    return
                self._take(record)
            elif not self.root.exists():
                return

    def _take(self, record: dict[str, Any]) -> None:
        self._verdict = record["verdict"]
        if record["is_kept"]:
            self.best = Experiment(self.root)

    def _source(self) -> dict[str, str]:
        return {"folder": self._folder, "source": self.best.root.resolve().name}

    def _redo(self, decoders: Sequence[Decoder]) -> None:
        root = self.best.root
        self.library.use(decoders, lambda: _update(root, redone=True))

    def _run(self, has_failed: bool) -> None:
        self.library.is_paused = True
        try:
            if has_failed or not _record(self.root):
                words = self.library.decoders[0].model.vocabulary.words
                growth = start_round(self.best, self.root, self.library, words)
                _update(self.root, **self._source(), growth=growth, verdict="", redone=False)
            self._run_recipe()
            decoders = self._load(Experiment(self.root).paths.model)
            verdict, is_kept = self._compare(decoders)
            verdict += f" It is in {self.root.name}." * is_kept
            log.info("%s", verdict)
            self._take(_update(self.root, verdict=verdict, is_kept=is_kept))
            if is_kept:
                self._redo(decoders)
            self._advance()
        except CancelledError:
            log.info("%s: stopped", self.root)
        except (AsrError, OSError) as error:
            self._error = f"{error}."
            log.warning("%s", error)
        finally:
            self.library.is_paused, self._stage = False, 0

    def _run_recipe(self) -> None:
        self._expected = _expected_seconds(self.best, Experiment(self.root))
        recipe = [sys.executable, "-m", "asr", "recipe", "custom", "--exp", str(self.root)]
        command = ["bash", "-c", _UNTIL_CLOSED, "-", *recipe, *self._flags]
        path = self.root / "round.log"
        log.info("training in %s; its log is %s", self.root, path)
        with (
            path.open("ab") as output,
            subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=output, stderr=output, start_new_session=True
            ) as process,
        ):
            while process.poll() is None:
                if self._stop.wait(0.5):
                    raise CancelledError  # leaving the block closes its input, and waits for it
                with suppress(AsrError):  # while a stage is replacing what it wrote
                    if (stage := next_stage(Experiment(self.root)) or max(STAGES)) > self._stage:
                        self._stage, self._stage_began = stage, time.monotonic()
        if process.returncode:
            last = path.read_text(errors="replace").strip().rpartition("\n")[2]
            raise AsrError(f"Training failed: {last.removeprefix('error: ')}. Its log is {path}")

    def _seconds_left(self) -> float:
        """Estimate from the last experiment's times and, while training, from this one's epochs."""
        stage, spent = self._stage, time.monotonic() - self._stage_began if self._stage else 0
        own = self._expected.get(stage, 0) - spent
        if stage == _TRAINING and (epochs := read_history(Paths(self.root).nnet)):
            exp = Experiment(self.root)
            done = sum(epoch.seconds for epoch in epochs)
            whole = done / len(epochs) * exp.settings.train.epochs
            second = sum(e.seconds for e in read_history(Paths(exp.paths.second_round).nnet))
            own = whole * (1 + _SECOND_TRAINING * bool(exp.inputs.untranscribed)) - done - second
        later = sum(seconds for number, seconds in self._expected.items() if number > stage)
        return max(own, 0.1 * spent) + later

    def _compare(self, decoders: Sequence[Decoder]) -> tuple[str, bool]:
        """Test both models on the sentences kept aside and, while those are few, on dev too."""
        words, path = decoders[0].model.vocabulary.words, self.root / CORRECTIONS / "aside"
        tested = read_data_dir(path) if path.exists() else []
        if sum(len(words(utterance.text or "")) for utterance in tested) < ENOUGH_WORDS:
            tested += self.best.utterances(self.best.catalog.tuning)
        old, new = (
            {
                key: words(found.text)
                for key, found in self.library.transcribe(tested, model)
                if not isinstance(found, AsrError)
            }
            for model in (self.library.decoders, decoders)
        )
        return judge({u.id: words(u.text or "") for u in tested if u.id in old}, old, new)


def judge(references: wer.WordsById, old: wer.WordsById, new: wer.WordsById) -> tuple[str, bool]:
    """Say in plain words whether the new model is better, and return whether to go on with it.

    Letters count beside words: there are more of them, so they show a gain on less speech.
    """
    by_words = wer.compare(references, old, new)
    by_letters = wer.compare(*map(wer.as_characters, (references, old, new)))
    before, after = (wer.word_error_rate(references, found) for found in (old, new))
    size = sum(map(len, references.values()))
    is_kept = (by_words.difference, by_letters.difference) <= (0, 0)
    agrees = by_letters.significant and (by_letters.difference < 0) == is_kept
    is_clear = len(references) >= wer.FEWEST_UTTERANCES and (by_words.significant or agrees)
    if is_clear:
        answer = f"The new model is {'better' if is_kept else 'worse'}."
    elif size < ENOUGH_WORDS:
        answer = "It is too early to tell which model is better: correct more, for a larger test."
    else:
        answer = "The new model is about as good as the old."
    figures = (
        f"Of {size:,} words that neither was trained on, the new one gets {after:.0f}% wrong, and "
        f"the old one {before:.0f}%."
    )
    outcome = f"The {'new one now' if is_kept else 'old one still'} writes the drafts."
    return f"{answer} {figures} {outcome}", is_kept


def _expected_seconds(base: Experiment, exp: Experiment) -> dict[int, float]:
    """Scale the time of each of `base`'s stages by how much the training set has grown."""
    seconds, growth = dict.fromkeys(STAGES, float(_START_SECONDS)), _record(exp.root)["growth"]
    for step in STEPS:
        seconds[step.stage] += growth * sum(step.seconds(base))
    if exp.inputs.untranscribed and not base.inputs.untranscribed:
        seconds[_TRAINING] *= 1 + _SECOND_TRAINING
    return seconds


def _record(root: Path) -> dict[str, Any]:
    return ROUND.read(root / "round.json") if (root / "round.json").exists() else {}


def _update(root: Path, **changes: object) -> dict[str, Any]:
    ROUND.write(root / "round.json", record := _record(root) | changes)
    return record
