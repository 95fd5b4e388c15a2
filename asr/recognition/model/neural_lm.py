"""A model's neural language model. Nothing is loaded, torch included, until it is needed."""

import shutil
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from asr.base.errors import AsrError
from asr.base.storage.settings import override
from asr.hmm.search.neural import NeuralRescorer, NeuralWeights
from asr.nnet.pretrained import import_transformers
from asr.recognition.model.vocabulary import Vocabulary

if TYPE_CHECKING:
    from asr.nnet.causal_lm import CausalLm

NO_NEURAL_LM = "none"


@dataclass(frozen=True)
class NeuralLm:
    source: str | Path  # a name on the hub, or a folder
    weights: NeuralWeights = field(default_factory=NeuralWeights)
    device: str | None = None  # None is the first GPU that works, or else the CPU
    _loaded: list["CausalLm"] = field(default_factory=list, init=False, compare=False, repr=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False, compare=False)

    @property
    def words_per_second(self) -> int:
        return self.load().words_per_second

    def costs(self, parents: Sequence[int], words: Sequence[str | None]) -> np.ndarray:
        return self.load().costs(parents, words)

    def rescorer(self, tokens: Sequence[str], vocabulary: Vocabulary) -> NeuralRescorer:
        """Make a rescorer for lattices whose word ids stand for `tokens`."""
        written = partial(vocabulary.written.write, rule=vocabulary.rule)
        return NeuralRescorer(self, self.weights, tokens, vocabulary.subwords is not None, written)

    def load(self) -> "CausalLm":
        """Load the LM once. An early call refuses a wrong name or a missing package at once."""
        with self._lock:
            if not self._loaded:
                import_transformers("a neural language model (`--neural-lm none` does without)")
                from asr.nnet.causal_lm import CausalLm
                from asr.nnet.devices import training_devices

                self._loaded.append(CausalLm(self.source, self.device or training_devices(None)[0]))
            return self._loaded[0]

    def save(self, directory: Path) -> None:
        """Save only its configuration, tokenizer and safetensors, whatever else it has."""
        self.load()  # which refuses what could not be used
        from asr.nnet.causal_lm import open_pretrained

        for part in open_pretrained(self.source):
            part.save_pretrained(directory)
        for file in directory.glob("*.safetensors"):  # which are written for their owner alone
            shutil.copymode(directory / "config.json", file)


def chosen_neural_lm(
    stored: NeuralLm | None, source: str | Path | None, weight: float | None = None
) -> NeuralLm | None:
    """Apply `--neural-lm` and `--neural-lm-weight` to a model's own neural LM."""
    if source is None:
        chosen = stored
    else:
        chosen = None if str(source).lower() == NO_NEURAL_LM else NeuralLm(source)
    if weight is None:
        return chosen
    if chosen is None:
        raise AsrError("--neural-lm-weight, but there is no neural LM; name one with --neural-lm")
    weights = override(chosen.weights, {"weight": float(weight)}, "--neural-lm-weight")
    return replace(chosen, weights=weights)
