"""An experiment's batches and decoder, for a training loop or a loss of your own.

`Experiment` and `Batch` are public, and docs/research.md has an example.
"""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from asr.base.errors import AsrError
from asr.base.storage.settings import override
from asr.corpus.text.normalize import join_words
from asr.experiment import folder as experiment
from asr.experiment.resources import Resources
from asr.experiment.runner.table import ensure_graph, require_stages_before
from asr.experiment.stages.alignments import tree_of
from asr.experiment.stages.examples import examples_of
from asr.experiment.stages.graph import assemble_model
from asr.experiment.tuning.dev import DevSet
from asr.output.scoring.wer import error_rate
from asr.recognition.decoding.decoder import Decoder, Scored
from asr.training import statistics
from asr.training.data.batches import Batches

__all__ = ["Batch", "Experiment"]

Network = Callable[[Tensor, Tensor], Tensor]
_LEAST_LOG_POSTERIOR = -1e4  # in place of minus infinity, so that some path is always left


class Batch(NamedTuple):
    features: Tensor  # float32 [rows, frames, input_dim]; normalised, and zero on padding
    lengths: Tensor  # int64 [rows]
    labels: Tensor  # int64 [rows, frames]; -100 on padding, which `cross_entropy` ignores
    ids: list[str]  # of the utterance that each row is from


class Experiment:
    """An experiment that has finished stage 4.

    `train` and `search` change those sections of its settings, for this object alone.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        train: Mapping[str, Any] | None = None,
        search: Mapping[str, Any] | None = None,
    ) -> None:
        self._exp = exp = experiment.Experiment(Path(path))
        require_stages_before(exp, 5)
        self._settings = override(exp.settings.train, train or {}, "train")
        self._search = override(exp.settings.search, search or {}, "search")
        self._train, self._heldout = examples_of(exp, "train"), examples_of(exp, "heldout")
        self.input_dim: int = self._train.dim
        self.num_pdfs: int = tree_of(exp).num_pdfs
        counts = statistics.count_labels(self._train, self.num_pdfs)
        self.log_priors: np.ndarray = statistics.log_priors(counts)
        self._mean, self._scale = statistics.input_statistics(self._train)

    def batches(self, epoch: int) -> Iterator[Batch]:
        """Yield the training set once, shuffled and augmented as in that epoch of `asr.train`."""
        return self._padded(Batches(self._train, self._settings, epoch, self._mean))

    def heldout_batches(self) -> Iterator[Batch]:
        """Yield whole utterances from the dev set, without augmentation."""
        return self._padded(Batches(self._heldout, self._settings))

    def decode(self, scores: Tensor | ArrayLike) -> str:
        """Find the words in one utterance's logits or log-posteriors, `[frames, num_pdfs]`."""
        matrix = _log_posteriors(scores, self.num_pdfs)
        if not len(matrix):
            return ""
        matrix -= np.float32(self._search.prior_scale) * self.log_priors
        decoder = self._decoder
        return join_words(decoder.best_words(decoder.lattices([Scored(matrix)])[0], self._search))

    def transcribe(self, network: Network, name: str | None = None) -> dict[str, str]:
        """Transcribe the set `name` (by default the dev set), adapting to speakers as in decoding.

        `network(features, lengths)` gives the logits of a batch.
        """
        return {key: join_words(words) for key, words in self._recognize(network, name)[1].items()}

    def word_error_rate(self, network: Network, name: str | None = None) -> float:
        """Score what `transcribe` gives, in percent."""
        return error_rate(*self._recognize(network, name))[0]

    def _padded(self, batches: Batches) -> Iterator[Batch]:
        for step in range(len(batches)):
            features, _, labels, *_ = batches[step]
            features = self._normalised(features).masked_fill_(labels[..., None] < 0, 0)
            ids = [batches.examples.ids[index] for (index,) in batches.utterances(step)]
            yield Batch(features, (labels >= 0).sum(1), labels, ids)

    def _normalised(self, features: Tensor) -> Tensor:
        return (features - torch.from_numpy(self._mean)) * torch.from_numpy(self._scale)

    @cached_property
    def _decoder(self) -> Decoder:
        ensure_graph(self._exp, Resources())
        model = assemble_model(self._exp, _Scorer(self, nn.Identity()))  # `decode` calls none
        return Decoder(replace(model, search=self._search))

    def _recognize(
        self, network: Network, name: str | None
    ) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        """Return the references and hypotheses of a set."""
        sets = self._exp.catalog.scored
        if name is not None and name not in sets:
            raise AsrError(f"{self._exp.root} has no set {name!r}; choose from {', '.join(sets)}")
        dev = DevSet(self._exp, math.inf, name)
        with _in_eval_mode(network):
            decoder = Decoder(replace(self._decoder.model, network=_Scorer(self, network)))
            return dev.references, dev.hypotheses(decoder, jobs=1)


class _Scorer:
    """The caller's network, as the decoder wants it."""

    batch_frames = 0

    def __init__(self, exp: Experiment, network: Network) -> None:
        self.network, self.normalised = network, exp._normalised
        self.input_dim, self.num_pdfs, self.log_priors = exp.input_dim, exp.num_pdfs, exp.log_priors

    def log_posteriors(self, pieces: Sequence[np.ndarray]) -> list[np.ndarray]:
        return list(map(self._score, pieces))

    @torch.no_grad()
    def _score(self, features: np.ndarray) -> np.ndarray:
        weights = self.network.parameters() if isinstance(self.network, nn.Module) else iter(())
        device = next(weights, torch.empty(0)).device
        inputs = self.normalised(torch.tensor(features, dtype=torch.float32))[None].to(device)
        result = self.network(inputs, torch.tensor([len(features)], device=device))
        logits = result[0] if isinstance(result, tuple) else result
        if logits.shape[:2] != inputs.shape[:2]:
            raise AsrError(
                f"the network returned {list(logits.shape)} for features {list(inputs.shape)}; "
                "return logits for every frame, [batch, frames, pdfs]"
            )
        return _log_posteriors(logits[0], self.num_pdfs)

    def save(self, directory: Path) -> None:
        raise TypeError("the caller's network is the caller's to save")


def _log_posteriors(scores: Tensor | ArrayLike, num_pdfs: int) -> np.ndarray:
    matrix = scores.detach() if isinstance(scores, Tensor) else torch.tensor(np.array(scores))
    if matrix.dim() != 2 or matrix.shape[1] != num_pdfs:
        raise AsrError(
            f"the scores are {list(matrix.shape)}; give one utterance's, [frames, {num_pdfs}]"
        )
    result = matrix.float().log_softmax(1)
    if result.isnan().any():
        raise AsrError("the scores hold NaN or infinity; if training diverged, lower its rate")
    return result.clamp(min=_LEAST_LOG_POSTERIOR).cpu().numpy()


@contextmanager
def _in_eval_mode(network: Network) -> Iterator[None]:
    """Put a network in `eval` mode, and afterwards each layer back in the mode that it had."""
    modes = {m: m.training for m in network.modules()} if isinstance(network, nn.Module) else {}
    for module in modes:
        module.training = False
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode
