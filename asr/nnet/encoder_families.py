"""Whisper's encoder and the wav2vec 2.0 family, behind one interface: samples to every layer."""

import math
import threading
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from asr.errors import AsrError
from asr.features.encoder import STEP_SAMPLES
from asr.nnet.pretrained import from_pretrained, import_transformers

_FLAG = "--encoder"
_WAV2VEC2 = ("wav2vec2", "hubert", "wavlm", "data2vec-audio", "unispeech", "unispeech-sat")
_FFT = 400


class Layers(nn.Module):
    """What is local in time is done for each row alone, so that padding changes nothing."""

    def __init__(self, model: Any, stack: Any) -> None:
        super().__init__()
        self.model = model
        self.stack = stack
        self.dim: int = model.config.hidden_size

    @property
    def depth(self) -> int:
        return len(self.stack.layers)

    def keep(self, depth: int) -> None:
        self.stack.layers = self.stack.layers[:depth]
        self.model.config.num_hidden_layers = depth

    def embed(self, samples: Tensor) -> Tensor:
        """`[steps, dim]` of `[steps * STEP_SAMPLES]`."""
        raise NotImplementedError

    def forward(self, embedded: Tensor, real: Tensor | None) -> list[Tensor]:
        """Each layer's output, of `[rows, steps, dim]`. `real` is False on padding."""
        raise NotImplementedError


class WhisperLayers(Layers):
    """transformers' own `forward` insists on 30 s, so this calls the layers itself."""

    spectrum: Tensor
    filters: Tensor

    def __init__(self, model: Any) -> None:
        super().__init__(model, model)
        extractor = import_transformers(_FLAG).WhisperFeatureExtractor(model.config.num_mel_bins)
        # The Fourier transform as a convolution, which every ONNX runtime has.
        waves = torch.fft.rfft(torch.diag(torch.hann_window(_FFT))).T
        self.register_buffer("spectrum", torch.cat([waves.real, waves.imag])[:, None])
        self.register_buffer("filters", torch.tensor(extractor.mel_filters.T, dtype=torch.float32))

    def log_mel(self, samples: Tensor) -> Tensor:
        padded = nn.functional.pad(samples[None, None], (_FFT // 2, _FFT // 2 - 1), "reflect")
        real, imaginary = nn.functional.conv1d(padded, self.spectrum, stride=160)[0].chunk(2)
        levels = (self.filters @ (real * real + imaginary * imaginary)).clamp(min=1e-10).log10()
        return (torch.maximum(levels, levels.max() - 8) + 4) / 4

    def embed(self, samples: Tensor) -> Tensor:
        hidden = nn.functional.gelu(self.model.conv1(self.log_mel(samples)[None]))
        hidden = nn.functional.gelu(self.model.conv2(hidden))[0].T
        return hidden + self.model.embed_positions.weight[: hidden.shape[0]]

    def forward(self, embedded: Tensor, real: Tensor | None) -> list[Tensor]:
        mask = None if real is None else torch.where(real, 0.0, -math.inf)[:, None, None]
        outputs = [embedded]
        for layer in self.stack.layers:
            outputs.append(_first(layer(outputs[-1], mask)))
        return outputs[1:]


class Wav2Vec2Layers(Layers):
    """The family's members call their layers each in its own way, so hooks collect the outputs."""

    def __init__(self, model: Any) -> None:
        super().__init__(model, model.encoder)
        self._thread = threading.local()
        for layer in self.stack.layers:
            layer.register_forward_hook(lambda *call: self._thread.outputs.append(_first(call[2])))
        config = model.config
        strides = [math.prod(config.conv_stride[:n]) for n in range(len(config.conv_stride))]
        reach = 1 + sum((k - 1) * s for k, s in zip(config.conv_kernel, strides, strict=True))
        self._padding = max(0, reach - STEP_SAMPLES)

    def embed(self, samples: Tensor) -> Tensor:
        centred = samples - samples.mean()
        scaled = centred / (centred.square().mean() + 1e-7).sqrt()
        hidden = self.model.feature_extractor(nn.functional.pad(scaled, (0, self._padding))[None])
        return _first(self.model.feature_projection(hidden.transpose(1, 2)))[0]

    def forward(self, embedded: Tensor, real: Tensor | None) -> list[Tensor]:
        self._thread.outputs = []
        self.stack(embedded, attention_mask=real)
        return vars(self._thread).pop("outputs")


def open_layers(name: str | Path) -> Layers:
    """Of a model on the Hugging Face hub or in a folder, or of what `save_pretrained` kept."""
    config = check_encoder(name)
    alone = config.architectures == ["WhisperEncoder"]
    kind = "models.whisper.modeling_whisper.WhisperEncoder" if alone else "AutoModel"
    model, loading = from_pretrained(
        kind, name, _FLAG, dtype=torch.float32, output_loading_info=True
    )
    unused = ("decoder.", "masked_spec_embed")
    if missing := sorted(key for key in loading["missing_keys"] if not key.startswith(unused)):
        raise AsrError(f"{_FLAG} {name}: has no weights for {missing[0]}; copy it again, whole")
    if config.model_type == "whisper":
        layers: Layers = WhisperLayers(model if alone else model.encoder)
    else:
        layers = Wav2Vec2Layers(model)
    return layers.eval().requires_grad_(False)


def check_encoder(name: str | Path) -> Any:
    """Its configuration, which is quick to get."""
    config = from_pretrained("AutoConfig", name, _FLAG)
    known = config.model_type in _WAV2VEC2 and math.prod(config.conv_stride) == STEP_SAMPLES
    if config.model_type != "whisper" and not known:
        raise AsrError(
            f"{_FLAG} {name}: a {config.model_type} model, which is no speech encoder with 20 ms "
            "steps; name a Whisper, wav2vec 2.0, HuBERT, WavLM, XLS-R or MMS model"
        )
    return config


def _first(output: Any) -> Tensor:
    return output[0] if isinstance(output, tuple) else output
