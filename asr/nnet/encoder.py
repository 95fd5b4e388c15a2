"""Runs or trains a pretrained encoder on PyTorch, and mixes its layers into one vector a step."""

import copy
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from asr.base.storage.atomic import atomic_file
from asr.base.storage.fingerprint import fingerprint
from asr.base.storage.formats import Format, load_array
from asr.features.encoder import STEP_SAMPLES, Encoder, encode_with
from asr.nnet.devices import autocast, keep_fp32_exact, one_thread
from asr.nnet.encoder_families import Layers, open_layers
from asr.nnet.low_precision import convert, precision_of

MIXTURE = Format("encoder-mixture", 1)
_CPU_BATCH_STEPS = 600  # beyond this, a core gains nothing
_GPU_BATCH_STEPS = 12000


class MixedLayers(nn.Module):
    """Mixes an encoder's layers: `sum(scales[l] * normalised(layer l)) + offset`, by column."""

    scales: Tensor  # [layers, dim]
    offset: Tensor  # [dim]

    def __init__(self, layers: Layers, scales: np.ndarray, offset: np.ndarray) -> None:
        super().__init__()
        self.layers = layers
        self.register_buffer("scales", torch.tensor(scales, dtype=torch.float32))
        self.register_buffer("offset", torch.tensor(offset, dtype=torch.float32))
        self._used = np.flatnonzero(scales.any(axis=1)).tolist()
        layers.keep(self._used[-1] + 1)

    def forward(self, samples: Tensor) -> Tensor:
        """Encode one row of `[steps * STEP_SAMPLES]` samples as `[steps, dim]`."""
        return self.mix(self.layers(self.layers.embed(samples[None]), None))[0]

    def mix(self, outputs: Sequence[Tensor]) -> Tensor:
        return sum((self.scales[n] * normalised(outputs[n]) for n in self._used), self.offset)

    def save(self, directory: Path) -> None:
        arrays = {"scales": self.scales.cpu().numpy(), "offset": self.offset.cpu().numpy()}
        MIXTURE.write_arrays(directory / "mixture", arrays)
        self.layers.model.save_pretrained(directory / "pretrained")

    @classmethod
    def load(cls, directory: Path) -> "MixedLayers":
        arrays, _ = MIXTURE.read_arrays(directory / "mixture")
        return cls(open_layers(directory / "pretrained"), **arrays)


class TrainableEncoder(nn.Module):
    """Encodes windows of audio in training, as decoding does, in a way that lets it learn.

    The lowest `frozen_layers` keep their weights. With `recompute`, only each layer's input is
    kept for the backward pass (gradient checkpointing). The pretrained modules stay in `eval`
    mode, so a row gives the same gradient on whichever device it lands.
    """

    def __init__(
        self,
        mixed: MixedLayers,
        frozen_layers: int = 0,
        recompute: bool = False,
        precision: torch.dtype = torch.float32,
    ) -> None:
        super().__init__()
        self.mixed, self.recompute, self.precision = mixed.eval(), recompute, precision
        for module in mixed.layers.trainable(frozen_layers):
            module.requires_grad_(True)

    @property
    def stays_on_device(self) -> bool:
        """Older versions of transformers compute WavLM's relative positions on the host."""
        return self.mixed.layers.model.config.model_type != "wavlm"

    def forward(self, samples: Tensor, heard: Tensor, owners: Tensor) -> Tensor:
        """Encode the arguments of `Layers.embed_joined` as `[rows, frames, dim]`.

        Frame 4 is step 2, and frame 5 the mean of steps 2 and 3. The last step repeats.
        """
        layers = self.mixed.layers
        with autocast(samples, self.precision):
            embedded = layers.embed_joined(samples, heard, owners)
            steps = self.mixed.mix(layers(embedded, None, self.recompute))
        between = (steps + torch.cat([steps[:, 1:], steps[:, -1:]], 1)) / 2
        return torch.stack([steps, between], 2).flatten(1, 2)


class TorchEncoder:
    """An `EncoderNetwork` on PyTorch.

    `source` is a folder that `MixedLayers.save` wrote, which is opened at its first use and run in
    low precision, or a module that is being trained, which is left as it is. With `cache`, each
    row's output is kept in that folder, and no row is encoded twice.
    """

    def __init__(
        self, source: Path | MixedLayers, device: str | None = None, cache: Path | None = None
    ) -> None:
        self._source, self._cache = source, cache
        self._device = device or ("cpu" if isinstance(source, Path) else str(source.offset.device))
        self._opened: tuple[MixedLayers, torch.dtype] | None = None
        self._opening = threading.Lock()

    def exact(self) -> MixedLayers:
        """Load the module in fp32. One that is in memory on the right device is not copied."""
        if isinstance(self._source, Path):
            return MixedLayers.load(self._source).to(self._device)
        is_there = self._source.offset.device == torch.device(self._device)
        return self._source if is_there else copy.deepcopy(self._source).to(self._device)

    def __call__(self, rows: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [steps.cpu().numpy() for steps in self.on_device(rows)]

    def on_device(self, rows: Sequence[np.ndarray]) -> list[Tensor]:
        if self._cache is None:
            return self._encode(rows)
        paths = [self._cache / f"{fingerprint(row)}.npy" for row in rows]
        new = {path: row for path, row in zip(paths, rows, strict=True) if not path.exists()}
        for path, steps in zip(new, self._encode(list(new.values())) if new else (), strict=True):
            with atomic_file(path) as partial, partial.open("wb") as stream:
                np.save(stream, steps.cpu().numpy())
        return [torch.tensor(load_array(path), device=self._device) for path in paths]

    def _encode(self, rows: Sequence[np.ndarray]) -> list[Tensor]:
        with self._opening:
            if self._opened is None:
                module = self.exact()
                self._opened = module, precision_of(module.layers)
                if module is not self._source:
                    convert(module.layers, self._opened[1])
        module, precision = self._opened
        return run_layers(module.layers, rows, module.mix, precision)

    def on(self, device: str) -> "TorchEncoder":
        return self if device == self._device else TorchEncoder(self._source, device, self._cache)

    def save(self, directory: Path) -> None:
        if isinstance(self._source, Path):
            shutil.copytree(self._source, directory, copy_function=shutil.copyfile)
        else:
            self._source.save(directory)


def frames_on_device(
    encoder: Encoder, filterbanks: Sequence[np.ndarray], clips: Sequence[np.ndarray], rate: int
) -> list[Tensor]:
    """Put each clip's encoded frames beside its filterbanks, without leaving the encoder's device.

    As in `at_frames`, frame 4 is step 2, and frame 5 the mean of steps 2 and 3.
    """
    assert isinstance(encoder.network, TorchEncoder)
    encoded = encode_with(encoder.network.on_device, encoder.window_steps, clips, rate, torch.cat)
    frames = []
    for own, steps in zip(filterbanks, encoded, strict=True):
        rows = steps[
            (torch.arange(len(own) + 1, device=steps.device) // 2).clamp(max=len(steps) - 1)
        ]
        frames.append(torch.cat([steps.new_tensor(own), (rows[:-1] + rows[1:]) / 2], dim=1))
    return frames


def normalised(hidden: Tensor) -> Tensor:
    """Normalise each step: a few have activations a hundred times the others'."""
    return nn.functional.layer_norm(hidden.float(), [int(hidden.shape[-1])])


def run_layers(
    layers: Layers,
    rows: Sequence[np.ndarray],
    combine: Callable[[list[Tensor]], Tensor],
    precision: torch.dtype = torch.float32,
) -> list[Tensor]:
    """Encode each row of samples, and `combine` its layers' outputs. A CPU uses one core."""
    device = next(layers.parameters()).device
    budget = _GPU_BATCH_STEPS if device.type == "cuda" else _CPU_BATCH_STEPS
    if precision == torch.int8:  # the rest is in fp32, and a row's rounding depends on its batch
        precision, budget = torch.float32, 1
    keep_fp32_exact(device)
    steps = [len(row) // STEP_SAMPLES for row in rows]
    results = {}
    with torch.no_grad(), one_thread():
        for batch in _batches(steps, budget):
            embedded = [layers.embed(torch.tensor(rows[n], device=device)[None])[0] for n in batch]
            padded = nn.utils.rnn.pad_sequence(embedded, batch_first=True)
            real = torch.arange(padded.shape[1]) < torch.tensor(list(map(len, embedded)))[:, None]
            with autocast(padded, precision):
                each = layers(padded, None if real.all() else real.to(device, non_blocking=True))
            outputs = combine(each)
            results.update({n: row[: steps[n]] for n, row in zip(batch, outputs, strict=True)})
    return [results[n] for n in range(len(rows))]


def _batches(steps: Sequence[int], budget: int) -> Iterator[list[int]]:
    """Group row numbers, the longest first, so that little of a batch is padding."""
    order = sorted(range(len(steps)), key=lambda n: -steps[n])
    while order:
        size = max(1, budget // steps[order[0]])
        yield order[:size]
        order = order[size:]
