"""The flags that choose a model and change how it searches, and the decoders that they give."""

import argparse
from pathlib import Path

from asr.experiment.location import default_model, refuse_stale_model
from asr.recognition.decoding.decoder import Decoder
from asr.recognition.decoding.loading import load_decoders, quick_start
from asr.recognition.model.location import find_model
from asr.recognition.model.neural_lm import NO_NEURAL_LM

_OF_SEARCH = {"rescore_lm", "neural_lm", "neural_lm_weight", "beam", "lm_weight", "word_penalty"}
_OF_DECODERS = _OF_SEARCH | {"allow_code", "dereverb", "encoding", "language", "vad"}


def add_model_arguments(parser: argparse.ArgumentParser, *, gpus: bool = True) -> None:
    add = parser.add_argument
    add("--model", type=Path, metavar="DIR", help="or hf://OWNER/NAME (default: the last run's)")
    add("--allow-code", action="store_true", help="run the source of a network that is not ours")
    if gpus:
        add("--gpus", metavar="0,1,2", help="GPUs to use (default: none, but for a neural LM)")


def add_neural_lm_arguments(parser: "argparse._ActionsContainer") -> None:
    add = parser.add_argument
    add("--neural-lm", metavar="NAME|DIR", help=f"a causal LM to rescore with, or `{NO_NEURAL_LM}`")
    add("--neural-lm-weight", type=float, metavar="X", help="how much its scores count")


def chosen_model(path: Path | None) -> Path:
    """Find `--model`, or else the last experiment's. Refuse one whose network has trained on."""
    model = find_model(path or default_model())
    refuse_stale_model(model)
    return model


def decoders_for(args: argparse.Namespace, model: Path, gpus: str | None) -> list[Decoder]:
    """Open the model with whichever of `load_decoders`' keywords the command has as flags."""
    options = {name: value for name, value in vars(args).items() if name in _OF_DECODERS}
    with quick_start():
        return load_decoders(model, gpus, **options)
