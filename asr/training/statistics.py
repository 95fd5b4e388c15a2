"""Statistics of the training set: label counts, the input's mean and scale, and priors."""

import copy
from collections.abc import Iterator

import numpy as np

from asr.base.console import progress
from asr.base.errors import AsrError, some
from asr.nnet.acoustic import AcousticModel
from asr.training.data.aligned import AudioExamples
from asr.training.data.examples import Examples

SAMPLE_FRAMES = 300_000
ENCODED_SAMPLE_FRAMES = 20_000  # where each must go through an encoder first
PRIOR_FLOOR = 0.01  # of the uniform prior


def count_labels(examples: Examples, num_pdfs: int) -> np.ndarray:
    """Count each pdf's frames. Refuse labels that cannot be trained on, by utterance."""
    counts = np.zeros(num_pdfs, np.int64)
    out_of_range, misfits = [], []
    for index, name in enumerate(progress(examples.ids, "checking labels")):
        labels, frames = examples.labels(index), examples.num_frames[index]
        wrong = labels[(labels < 0) | (labels >= num_pdfs)]
        if len(labels) != frames:
            misfits.append(f"{name} ({len(labels)} labels, {frames} frames)")
        if len(wrong):
            out_of_range.append(f"{name} ({wrong[0]})")
        else:
            counts += np.bincount(labels.astype(np.intp), minlength=num_pdfs)
    problems = []
    if out_of_range:
        problems.append(
            f"labels outside 0..{num_pdfs - 1} in {some(out_of_range)}; check --num-pdfs, and if "
            "they are Kaldi's transition ids, convert them with ali-to-pdf"
        )
    if misfits:
        problems.append(
            f"labels and features differ in length in {some(misfits)}; "
            "align features of the same audio and frame shift"
        )
    if problems:
        raise AsrError("\n".join(problems))
    return counts


def input_statistics(examples: Examples) -> tuple[np.ndarray, np.ndarray]:
    """Measure each column's mean and reciprocal deviation, on a sample of finite frames."""
    sums = np.zeros((2, examples.dim))
    count = 0
    for features in _sample(examples):
        finite = features[np.isfinite(features).all(1)].astype(np.float64)
        sums += finite.sum(0), np.square(finite).sum(0)
        count += len(finite)
    mean, square = sums / max(1, count)
    variance = square - mean**2
    scale = 1 / np.sqrt(np.where(variance > 1e-10 * (1 + square), variance, 1))
    return mean.astype(np.float32), scale.astype(np.float32)


def average_posteriors(model: AcousticModel, examples: Examples) -> np.ndarray:
    """Sum the posteriors over a sample, which gives the priors that the network has learnt."""
    if model.encoder and isinstance(examples, AudioExamples):
        examples = copy.copy(examples)
        examples.encoder = model.encoder
    total = np.zeros(model.num_pdfs)
    for features in _sample(examples):
        total += np.nansum(np.exp(model.log_posteriors([features])[0]), 0)
    return total


def log_priors(occupancy: np.ndarray) -> np.ndarray:
    """Compute floored log priors, and give an unseen pdf the uniform one.

    Its posterior is tiny but arbitrary, and divided by a tiny prior it could win.
    """
    uniform = 1 / len(occupancy)
    priors = np.maximum(occupancy / occupancy.sum(), PRIOR_FLOOR * uniform)
    return np.log(np.where(occupancy > 0, priors, uniform)).astype(np.float32)


def _sample(examples: Examples) -> Iterator[np.ndarray]:
    enough = ENCODED_SAMPLE_FRAMES if isinstance(examples, AudioExamples) else SAMPLE_FRAMES
    order = np.random.default_rng(0).permutation(np.flatnonzero(examples.num_frames))
    for index in order[: 1 + np.searchsorted(examples.num_frames[order].cumsum(), enough)].tolist():
        yield examples.features(index, 0, int(examples.num_frames[index]), None)
