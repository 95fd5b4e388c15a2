"""Opens a model for use, with the changes that a user asked for."""

import atexit
import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from asr.base.console import log
from asr.base.errors import AsrError
from asr.base.storage.settings import override
from asr.recognition.decoding.decoder import Decoder
from asr.recognition.model.directory import Model, load_network, require_torch
from asr.recognition.model.location import find_model, is_exported
from asr.recognition.model.neural_lm import chosen_neural_lm

_BLAS = "scipy.linalg.cython_blas"


def load_decoders(
    directory: Path,
    gpus: str | None = None,
    *,
    rescore_lm: Path | None = None,
    neural_lm: str | Path | None = None,
    neural_lm_weight: float | None = None,
    language: str | None = None,
    allow_code: bool = False,
    encoding: str | None = None,
    vad: bool = True,
    dereverb: bool = True,
    **search: float | None,
) -> list[Decoder]:
    """Open a model as a decoder for each device. They share everything but the network.

    The keywords are named as the commands' flags are. With None, the model keeps what it stores.
    """
    directory = find_model(directory)
    first, *others = _devices(directory, gpus)
    model = Model.load(directory, first, allow_code)
    changes = {name: float(value) for name, value in search.items() if value is not None}
    model = replace(model, search=override(model.search, changes, "the search options"))
    if language is not None:
        rule = override(model.vocabulary.rule, {"language": language}, "--language")
        model = replace(model, vocabulary=replace(model.vocabulary, rule=rule))
    if rescore_lm is not None:
        if model.vocabulary.subwords:
            raise AsrError(f"{directory}: its LM is over subwords, so leave out --rescore-lm")
        from asr.language.lm.arpa import load_lm

        model = replace(model, rescore_lm=load_lm(rescore_lm, model.vocabulary.rule, encoding))
    device = None if gpus is None else first
    neural = chosen_neural_lm(model.neural_lm, neural_lm, neural_lm_weight)
    model = replace(model, neural_lm=neural and replace(neural, device=device))
    if model.neural_lm and neural_lm:  # a stored one waits until it is needed; aligning never does
        model.neural_lm.load()
    if model.synthetic:
        log.warning(
            "this model was trained on the synthetic sample and will not recognise real speech; "
            "train one with `bash recipes/librispeech/run.sh --download mini`"
        )
    return decoders_on(Decoder(model, vad=vad, dereverb=dereverb), directory / "network", others)


def decoders_on(first: Decoder, network: Path, other_devices: Sequence[str]) -> list[Decoder]:
    """List `first`, and a decoder like it with a copy of `network` on each other device."""
    decoders = [first]
    for device in other_devices:
        copy = load_network(network, device, allow_code=True)  # or `first` would not be open
        model = replace(first.model, network=copy, front_end=first.model.front_end.on(device))
        decoders.append(replace(first, model=model))
    return decoders


def _devices(directory: Path, gpus: str | None) -> list[str]:
    if gpus is None:
        return ["cpu"]
    if is_exported(directory):
        if any(character.isdigit() for character in gpus):
            log.warning("%s: an exported model runs on the CPU; GPUs need its original", directory)
        return ["cpu"]
    require_torch(directory)
    from asr.nnet.devices import inference_devices

    return inference_devices(gpus)


@contextmanager
def quick_start() -> Iterator[None]:
    """Load a model quickly: what is loaded in this stays, so the garbage collector passes it by.

    It changes the whole process, so it is for commands and not for `Recognizer`.
    """
    gc.disable()
    try:
        _start_numba_without_blas()
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.freeze)


def _start_numba_without_blas() -> None:
    """Keep numba from importing half of SciPy to learn whether `correlate` has BLAS.

    No kernel of ours calls that, and numba has a loop to use instead.
    """
    if _BLAS not in sys.modules:
        sys.modules[_BLAS] = None  # type: ignore[assignment]  # makes its import fail
        try:
            with suppress(ImportError):
                import_module("numba.np.arraymath")
        finally:
            del sys.modules[_BLAS]
