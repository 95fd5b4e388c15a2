"""The index folder. It grows by whole shards, so any number of runs can add to it.

`vocabularies/NAME` says how one model's words are said. Each of `shards/*` holds the confusion
networks and the transcripts of some documents, end to end. Where two shards have the same stretch
of a recording, the later one counts.
"""

import secrets
import time
import zlib
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from asr.base.console import log
from asr.base.errors import AsrError
from asr.base.storage.atomic import atomic_directory
from asr.base.storage.fingerprint import file_fingerprint
from asr.base.storage.formats import Format, load_array
from asr.corpus.audio.recording import Recording
from asr.corpus.utterance import Utterance
from asr.hmm.tree import Tree
from asr.language.lm.ngram import NgramModel
from asr.output.files import InputStamps, recording_names
from asr.output.transcript import Transcript
from asr.recognition.decoding.confusions import BOUNDARY, Confusions, Slots
from asr.recognition.decoding.transcription import Transcription
from asr.recognition.model.vocabulary import Vocabulary


def _from_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Clear the stamps, since version 1 has no transcripts to reuse. Nor has it any ends."""
    return {**fields, "documents": [[*row[:-1], "", None] for row in fields["documents"]]}


INDEX = Format("index", 1)
SHARD = Format("index-shard", 2, (_from_version_1,))
SYMBOLS = Format("index-symbols", 1)
_SHARD_SLOTS = 2_000_000
_SHARD_SECONDS = 120.0  # of work: the most that a killed run loses


class Document(NamedTuple):
    """An utterance that was decoded. Its slots' times count from `start`."""

    id: str  # as in its transcript, whose times count from `origin`
    origin: float
    audio: str  # "" if it was no file
    channel: int | None
    track: int | None
    start: float  # seconds into the audio
    content: str  # a hash of the audio
    stamp: str  # a hash of all that it was decoded from, or "" to decode it again
    end: float

    @property
    def recording(self) -> Recording:
        return Recording(self.audio, channel=self.channel, track=self.track)

    @property
    def signal(self) -> tuple[str, int | None, int | None]:
        """Identify the audio, so that the documents of one recording and its copies agree."""
        return self.content or self.audio or self.id, self.channel, self.track


class Shard:
    """Some documents of an index. No file stays open, as shards may outnumber the file limit."""

    def __init__(self, path: Path) -> None:
        self.path, fields = path, SHARD.read(path / "meta.json")
        try:
            self.documents = [Document(*row) for row in fields["documents"]]
            self.vocabulary = path.parents[1] / "vocabularies" / Path(fields["vocabulary"]).name
        except (KeyError, TypeError):
            raise _damaged(path) from None
        if any(each.end is None for each in self.documents):  # then each ends with its last word
            slots, bounds = self.tier("units")
            pairs = zip(self.documents, slots.times[bounds[1:, 0] - 1, 1].tolist(), strict=True)
            self.documents = [each._replace(end=each.start + last) for each, last in pairs]

    def tier(self, name: str) -> tuple[Slots, np.ndarray]:
        """Map the slots of "words" or "units", and each document's first slot and first symbol."""
        slots = Slots(*(load_array(self.path / f"{name}.{column}.npy") for column in Slots._fields))
        bounds = load_array(self.path / f"{name}.bounds.npy")  # int64 [documents + 1, 2]
        ends = [len(slots.sizes), len(slots.symbols)]
        if (
            bounds.shape != (len(self.documents) + 1, 2)
            or np.diff(bounds, axis=0, prepend=0).min() < 0
            or not bounds[-1].tolist() == ends == [len(slots.times), len(slots.probabilities)]
        ):
            raise _damaged(self.path)
        return slots, bounds


def read_transcript(shard: Path, number: int) -> Transcript:
    bounds, packed = (load_array(shard / f"transcripts.{n}.npy") for n in ("bounds", "packed"))
    try:
        content = zlib.decompress(packed[bounds[number] : bounds[number + 1]].tobytes())
        return msgspec.msgpack.decode(content, type=Transcript)
    except (IndexError, zlib.error, msgspec.DecodeError):
        raise _damaged(shard) from None


def _damaged(shard: Path) -> AsrError:
    return AsrError(f"{shard}: damaged; delete it, and decode its audio again")


class Coverage:
    """The stretches of audio that later shards have."""

    def __init__(self) -> None:
        self._contents: dict[str, str] = {}  # the latest hash of each file
        self._files: dict[tuple[str, str], str] = {}  # the latest file of each id and hash
        # By signal and file, the edges of disjoint stretches in order: start, end, start, end…
        self._edges: dict[object, dict[str, list[float]]] = defaultdict(dict)

    def add(self, document: Document) -> None:
        self._contents.setdefault(document.audio, document.content)
        self._files.setdefault((document.id, document.content), document.audio)
        edges = self._edges[document.signal].setdefault(document.audio, [])
        first, last = bisect_left(edges, document.start), bisect_right(edges, document.end)
        edges[first:last] = [document.start][first % 2 :] + [document.end][last % 2 :]

    def replaces(self, document: Document, start: float, end: float) -> bool:
        """Tell whether that part of `document` was indexed again, or its file has changed."""
        if self._contents.get(document.audio, document.content) != document.content:
            return True
        for audio, edges in self._edges.get(document.signal, {}).items():
            place = bisect_right(edges, start)
            if place % 2 and end <= edges[place] and not self._is_copy(document, audio):
                return True
        return False

    def _is_copy(self, document: Document, audio: str) -> bool:
        """Tell a second file with the same content from the same file, moved or renamed."""
        is_same = audio in (document.audio, self._files.get((document.id, document.content)))
        return not is_same and Path(audio).exists() and Path(document.audio).exists()


def read_shards(folder: Path) -> Iterator[tuple[Shard, Coverage]]:
    """Yield the shards, the newest first. The coverage is that of those yielded before."""
    if not (folder / "index.json").is_file():
        raise AsrError(f"{folder}: no index here; make one with `asr decode --index DIR AUDIO`")
    INDEX.read(folder / "index.json")
    later = Coverage()
    for shard in map(Shard, sorted(folder.glob("shards/[0-9]*"), reverse=True)):
        yield shard, later
        for document in shard.documents:
            later.add(document)


def _vocabulary_name(model: Path) -> str:
    return file_fingerprint(model / "model.json")


def prepare_index(folder: Path, model: Path) -> None:
    """Create the index if it is new, and store `model`'s vocabulary and units in it."""
    INDEX.write(folder / "index.json", {})
    place = folder / "vocabularies" / _vocabulary_name(model)
    if not place.exists():
        vocabulary, units = Vocabulary.load(model), Tree.load(model / "tree").phone_set.units
        words = [] if vocabulary.subwords else list(NgramModel.load(model / "lm").words)
        with atomic_directory(place) as directory:
            vocabulary.with_g2p().save(directory)
            SYMBOLS.write(directory / "symbols.json", {"units": units, "words": words})


class IndexWriter:
    """Adds documents to a folder that `prepare_index` has made. Close it to write the last."""

    def __init__(self, folder: Path, model: Path) -> None:
        self._folder, self._vocabulary = folder, _vocabulary_name(model)
        self._waiting: list[tuple[Document, Confusions, bytes]] = []
        self._slots, self._since = 0, time.monotonic()

    def add(self, document: Document, transcript: Transcript, pieces: Sequence[Confusions]) -> None:
        words = Slots.joined([piece.words for piece in pieces])
        units = Slots.joined([piece.units for piece in pieces])
        end = np.full((1, 2), units.times.max(initial=0))
        last = Slots(end, np.ones(1), np.array([BOUNDARY]), np.ones(1))
        packed = zlib.compress(msgspec.msgpack.encode(transcript, enc_hook=float))
        self._waiting.append((document, Confusions(words, Slots.joined([units, last])), packed))
        self._slots += len(units.sizes)
        if self._slots >= _SHARD_SLOTS or time.monotonic() - self._since >= _SHARD_SECONDS:
            self.close()

    def close(self) -> None:
        waiting, self._waiting = self._waiting, []
        self._slots, self._since = 0, time.monotonic()
        if not waiting:
            return
        documents, networks, packed = zip(*waiting, strict=True)
        arrays = {
            "transcripts.packed": np.frombuffer(b"".join(packed), np.uint8),
            "transcripts.bounds": np.cumsum([0, *map(len, packed)]),
        }
        for name in Confusions._fields:
            parts = [getattr(confusions, name) for confusions in networks]
            arrays |= {f"{name}.{k}": v for k, v in Slots.joined(parts)._asdict().items()}
            lengths = [(0, 0), *((len(part.sizes), len(part.symbols)) for part in parts)]
            arrays[f"{name}.bounds"] = np.cumsum(lengths, axis=0, dtype=np.int64)
        path = self._folder / "shards" / f"{time.time_ns():020d}-{secrets.token_hex(4)}"
        SHARD.write_arrays(path, arrays, vocabulary=self._vocabulary, documents=documents)


class Indexer:
    """Decodes only what an index lacks. `stored` maps each id in it to its shard and number."""

    def __init__(
        self,
        folder: Path,
        model: Path,
        utterances: Sequence[Utterance],
        settings: str,
        per_recording: bool,
    ) -> None:
        if (folder / "index.json").exists():
            INDEX.read(folder / "index.json")
        elif folder.exists() and (not folder.is_dir() or any(folder.glob("[!.]*"))):
            raise AsrError(f"--index {folder}: exists, and is no index; name a new folder")
        self.stored: dict[str, tuple[Path, int]] = {}
        self._folder, self._model, self._utterances = folder, model, utterances
        self._stamps = InputStamps(settings, utterances)
        self._names = recording_names(utterances) if per_recording else {}

    def look_up(self) -> dict[str, tuple[Path, int]]:
        """Find the utterances that are indexed from the same audio, model and options."""
        prepare_index(self._folder, self._model)
        known = {
            document.stamp: (shard.path, number)
            for shard, later in read_shards(self._folder)
            for number, document in enumerate(shard.documents)
            if document.stamp and not later.replaces(document, document.start, document.end)
        }
        stamps = {u.id: self._stamp(u) for u in self._utterances} if known else {}
        stored = {key: known[stamp] for key, stamp in stamps.items() if stamp in known}
        log.info("%s has %d of the %d", self._folder, len(stored), len(self._utterances))
        return stored

    def transcribe(
        self,
        utterances: Sequence[Utterance],
        decode: Callable[[Sequence[Utterance]], Iterator[Transcription]],
    ) -> Generator[Transcription, None, None]:
        """Yield every transcript in order: from the index, or decoded and then added to it.

        The model adapts to all of a speaker, so one new utterance has the others decoded too.
        """
        speakers = {u.speaker for u in utterances if u.id not in self.stored}
        decoded = decode([u for u in utterances if u.speaker in speakers]) if speakers else iter(())
        with closing(IndexWriter(self._folder, self._model)) as writer:
            for utterance in utterances:
                if utterance.speaker not in speakers:
                    yield Transcription(utterance.id, read_transcript(*self.stored[utterance.id]))
                    continue
                key, result, hypotheses = next(decoded)
                if key not in self.stored and not isinstance(result, AsrError):
                    networks = [each.confusions for each in hypotheses if each.confusions]
                    writer.add(self._document(utterance, result), result, networks)
                yield Transcription(key, result)
            yield from decoded  # nothing is left, but this lets it close its progress bar

    def _stamp(self, utterance: Utterance) -> str:
        named = replace(utterance, text=self._names.get(utterance.id))
        return self._stamps.of([named], with_paths=True)

    def _document(self, utterance: Utterance, transcript: Transcript) -> Document:
        recording = utterance.recording
        return Document(
            id=self._names.get(utterance.id, utterance.id),
            origin=0.0 if self._names else utterance.start,
            audio="" if recording.is_command else recording.source,
            channel=recording.channel,
            track=recording.track,
            start=utterance.start,
            content=self._stamps.audio_hash(recording),
            stamp="" if transcript.truncated else self._stamp(utterance),
            end=utterance.start + transcript.duration,
        )
