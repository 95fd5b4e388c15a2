"""Word and phone times for known text, from the BLSTM."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from asr.decoding.decoder import Decoder, timed_words
from asr.decoding.filterbanks import FilterbankStream
from asr.errors import AsrError
from asr.features.normalize import speech_mean
from asr.features.segmentation import MAX_FRAMES, Segment
from asr.gmm.adaptation import is_speech
from asr.graph.transcript import Pronunciations
from asr.hmm.alignment import Alignment
from asr.output.transcript import Transcript
from asr.search.viterbi import AlignmentFailure, align_with, sweep_over

MAX_MISFIT = 3.0
"""Nats per frame of speech by which the text's path may fall short of each frame's best pdf."""


def align_frames(
    decoder: Decoder,
    frames: np.ndarray,
    words: Sequence[str],
    lexicon: Pronunciations,
    transform: np.ndarray | None,
) -> tuple[Alignment, float]:
    """The alignment of what `FrontEnd.frames` gave, and its misfit."""
    tree, blocks = decoder.model.tree, _score_blocks(decoder, frames, transform)
    alignment = align_with(words, lexicon, tree, len(frames), sweep_over(blocks))
    labels = tree.labels(alignment)
    start, shortfall, speech = 0, 0.0, 0
    for scores in blocks():
        chosen, free = labels[start : start + len(scores)], scores.argmax(axis=1)
        rows = np.flatnonzero(is_speech(chosen) | is_speech(free))
        shortfall += float((scores[rows, free[rows]] - scores[rows, chosen[rows]]).sum())
        start, speech = start + len(scores), speech + len(rows)
    return alignment, shortfall / max(speech, 1)


def align_audio(
    decoder: Decoder, name: str, samples: Iterable[np.ndarray], text: str
) -> Transcript:
    """Align without adaptation, and again with the transform that this gives."""
    model = decoder.model
    filterbanks = FilterbankStream(name, samples, model.front_end)
    pieces, start = [], 0
    for block in filter(len, filterbanks):
        pieces.append(Segment(start, block, filterbanks.samples(start, start + len(block))))
        start += len(block)
    words = model.vocabulary.words(text)
    if not words:
        return Transcript((), filterbanks.seconds)
    lexicon = model.vocabulary.pronounce(words, model.tree.phone_set)
    frames = np.empty((0, 0), np.float32)
    if pieces:
        mean = speech_mean(piece.frames for piece in pieces)
        frames = np.concatenate([model.front_end.frames(piece, mean) for piece in pieces])
    try:
        alignment, misfit = align_frames(decoder, frames, words, lexicon, None)
        if misfit > MAX_MISFIT:
            raise AlignmentFailure(f"its misfit is {misfit:.1f}, and the limit {MAX_MISFIT:g}")
        if model.front_end.adapts:
            transform = decoder.estimate_transform([(frames, alignment)])
            alignment, _ = align_frames(decoder, frames, words, lexicon, transform)
    except AlignmentFailure as failure:
        raise AsrError(
            f"{name}: the text does not fit the audio ({failure}); correct the transcript"
        ) from None
    return Transcript(
        tuple(timed_words(words, alignment, model.tree.phone_set)), filterbanks.seconds
    )


def _score_blocks(
    decoder: Decoder, frames: np.ndarray, transform: np.ndarray | None
) -> Callable[[], Iterable[np.ndarray]]:
    """A short utterance's scores are kept; a long recording's are made again for each sweep."""

    def compute() -> Iterator[np.ndarray]:
        for block in np.array_split(frames, 1 + len(frames) // MAX_FRAMES):
            yield decoder.scores(block, transform)

    if 0 < len(frames) < 4 * MAX_FRAMES:
        kept = list(compute())
        return lambda: kept
    return compute
