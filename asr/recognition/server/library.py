"""The recordings in the folder of `asr correct`, and the threads that draft them.

All that lasts is in the ELAN file beside each recording. The list is rebuilt from those files.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from asr.base.console import log
from asr.base.errors import AsrError
from asr.base.storage.atomic import atomic_file
from asr.corpus.annotations import PLAIN, TIMED
from asr.corpus.audio.recording import Recording
from asr.corpus.audio.samples import audio_info
from asr.corpus.options import CorpusOptions
from asr.corpus.paths import AUDIO_SUFFIXES, is_audio, walk_files
from asr.corpus.utterance import Utterance
from asr.output.doubts import Doubt, doubts_in, most_doubtful
from asr.output.files import file_state
from asr.output.filling import refresh
from asr.output.formats import elan_draft
from asr.output.transcript import Transcript, Word
from asr.recognition.decoding.decoder import Decoder
from asr.recognition.decoding.sources import Source
from asr.recognition.decoding.transcription import transcribe, transcribe_all
from asr.recognition.server.editing import OpenDraft, Sentence

_LISTED = 100  # recordings at once; the others are found by name
_REST_SECONDS = 3
_WORK_SECONDS = 30  # between two looks at the folder


@dataclass(eq=False)
class Entry:
    """A recording, and what its draft held when that was last read."""

    name: str  # its path in the folder
    audio: Path
    recording: Recording
    transcript: str = ""  # the name of another transcript beside it, which a draft could hide
    stamp: tuple[int, int] | None = None  # the draft's size and time
    sentences: int | None = None  # None without a draft
    checked: int = 0
    checked_seconds: float = 0.0
    wrong: float | None = None  # the expected share of errors among the untouched words
    doubt: Doubt | None = None  # the stretch that is most worth correcting
    is_stale: bool = False  # a better model has yet to redo its guesses
    progress: float | None = None  # while it is being drafted
    problem: str = ""
    lock: threading.Lock = field(default_factory=threading.Lock)  # held while it is drafted

    @property
    def draft(self) -> Path:
        return self.audio.with_suffix(".eaf")

    def summarize(self, sentences: Sequence[Sentence]) -> None:
        checked = [s for s in sentences if s.text and not s.is_guess]
        guessed = [word for s in sentences if s.is_guess for word in s.words]
        words = tuple(Word(w.text, w.start, w.end, w.confidence) for w in guessed)
        errors = [1 - word.confidence for word in words if word.confidence is not None]
        self.sentences, self.checked, self.problem = len(sentences), len(checked), ""
        self.checked_seconds = sum(s.end - s.start for s in checked if s.is_speech)
        self.wrong = sum(errors) / len(errors) if errors else None
        self.doubt = next(iter(most_doubtful(doubts_in(self.name, Transcript(words, 0)), 1)), None)

    def rank(self) -> tuple[bool, bool, float]:
        """Sort the most doubtful drafts first, then recordings without one, then finished ones."""
        is_done = bool(self.problem) or self.checked == self.sentences
        return is_done, self.sentences is None, -(self.doubt.worth if self.doubt else 0)


@dataclass(eq=False)
class Library:
    folder: Path
    decoders: Sequence[Decoder]
    options: CorpusOptions
    jobs: int
    diarize: bool

    def __post_init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self.is_paused = False  # training has the cores
        self._when_redone: Callable[[], object] | None = None
        self.editing = threading.Lock()  # held while a page's draft is read or saved
        self._closed = threading.Event()
        self._asked = ThreadPoolExecutor(1)  # so that a person never waits behind a long recording
        self._scan()
        if not self.entries:
            raise AsrError(
                f"{self.folder}: no audio files here or below; name a folder of recordings"
            )

    @contextmanager
    def drafting(self) -> Iterator[None]:
        """Draft in the background until the block ends."""
        thread = threading.Thread(target=self._work)
        thread.start()
        try:
            yield
        finally:
            self._closed.set()
            self._asked.shutdown(cancel_futures=True)
            thread.join()

    def listing(self, search: str) -> dict[str, Any]:
        entries = list(self.entries.values())
        found = sorted((e for e in entries if search.lower() in e.name.lower()), key=Entry.rank)
        shown = ("name", "transcript", "sentences", "checked", "wrong", "progress", "problem")
        return {
            "name": self.folder.name,
            "total": len(entries),
            "drafted": sum(entry.sentences is not None for entry in entries),
            "checked_seconds": sum(entry.checked_seconds for entry in entries),
            "found": len(found),
            "recordings": [{key: getattr(e, key) for key in shown} for e in found[:_LISTED]],
        }

    def draft_soon(self, entry: Entry) -> None:
        if entry.progress is None:
            entry.progress = 0.0
            self._asked.submit(self._update, entry)

    def use(self, decoders: Sequence[Decoder], when_redone: Callable[[], object]) -> None:
        """Draft with another model from now on, and redo every untouched sentence with it."""
        self.decoders = decoders
        for entry in self.entries.values():
            entry.is_stale = entry.draft.exists() or entry.progress is not None
        self._when_redone = when_redone

    def transcribe(
        self, utterances: Sequence[Utterance], decoders: Sequence[Decoder] = ()
    ) -> Iterator[tuple[str, Transcript | AsrError]]:
        """Transcribe with the current model or with `decoders`, until the server stops."""
        sources = list(map(Source.of, utterances))
        for key, result, _ in transcribe_all(decoders or self.decoders, sources, jobs=self.jobs):
            self._give_way()
            yield key, result

    def _give_way(self) -> None:
        """Wait while a page opens or saves a draft, and raise if the server is stopping."""
        with self.editing:
            if self._closed.is_set():
                raise CancelledError

    def _scan(self) -> None:
        """List the recordings. Of a video and its WAV, which share a draft, the best is taken."""
        files = list(walk_files(self.folder))
        others = {*PLAIN, *TIMED} - {".eaf"}
        texts = {path.with_suffix(""): path.name for path in files if path.suffix.lower() in others}
        rank = {suffix: -n for n, suffix in enumerate(AUDIO_SUFFIXES)}
        audio = sorted(filter(is_audio, files), key=lambda path: rank[path.suffix.lower()])
        entries = {}
        for stem, path in {path.with_suffix(""): path for path in audio}.items():
            name = str(path.relative_to(self.folder)).encode(errors="backslashreplace").decode()
            recording = Recording(str(path), track=self.options.track)
            entries[name] = self.entries.get(name) or Entry(name, path, recording)
            entries[name].transcript = texts.get(stem, "")
        self.entries = dict(sorted(entries.items()))

    def _work(self) -> None:
        """Read the drafts that have changed, then redo stale ones, then make the missing ones."""
        rest = 0.0
        while not self._closed.wait(rest):
            start = time.monotonic()
            with suppress(OSError):  # a disk may be unplugged for a while
                self._scan()
            entries = list(self.entries.values())
            if self._when_redone and not any(entry.is_stale for entry in entries):
                with suppress(OSError):
                    self._when_redone()
                self._when_redone = None
            changed = [entry for entry in entries if file_state(entry.draft) != entry.stamp]
            stale = sorted((entry for entry in entries if entry.is_stale), key=Entry.rank)
            missing = [e for e in entries if not (e.stamp or e.problem or e.transcript)]
            looked = time.monotonic()
            rest = max(_REST_SECONDS, 20 * (looked - start))  # a large folder is listed less often
            for entry in changed + stale + missing:
                if self._closed.is_set() or (self.is_paused and entry not in changed):
                    break
                self._update(entry)
                if time.monotonic() > looked + _WORK_SECONDS:
                    rest = 0
                    break

    def _update(self, entry: Entry) -> None:
        with entry.lock:
            decoders = self.decoders
            try:
                self._give_way()
                if not entry.draft.exists():
                    entry.stamp = entry.sentences = None
                    self._draft(entry)
                elif entry.is_stale:
                    refresh(entry.draft, self.transcribe, self.options)
                if (stamp := file_state(entry.draft)) != entry.stamp:
                    entry.stamp = stamp
                    entry.summarize(OpenDraft(entry.draft, self.options.tiers).sentences)
            except (AsrError, OSError) as error:
                entry.problem, entry.stamp = str(error), file_state(entry.draft)
                log.warning("%s", error)
            except CancelledError:
                return
            finally:
                entry.progress = None
            entry.is_stale = decoders is not self.decoders

    def _draft(self, entry: Entry) -> None:
        rate = self.decoders[0].model.sample_rate
        total = max(1, audio_info(entry.recording).seconds * rate)
        file, size = Source(entry.name, None, entry.recording), entry.audio.stat().st_size

        def samples() -> Iterator[np.ndarray]:
            done = 0
            for block in file.samples(rate):
                self._give_way()
                entry.progress, done = min(1.0, done / total), done + len(block)
                yield block

        source = Source(entry.name, None, samples(), unmixed=partial(file.channels, rate))
        heard = transcribe(self.decoders, source, jobs=self.jobs, diarize=self.diarize)
        with atomic_file(entry.draft) as new:
            new.write_bytes(elan_draft(entry.audio, replace(heard, truncated=file.truncated)))
            # Somebody may have saved a draft meanwhile, or be copying the audio in.
            if entry.draft.exists() or entry.audio.stat().st_size != size:
                raise CancelledError
