"""The routes of `asr correct`. Each takes JSON, and names a recording only by its listed name."""

import io
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Any, Literal, Protocol

import msgspec
import numpy as np
import regex
import soundfile
from msgspec.structs import replace
from starlette.responses import Response
from starlette.routing import BaseRoute

from asr.base.errors import AsrError
from asr.base.storage.fingerprint import fingerprint
from asr.corpus.audio.recording import Recording, Span
from asr.corpus.audio.samples import audio_info, read_audio
from asr.output.casing import SentenceCase
from asr.output.files import file_state
from asr.output.transcript import Transcript, Word, times_of, written_tokens
from asr.recognition.alignment.aligner import align_audio
from asr.recognition.decoding.decoder import Decoder
from asr.recognition.decoding.sources import Source
from asr.recognition.decoding.transcription import transcribe
from asr.recognition.server.editing import OpenDraft, Seconds, Sentence, TimedWord
from asr.recognition.server.library import Entry, Library
from asr.recognition.server.page import render_sentences
from asr.recognition.server.service import Refusal
from asr.recognition.server.uploads import page_route

_PEAKS_A_SECOND, _PEAK_SAMPLE_RATE = 200, 16000
_HIGHEST_RATE = 48000  # of a clip; phoneticians listen above what the model hears
_LONGEST_SECONDS = 600  # of a clip
_LONGEST_DECODED_SECONDS = 60  # of a sentence whose other choices are asked for
_NBEST = 100
_MOST_LETTERS = 60


class Training(Protocol):
    """What "Train again" needs. Experiments lie above the server, so the command passes it in."""

    def state(self) -> dict[str, Any]: ...
    def start(self) -> None: ...
    def stop(self) -> None: ...


class _Query(msgspec.Struct):
    """The fields of all the routes. Each reads those that it needs."""

    name: str = ""
    search: str = ""
    draft_anyway: bool = False
    start: Seconds = 0.0
    end: Seconds = 0.0
    version: str = ""
    removed: list[Sentence] = []
    added: list[Sentence] = []
    extension: Literal["txt", "srt", "vtt"] = "txt"
    run: bool = False


class Correcting:
    def __init__(self, library: Library, training: Training | None) -> None:
        self._library, self._training = library, training
        self._open = lru_cache(4)(lambda entry: OpenDraft(entry.draft, library.options.tiers))
        self._info = lru_cache(64)(audio_info)  # which reads all of a file that states no length
        self._decoding = threading.Lock()

    def routes(self) -> list[BaseRoute]:
        answers = [self.folder, self.recording, self.sentences, self.audio, self.peaks]
        answers += [self.choices, self.export, self.training]
        return [page_route(f"/page/{answer.__name__}", answer, _Query) for answer in answers]

    def folder(self, query: _Query) -> object:
        training = self._training and self._training.state()
        return self._library.listing(query.search) | {"training": training}

    def recording(self, query: _Query) -> object:
        """Return the editor's initial state, or the drafting's progress if there is no draft."""
        entry = self._entry(query)
        if not entry.draft.exists():
            if problem := entry.problem:
                entry.problem = ""  # so that asking again tries again
                raise AsrError(problem)
            if query.draft_anyway or not entry.transcript:
                self._library.draft_soon(entry)
            return {"progress": entry.progress, "transcript": entry.transcript}
        with self._draft(entry) as draft:
            file = {"version": draft.version, "sentences": draft.sentences}
        return {
            "id": fingerprint(str(entry.draft)),
            "stem": entry.name.rpartition("/")[2].rpartition(".")[0],
            "duration": self._info(entry.recording).seconds,
            "begin_at": entry.doubt and entry.doubt.start,
            "letters": special_letters(self._library.decoders[0]),
            "peak_rate": _PEAKS_A_SECOND,
            "file": file,
        }

    def sentences(self, query: _Query) -> object:
        """Save an edit. If the page's version is out of date, return the file instead."""
        with self._draft(self._entry(query)) as draft:
            if query.version != draft.version:
                return {"version": draft.version, "sentences": draft.sentences}
            refusal = draft.save(query.removed, query.added)
            return {"refusal": refusal} if refusal else {"version": draft.version}

    def audio(self, query: _Query) -> Response:
        """Give a stretch as a WAV file, since browsers cannot play, or seek in, every format."""
        recording = self._entry(query).recording
        rate, wav = min(self._info(recording).sample_rate, _HIGHEST_RATE), io.BytesIO()
        soundfile.write(wav, _read(recording, rate, query), rate, "PCM_16", format="WAV")
        return Response(wav.getvalue(), media_type="audio/wav")

    def peaks(self, query: _Query) -> Response:
        """Give the loudest sample of each 5 ms, as 16-bit integers."""
        samples = _read(self._entry(query).recording, _PEAK_SAMPLE_RATE, query)
        starts = np.arange(0, len(samples), _PEAK_SAMPLE_RATE // _PEAKS_A_SECOND)
        peaks = 32767 * np.maximum.reduceat(np.abs(samples), starts)
        return Response(peaks.astype("<i2").tobytes(), media_type="application/octet-stream")

    def choices(self, query: _Query) -> object:
        if not 0 < query.end - query.start <= _LONGEST_DECODED_SECONDS:
            return []
        recording, decoder = self._entry(query).recording, self._library.decoders[0]
        source = Source(query.name, None, recording, Span(query.start, query.end))
        with self._decoding:
            heard = transcribe([decoder], source, nbest=_NBEST)
        return [
            {"start": query.start + start, "end": query.start + end, "text": text}
            for start, end, text in dict.fromkeys(other_choices(decoder, heard))
        ]

    def export(self, query: _Query) -> Response:
        entry = self._entry(query)
        with self._draft(entry) as draft:
            spoken = [sentence for sentence in draft.sentences if sentence.is_speech]
        aligned = [self._aligned(entry.recording, sentence) for sentence in spoken]
        return Response(render_sentences(aligned, query.extension), media_type="text/plain")

    def training(self, query: _Query) -> object:
        if self._training is None:
            raise Refusal(400, "to train again, start `asr correct` with --exp")
        (self._training.start if query.run else self._training.stop)()
        return self._training.state()

    def _entry(self, query: _Query) -> Entry:
        if entry := self._library.entries.get(query.name):
            return entry
        raise Refusal(404, f"{query.name[:300]} is not among the recordings in this folder.")

    @contextmanager
    def _draft(self, entry: Entry) -> Iterator[OpenDraft]:
        """Hold the draft as it is on disk now, and afterwards bring the list up to date."""
        with self._library.editing:
            draft = self._open(entry)
            draft.reread()
            yield draft
            if (stamp := file_state(entry.draft)) != entry.stamp:
                entry.stamp = stamp
                entry.summarize(draft.sentences)

    def _aligned(self, recording: Recording, sentence: Sentence) -> Sentence:
        """Give a corrected sentence its own words with new times, or none if they cannot fit."""
        if sentence.is_guess and sentence.words:
            return sentence
        decoder, start, tokens = self._library.decoders[0], sentence.start, []
        source = Source(recording.source, None, recording, Span(start, sentence.end))
        with suppress(AsrError):
            aligned = align_audio(decoder, source, sentence.text, force=True)
            tokens = times_of(written_tokens(aligned.words))
        words = [TimedWord(start + a, start + b, w.written or w.text) for a, b, w in tokens]
        return replace(sentence, words=words)


def other_choices(decoder: Decoder, heard: Transcript) -> Iterator[tuple[float, float, str]]:
    """Yield the best words, and what each further path of the lattice has in their place.

    Each is `(start, end, text)`. Its text may be several words, or none.
    """
    vocabulary, timed = decoder.model.vocabulary, times_of(heard.words)
    best = [word.text for *_, word in timed]
    casing = SentenceCase(vocabulary.rule, vocabulary.written, vocabulary.lexicon)

    def choice(first: int, stop: int, words: Sequence[str]) -> tuple[float, float, str]:
        spelled = vocabulary.respell(Transcript(tuple(Word(w, None, None) for w in words), 0))
        return timed[first][0], timed[stop - 1][1], casing.write(spelled.written, False)

    yield from (choice(n, n + 1, [word]) for n, word in enumerate(best))
    for alternative in heard.alternatives[1:] if best else ():
        other = vocabulary.words(alternative.text)
        for kind, first, stop, a, b in SequenceMatcher(None, best, other, False).get_opcodes():
            if kind == "insert":  # an extra word is offered together with its neighbour
                n = max(first - 1, 0)
                yield choice(n, n + 1, other[a - 1 : b] if first else other[a : b + 1])
            elif kind != "equal":
                yield choice(first, stop, other[a:b])


@lru_cache(1)
def special_letters(decoder: Decoder) -> list[str]:
    """List the commonest letters of the model's words that an English keyboard lacks."""
    vocabulary = decoder.model.vocabulary
    words = (vocabulary.written.write(word, rule=vocabulary.rule) for word in vocabulary.lexicon)
    text = " ".join(word for word in words if not word.isascii()).lower()
    counts = Counter(c for c in regex.findall(r"\p{L}\p{M}*", text) if not c.isascii())
    return sorted(letter for letter, _ in counts.most_common(_MOST_LETTERS))


def _read(recording: Recording, rate: int, query: _Query) -> np.ndarray:
    end = min(max(query.start, query.end), query.start + _LONGEST_SECONDS)
    return read_audio(recording, rate, Span(query.start, end)).clip(-1, 1)
