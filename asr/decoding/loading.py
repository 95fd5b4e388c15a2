"""Opens a model for use, with the changes that a user asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from asr.console import log
from asr.decoding.decoder import Decoder
from asr.errors import AsrError
from asr.model.directory import Model
from asr.model.location import find_model
from asr.storage.settings import override


def load_decoders(
    directory: Path,
    gpus: str | None = None,
    rescore_lm: Path | None = None,
    search: Mapping[str, float | None] | None = None,
) -> list[Decoder]:
    """A decoder for each device. They share everything but the network."""
    directory = find_model(directory)
    from asr.nnet.devices import inference_devices

    first, *others = inference_devices(gpus)
    model = Model.load(directory, first)
    changes = {name: float(value) for name, value in (search or {}).items() if value is not None}
    model = replace(model, search=override(model.search, changes, "the search options"))
    if rescore_lm is not None:
        if model.vocabulary.subwords:
            raise AsrError(f"{directory}: its LM is over subwords, so leave out --rescore-lm")
        from asr.lm.arpa import load_lm

        model = replace(model, rescore_lm=load_lm(rescore_lm))
    if model.synthetic:
        log.warning(
            "this model was trained on the synthetic sample and will not recognise real speech; "
            "train one with `bash recipes/librispeech/run.sh --download mini`"
        )
    return decoders_on(model, directory / "network", others)


def decoders_on(model: Model, network: Path, other_devices: Sequence[str]) -> list[Decoder]:
    """A decoder of `model`, and one more with a copy of its `network` on each other device."""
    from asr.nnet.acoustic import AcousticModel

    networks = [AcousticModel.load(network, device) for device in other_devices]
    return [Decoder(replace(model, network=network)) for network in (model.network, *networks)]
