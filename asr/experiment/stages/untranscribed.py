"""The audio of `--untranscribed`: stage 1 lists it, and in stage 5 the first model transcribes it.

In `EXP/round2/guesses`, `data` has the pieces that are to be trained on, with their likeliest
words. `rivals` has the frame labels of some other paths of each piece's lattice.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, islice
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from asr.base.console import log
from asr.base.errors import AsrError
from asr.base.parallel import thread_map
from asr.base.storage.atomic import atomic_directory, write_text
from asr.base.storage.shards import ArrayStore
from asr.corpus.audio.recording import Recording
from asr.corpus.audio.samples import audio_info
from asr.corpus.datadir import write_data_dir
from asr.corpus.paths import number_repeats
from asr.corpus.sources import read_guesses, read_recordings
from asr.corpus.utterance import Utterance, end_of
from asr.corpus.validation import Stretches
from asr.experiment.folder import TRAIN, UNTRANSCRIBED, Experiment, Stamp
from asr.experiment.paths import Paths
from asr.experiment.resources import Resources, shared_map
from asr.experiment.stages.alignments import decoders_of, training_cache
from asr.experiment.stages.corpus import audio_fingerprint, audio_hashes, corpus_options
from asr.features.fbank import FRAME_LENGTH_MS, FRAME_SHIFT_MS, FRAMES_PER_SECOND
from asr.hmm.search.lattice import Lattice
from asr.output.doubts import Doubt, doubts_table
from asr.recognition.decoding.decoder import Decoder, Scored
from asr.recognition.decoding.pipeline import ADAPTATION_FRAMES, decode_sources, filled_to
from asr.recognition.decoding.sources import Source

_SHORTEST_SECONDS = 0.5
PREFIX = "guess-"
_RIVALS = 4
_OVERHANG_SECONDS = (FRAME_LENGTH_MS - FRAME_SHIFT_MS + 1) / 1000  # of the last frame's window


def is_given(exp: Experiment) -> bool:
    return bool(exp.inputs.untranscribed)


def list_audio(exp: Experiment, resources: Resources) -> None:
    """List the audio, with the untouched sentences of drafts and less what is transcribed."""
    options = corpus_options(exp.inputs, exp.allows("pipes"))
    listed = [u for path in exp.inputs.train for u in read_guesses(Path(path), options)]
    listed += read_recordings(list(map(Path, exp.inputs.untranscribed)), options)
    sets = {name: exp.utterances(name) for name in exp.catalog.sets}
    hashes = audio_hashes(exp, [listed, *sets.values()], resources.jobs)
    listed = _measured(listed, resources.jobs)
    for name in exp.catalog.scored:
        scored = Stretches(hashes, sets[name])
        for utterance in listed:
            if found := scored.overlapping(utterance):
                raise AsrError(
                    f"{utterance.recording.source}: is --untranscribed, and holds {found[0].id} of "
                    f"{name}, whose error rate would then be too good; take it out of one of them"
                )
    taken, kept = Stretches(hashes, sets[TRAIN]), []
    for whole in listed:
        for part in list(_outside(whole, taken.overlapping(whole))):
            taken.add(part)
            kept.append(part)
    if not kept:
        raise AsrError(
            "--untranscribed has no audio besides what is transcribed; name other recordings"
        )
    ids = number_repeats([utterance.id for utterance in kept])
    kept = [
        replace(u, id=key, speaker=key if u.speaker == u.id else u.speaker, text=None)
        for key, u in zip(ids, kept, strict=True)
    ]
    with atomic_directory(exp.paths.data / UNTRANSCRIBED) as directory:
        write_data_dir(directory, kept)
    minutes = _seconds(kept) / 60
    log.info("untranscribed: %.1f min, in %d recordings or stretches", minutes, len(kept))
    exp.record(UNTRANSCRIBED, Stamp({"content": audio_fingerprint(kept, hashes)}, {}))


def _measured(utterances: Sequence[Utterance], jobs: int) -> list[Utterance]:
    """Give each utterance its end. Those that cannot be read are named, and left out."""

    def measure(recording: Recording) -> float | AsrError:
        try:
            return audio_info(recording).seconds
        except AsrError as error:
            return error

    recordings = list(dict.fromkeys(utterance.recording for utterance in utterances))
    found = dict(zip(recordings, thread_map(measure, recordings, jobs), strict=True))
    errors = [result for result in found.values() if isinstance(result, AsrError)]
    if errors and len(errors) == len(found):
        raise errors[0]
    for error in errors:
        log.warning("%s; it is left out of --untranscribed", error)
    return [
        replace(utterance, end=min(seconds, end_of(utterance)))
        for utterance in utterances
        if not isinstance(seconds := found[utterance.recording], AsrError)
    ]


def _outside(whole: Utterance, others: Sequence[Utterance]) -> Iterator[Utterance]:
    """Yield the parts of `whole` that none of `others` covers. Those are sorted by start."""
    start = whole.start
    for first, last in [*((u.start, end_of(u)) for u in others), (end_of(whole), 0.0)]:
        if first - start >= _SHORTEST_SECONDS:
            yield replace(whole, start=start, end=first)
        start = max(start, last)


class _Guess(NamedTuple):
    start: int  # frames into its utterance
    words: list[str]
    confidence: float  # the words' mean
    rivals: np.ndarray  # int32 [frames, paths]: pdfs


def guess_inputs(exp: Experiment) -> dict[str, Any]:
    return {"least_confidence": exp.settings.untranscribed.least_confidence}


def make_guesses(exp: Experiment, resources: Resources) -> dict[str, Any]:
    groups = list(_by_speaker(exp.utterances(UNTRANSCRIBED)))
    work, least = partial(_transcribe, exp), exp.settings.untranscribed.least_confidence
    found = shared_map(exp, resources, "guesses", work, groups, _seconds, always_in_parts=True)
    pieces: list[Utterance] = []
    doubts: list[Doubt] = []

    def rivals() -> Iterator[tuple[str, np.ndarray]]:
        for group, results in zip(groups, found, strict=True):
            for whole, guesses in zip(group, results, strict=True):
                for guess in map(_Guess._make, guesses):
                    piece = _piece(whole, guess)
                    place = piece.recording.source, piece.start, piece.end or 0.0
                    doubts.append(Doubt(*place, len(guess.words), guess.confidence))
                    if guess.confidence >= least:
                        pieces.append(piece)
                        yield piece.id, guess.rivals

    with atomic_directory(exp.paths.guesses) as directory:
        ArrayStore.write(directory / "rivals", rivals())
        write_data_dir(directory / "data", pieces)
        write_text(directory / "to_correct.tsv", doubts_table(doubts))
    minutes = {"given": sum(map(_seconds, groups)) / 60, "used": _seconds(pieces) / 60}
    log.info("guesses: %(used).1f of %(given).1f minutes are speech that is used", minutes)
    return minutes


def _seconds(utterances: Sequence[Utterance]) -> float:
    return sum((utterance.end or 0.0) - utterance.start for utterance in utterances)


def _by_speaker(utterances: Sequence[Utterance]) -> Iterator[list[Utterance]]:
    """Divide the work into groups of one speaker, as long as decoding adapts to at once."""
    speaker, seconds = attrgetter("speaker"), ADAPTATION_FRAMES / FRAMES_PER_SECOND
    for _, own in groupby(sorted(utterances, key=speaker), speaker):
        yield from filled_to(seconds, own, lambda utterance: _seconds([utterance]))


def _piece(whole: Utterance, guess: _Guess) -> Utterance:
    start = whole.start + guess.start / FRAMES_PER_SECOND
    end = min(start + len(guess.rivals) / FRAMES_PER_SECOND + _OVERHANG_SECONDS, whole.end or 0.0)
    key, text = f"{PREFIX}{whole.id}-{guess.start:08d}", " ".join(guess.words)
    speaker = key if whole.speaker == whole.id else PREFIX + whole.speaker
    return replace(whole, id=key, speaker=speaker, text=text, start=start, end=end)


def _transcribe(
    exp: Experiment, resources: Resources, groups: Sequence[Sequence[Utterance]]
) -> Iterator[list[list[_Guess]]]:
    cache = training_cache(exp, resources, exp.paths.first_model, Paths(exp.paths.second_round))
    decoders = decoders_of(exp.paths.first_model, exp, resources, cache)
    sources = [
        Source(u.id, None if u.speaker == u.id else group[0].id, u.recording, u.span)
        for group in groups
        for u in group
    ]
    results = decode_sources(decoders, sources, _search, resources.own_jobs, "transcribing")
    for group in groups:
        yield [_usable(found) for _, found in islice(results, len(group))]


def _usable(found: Sequence[_Guess | None] | AsrError) -> list[_Guess]:
    if isinstance(found, AsrError):
        log.warning("%s; it is left out", found)
        return []
    return [guess for guess in found if guess]


def _search(decoder: Decoder, pieces: Sequence[Scored]) -> list[_Guess | None]:
    return list(map(partial(_guess, decoder), pieces, decoder.lattices(pieces)))


def _guess(decoder: Decoder, piece: Scored, lattice: Lattice) -> _Guess | None:
    words = decoder.read(lattice, piece.scores, piece.start).words
    rng = np.random.default_rng([zlib.crc32(piece.id.encode(errors="replace")), piece.start])
    text = [word.text for word in words]
    paths = [tuple(each) for each in (text, *decoder.sampled_words(lattice, _RIVALS, rng))]
    aligned = {path: decoder.align_words(list(path), piece.scores) for path in set(paths) if path}
    if not (best := aligned.get(paths[0])):
        return None
    labels = [decoder.model.tree.labels(aligned.get(path) or best) for path in paths[1:]]
    confidence = float(np.mean([word.confidence or 0.0 for word in words]))
    return _Guess(piece.start, text, confidence, np.column_stack(labels))
