"""Whisper, the wav2vec 2.0 family and w2v-BERT behind one interface: samples to every layer."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv1d, gelu, glu, linear, pad, scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

from asr.base.errors import AsrError
from asr.features.encoder import FRAMES_PER_STEP, STEP_SAMPLES
from asr.nnet.pretrained import from_pretrained, import_transformers

_FLAG = "--encoder"
_FFT, _HOP = 400, STEP_SAMPLES // FRAMES_PER_STEP


class Layers(nn.Module):
    """A pretrained encoder: a front end (`embed`), and a stack of layers (`forward`)."""

    min_window_steps = 125
    """Long audio is encoded in windows of at least this many steps."""

    def __init__(self, model: Any, stack: Any) -> None:
        super().__init__()
        self.model = model
        self.stack = stack
        self.dim: int = model.config.hidden_size

    @property
    def depth(self) -> int:
        return len(self.stack.layers)

    def keep(self, depth: int) -> None:
        """Drop all but the lowest `depth` layers."""
        self.stack.layers = self.stack.layers[:depth]
        self.model.config.num_hidden_layers = depth

    def trainable(self, frozen_layers: int) -> list[nn.Module]:
        """List the modules that learn when the lowest `frozen_layers` do not."""
        return list(self.stack.layers[frozen_layers:])

    def embed(self, samples: Tensor, heard: Tensor | None = None) -> Tensor:
        """Turn `[rows, steps * STEP_SAMPLES]` samples into `[rows, steps, dim]`.

        Each row is normalised alone, over all its samples, so rows must not be padded. `heard` is
        `[rows, frames]`, and 0 for each 10 ms frame that is masked.
        """
        raise NotImplementedError

    def embed_joined(self, samples: Tensor, heard: Tensor, owners: Tensor) -> Tensor:
        """Embed rows of utterances laid end to end. `owners` numbers each frame's utterance."""
        return self.embed(samples, heard)  # they all have one level

    def forward(
        self, embedded: Tensor, real: Tensor | None, recompute: bool = False
    ) -> list[Tensor]:
        """Return each layer's `[rows, steps, dim]` output. `real` is False on padded steps.

        With `recompute`, a layer runs again in the backward pass, to save memory.
        """
        outputs, shared = [embedded], self._attention_inputs(real)
        for layer in self.stack.layers:
            if recompute and torch.is_grad_enabled():
                # No layer draws a random number, and a CUDA graph cannot save the generator.
                run = partial(self._run, layer, **shared)
                output = checkpoint(run, outputs[-1], use_reentrant=False, preserve_rng_state=False)
            else:
                output = self._run(layer, outputs[-1], **shared)
            outputs.append(_first(output))
            if "position_bias" in shared:  # WavLM's first layer makes it for the others
                shared = shared | {"position_bias": output[1]}
        return outputs[1:]

    def _run(self, layer: Any, hidden: Tensor, **shared: Any) -> Any:
        return layer(hidden, **shared)

    def _attention_inputs(self, real: Tensor | None) -> dict[str, Any]:
        if self.model.config.model_type == "wavlm":
            return {"attention_mask": real, "position_bias": None}
        mask = None if real is None else torch.where(real, 0.0, -math.inf)[:, None, None]
        return {"attention_mask": mask}


class MelLayers(Layers):
    """An encoder of mel bands. Its Fourier transform is a convolution, which ONNX has."""

    spectrum: Tensor
    filters: Tensor

    def __init__(self, model: Any, stack: Any, waves: Tensor, filters: Any) -> None:
        """Take complex `waves` of `[samples, bins]`, and `filters` of `[bins, bands]`."""
        super().__init__(model, stack)
        self.register_buffer("spectrum", torch.cat([waves.real.T, waves.imag.T])[:, None].float())
        self.register_buffer("filters", torch.tensor(filters.T, dtype=torch.float32))

    def mel(self, samples: Tensor) -> Tensor:
        """Compute the power `[rows, bands, frames]` in fp32: bf16 has too few digits for 80 dB."""
        with torch.autocast(samples.device.type, enabled=False):
            real, imaginary = conv1d(samples[:, None], self.spectrum, stride=_HOP).chunk(2, 1)
            return self.filters @ (real * real + imaginary * imaginary)


class WhisperLayers(MelLayers):
    """transformers' own `forward` insists on 30 s, so this calls the layers itself."""

    def __init__(self, model: Any) -> None:
        model = getattr(model, "encoder", model)
        extractor = import_transformers(_FLAG).WhisperFeatureExtractor(model.config.num_mel_bins)
        waves = torch.fft.rfft(torch.diag(torch.hann_window(_FFT)))
        super().__init__(model, model, waves, extractor.mel_filters)

    def trainable(self, frozen_layers: int) -> list[nn.Module]:
        convolutions = [] if frozen_layers else [self.model.conv1, self.model.conv2]
        return convolutions + super().trainable(frozen_layers)

    def embed(self, samples: Tensor, heard: Tensor | None = None) -> Tensor:
        padded = pad(samples[:, None], (_FFT // 2, _FFT // 2 - 1), "reflect")[:, 0]
        levels = self.mel(padded).clamp(min=1e-10).log10()
        levels = (torch.maximum(levels, levels.amax((1, 2), keepdim=True) - 8) + 4) / 4
        if heard is not None:
            levels = levels.mean(2, keepdim=True).lerp(levels, heard[:, None])
        hidden = gelu(self.model.conv2(gelu(self.model.conv1(levels)))).transpose(1, 2)
        return hidden + self.model.embed_positions.weight[: hidden.shape[1]]


class Wav2Vec2Layers(Layers):
    """The convolutions below the layers are never trained, as is usual for this family."""

    def __init__(self, model: Any) -> None:
        super().__init__(model, getattr(model, "encoder", model))
        config = model.config
        strides = [math.prod(config.conv_stride[:n]) for n in range(len(config.conv_stride))]
        reach = 1 + sum((k - 1) * s for k, s in zip(config.conv_kernel, strides, strict=True))
        self._padding = max(0, reach - STEP_SAMPLES)
        self._normalises_input = not type(self.stack).__name__.endswith("StableLayerNorm")

    def _standardised(self, samples: Tensor) -> Tensor:
        centred = samples - samples.mean(1, keepdim=True)
        scaled = centred / (centred.square().mean(1, keepdim=True) + 1e-7).sqrt()
        return pad(scaled, (0, self._padding))

    def embed(self, samples: Tensor, heard: Tensor | None = None) -> Tensor:
        hidden = self.model.feature_extractor(self._standardised(samples))
        hidden = _masked(_first(self.model.feature_projection(hidden.transpose(1, 2))), heard)
        hidden = hidden + self.stack.pos_conv_embed(hidden)
        return self.stack.layer_norm(hidden) if self._normalises_input else hidden


class OmnilingualLayers(Wav2Vec2Layers):
    """Omnilingual ASR's encoder: wav2vec 2.0 under other names."""

    def __init__(self, model: Any) -> None:
        super().__init__(getattr(model, "audio_tower", model))

    def embed(self, samples: Tensor, heard: Tensor | None = None) -> Tensor:
        hidden = self.model.subsampling(self._standardised(samples)[:, None])
        return self.model.encode_positions(_masked(hidden, heard))


class Pointwise(nn.Module):
    """A convolution of width 1 as a matrix product on the last axis, which is quick in int8."""

    def __init__(self, convolution: nn.Conv1d) -> None:
        super().__init__()
        self.weight, self.bias = convolution.weight, convolution.bias

    def forward(self, hidden: Tensor) -> Tensor:
        return linear(hidden, self.weight.squeeze(2), self.bias)


class BertLayers(MelLayers):
    """w2v-BERT 2.0: Conformer layers on pairs of Kaldi-style filterbank frames."""

    min_window_steps = 500  # its positions are relative, so it need not see short windows

    def __init__(self, model: Any) -> None:
        extractor = import_transformers(_FLAG).SeamlessM4TFeatureExtractor()
        # Removing the mean, pre-emphasis, the window and the Fourier transform are one matrix.
        centred = torch.eye(_FFT, dtype=torch.float64) - 1 / _FFT
        emphasised = centred - 0.97 * torch.cat([centred[:, :1], centred[:, :-1]], 1)
        waves = torch.fft.rfft(2**15 * emphasised * torch.tensor(extractor.window), 512)
        super().__init__(model, model.encoder, waves, extractor.mel_filters)
        for module in (layer.conv_module for layer in self.stack.layers):
            module.pointwise_conv1 = Pointwise(module.pointwise_conv1)
            module.pointwise_conv2 = Pointwise(module.pointwise_conv2)

    def trainable(self, frozen_layers: int) -> list[nn.Module]:
        """List all but the tables of distances, whose gradients a GPU sums in no fixed order."""
        parts = self.stack.layers[frozen_layers:].modules()
        return [p for p in parts if not list(p.children()) and not isinstance(p, nn.Embedding)]

    def embed(self, samples: Tensor, heard: Tensor | None = None) -> Tensor:
        levels = self._levels(samples)
        levels = levels - levels.mean(1, keepdim=True)
        return self._project(levels / (levels.var(1, keepdim=True) + 1e-7).sqrt(), heard)

    def embed_joined(self, samples: Tensor, heard: Tensor, owners: Tensor) -> Tensor:
        """Standardise each band over each utterance's own frames, as decoding does."""
        levels, same = self._levels(samples), (owners[:, :, None] == owners[:, None]).float()
        count = same.sum(2, keepdim=True)
        with torch.autocast(samples.device.type, enabled=False):
            levels = levels - same @ levels / count
            variance = same @ levels.square() / (count - 1).clamp(min=1)
        return self._project(levels / (variance + 1e-7).sqrt(), heard)

    def _levels(self, samples: Tensor) -> Tensor:
        return self.mel(pad(samples, (0, _FFT - _HOP))).clamp(min=2**-23).log().transpose(1, 2)

    def _project(self, levels: Tensor, heard: Tensor | None) -> Tensor:
        if heard is not None:
            levels = levels * heard[..., None]
        pairs = torch.cat([levels[:, ::2], levels[:, 1::2]], 2)
        return self.model.feature_projection(pairs)[0]

    def _run(self, layer: Any, hidden: Tensor, **shared: Any) -> Tensor:
        hidden = hidden + 0.5 * layer.ffn1(layer.ffn1_layer_norm(hidden))
        normed = layer.self_attn_layer_norm(hidden)
        hidden = hidden + self._attend(layer.self_attn, normed, shared["attention_mask"])
        hidden = hidden + self._convolve(layer.conv_module, hidden)
        return layer.final_layer_norm(hidden + 0.5 * layer.ffn2(layer.ffn2_layer_norm(hidden)))

    def _attend(self, attention: Any, hidden: Tensor, mask: Tensor | None) -> Tensor:
        """Apply attention with relative positions (Shaw et al., 2018).

        Each query is multiplied by the 73 distances' vectors, and a pair of steps looks its
        distance up. transformers builds a vector for each pair instead.
        """
        query, key, value = (
            part(hidden).unflatten(2, (attention.num_heads, attention.head_size)).transpose(1, 2)
            for part in (attention.linear_q, attention.linear_k, attention.linear_v)
        )
        config, steps = self.model.config, torch.arange(hidden.shape[1], device=hidden.device)
        left, right = config.left_max_position_embeddings, config.right_max_position_embeddings
        distances = (steps - steps[:, None]).clamp(-left, right) + left
        by_distance = linear(query, attention.distance_embedding.weight) * attention.head_size**-0.5
        bias = by_distance.gather(3, distances.expand(*query.shape[:2], -1, -1))
        bias = bias if mask is None else bias + mask.to(bias.dtype)
        attended = scaled_dot_product_attention(query, key, value, bias)
        return attention.linear_out(attended.transpose(1, 2).flatten(2))

    def _convolve(self, module: Any, hidden: Tensor) -> Tensor:
        """Apply the convolution block. It is causal, so padding after a row changes nothing."""
        gated = glu(module.pointwise_conv1(module.layer_norm(hidden))).transpose(1, 2)
        mixed = module.depthwise_conv(pad(gated, (module.depthwise_conv.kernel_size[0] - 1, 0)))
        normed = module.depthwise_layer_norm(mixed.transpose(1, 2))
        return module.pointwise_conv2(module.activation(normed))


_FAMILIES: dict[str, Any] = {
    "whisper": WhisperLayers,
    "wav2vec2-bert": BertLayers,
    **dict.fromkeys(["omniasr", "omniasr_ctc", "omniasr_audio"], OmnilingualLayers),
    **dict.fromkeys(["wav2vec2", "hubert", "wavlm", "data2vec-audio"], Wav2Vec2Layers),
    **dict.fromkeys(["unispeech", "unispeech-sat"], Wav2Vec2Layers),
}


def open_layers(name: str | Path, adapter: str = "") -> Layers:
    """Load an encoder from the Hugging Face hub or a folder, with MMS's `adapter` if named."""
    config = check_encoder(name, adapter)
    kind, options = "AutoModel", {}
    if config.architectures == ["WhisperEncoder"]:
        kind = "models.whisper.modeling_whisper.WhisperEncoder"
    elif adapter:
        kind, options = "Wav2Vec2ForCTC", {"target_lang": adapter, "ignore_mismatched_sizes": True}
    model, loading = from_pretrained(
        kind, name, _FLAG, dtype=torch.float32, output_loading_info=True, **options
    )
    unused = ("decoder.", "masked_spec_embed", "wav2vec2.masked_spec_embed", "language_model.")
    if missing := sorted(key for key in loading["missing_keys"] if not key.startswith(unused)):
        raise AsrError(f"{_FLAG} {name}: has no weights for {missing[0]}; copy it again, whole")
    layers = _FAMILIES[config.model_type](model.wav2vec2 if adapter else model)
    return layers.eval().requires_grad_(False)


def check_encoder(name: str | Path, adapter: str = "") -> Any:
    """Return a model's configuration, which is quick to get. Refuse one that we cannot run."""
    config = from_pretrained("AutoConfig", name, _FLAG)
    audio = getattr(config, "audio_config", config)
    if (
        config.model_type not in _FAMILIES
        or math.prod(getattr(audio, "conv_stride", [STEP_SAMPLES])) != STEP_SAMPLES
        or getattr(audio, "position_embeddings_type", "relative_key") != "relative_key"
    ):
        raise AsrError(
            f"{_FLAG} {name}: a {config.model_type} model, which is no speech encoder with 20 ms "
            "steps that asr knows; name a Whisper, w2v-BERT 2.0, wav2vec 2.0, HuBERT, WavLM, "
            "XLS-R, MMS or Omnilingual ASR model"
        )
    if adapter and not has_adapters(config):
        raise AsrError(f"{_FLAG} {name}: has no adapters for languages; leave out --adapter")
    return config


def describe(name: str | Path) -> tuple[str, int]:
    """Return an encoder's family, and its layers' weights if each were a plain Transformer's."""
    config = from_pretrained("AutoConfig", name, _FLAG)
    audio = getattr(config, "audio_config", config)
    return config.model_type, 12 * audio.hidden_size**2 * audio.num_hidden_layers


def has_adapters(config: Any) -> bool:
    return bool(getattr(config, "adapter_attn_dim", None))


def _masked(hidden: Tensor, heard: Tensor | None) -> Tensor:
    return hidden if heard is None else hidden * heard[:, ::FRAMES_PER_STEP, None]


def _first(output: Any) -> Tensor:
    return output[0] if isinstance(output, tuple) else output
