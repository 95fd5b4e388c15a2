"""Turns torch modules into ONNX files, and checks that those compute the same."""

import logging
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from asr.base.errors import AsrError
from asr.base.storage.atomic import naming_full_disk
from asr.features.encoder import STEP_SAMPLES
from asr.nnet.acoustic import AcousticModel
from asr.nnet.blstm import BLSTM, Layer
from asr.nnet.encoder import TorchEncoder, run_layers
from asr.nnet.encoder_families import BertLayers, Layers, WhisperLayers
from asr.nnet.exported import ExportedEncoder, ExportedNetwork, OnnxFunction, weights_file
from asr.nnet.low_precision import RowScaled, products

_OPSET = 17
_TOLERANCE = 1e-3  # of the output's standard deviation, for the root mean square difference
_INT8_TOLERANCE = 0.25


def export_network(model: AcousticModel, path: Path, int8: bool) -> ExportedNetwork:
    """Export the network to a new ONNX file at `path`, and return it as run from there."""
    network, rng = model.network, np.random.default_rng(0)
    mean, scale = network.input_mean.numpy(), network.input_scale.numpy()
    examples = [
        (mean + rng.standard_normal((frames, model.input_dim)) / scale).astype(np.float32)
        for frames in (100, 1, 251)
    ]
    expected = model.log_posteriors(examples)
    function = _to_onnx("the network", _OneRow(network), examples, expected, path, int8)
    return ExportedNetwork(function, model.log_priors, model.input_dim, model.step_frames)


def export_encoder(encoder: TorchEncoder, path: Path, int8: bool) -> ExportedEncoder:
    rng = np.random.default_rng(0)
    examples = [
        0.1 * rng.standard_normal(steps * STEP_SAMPLES, np.float32) for steps in (50, 10, 121)
    ]
    module = encoder.exact()
    expected = [steps.numpy() for steps in run_layers(module.layers, examples, module.mix)]
    if int8:
        _prepare_for_int8(module.layers)
    return ExportedEncoder(_to_onnx("the encoder", module, examples, expected, path, int8))


def _prepare_for_int8(layers: Layers) -> None:
    """Scale the rows of products that have loud steps, and make Whisper's convolutions products.

    Whisper's loud steps are in `fc2`: scaling it takes whisper-base's error from 22% to 9%.
    The convolutions of wav2vec 2.0 stay in fp32: in int8, nothing is left of its output.
    """
    for parent, name, product in products(layers):
        if isinstance(layers, BertLayers) or name == "fc2":
            setattr(parent, name, RowScaled(product, product.bias))
            product.bias = None  # it is added after the scaling
    if isinstance(layers, WhisperLayers):
        whisper = layers.model
        whisper.conv1, whisper.conv2 = map(_ConvolutionAsProduct, (whisper.conv1, whisper.conv2))


def _to_onnx(
    name: str,
    module: nn.Module,
    examples: Sequence[np.ndarray],
    expected: Sequence[np.ndarray],
    path: Path,
    int8: bool,
) -> OnnxFunction:
    """Trace `module` on the first example. The others, of other lengths, test the result."""
    try:
        with naming_full_disk(path), _quiet():
            _trace(module, examples[0], path)
        function = _checked(path, examples, expected, _TOLERANCE)
    except (OSError, MemoryError):
        raise
    except Exception as error:  # from the user's module, the tracer or the runtime
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise AsrError(
            f"{name} cannot be exported ({reason}); it must use operations that ONNX has, and "
            "not turn the input's length into a Python number. The model still works as it is"
        ) from None
    if not int8:
        return function
    del function  # to free its memory
    with naming_full_disk(path), _quiet():
        _quantize(path)
    try:
        return _checked(path, examples, expected, _INT8_TOLERANCE)
    except ValueError as error:
        raise AsrError(f"{name} does not survive int8 ({error}); leave out --int8") from None


def _trace(module: nn.Module, example: np.ndarray, path: Path) -> None:
    with torch.no_grad(), tempfile.TemporaryDirectory(dir=path.parent) as folder:
        traced = Path(folder, path.name)
        torch.onnx.export(
            module.eval(),
            (torch.from_numpy(example),),
            str(traced),
            input_names=["input"],
            output_names=["output"],
            dynamic_axes={"input": {0: "length"}, "output": {0: "frames"}},
            opset_version=_OPSET,
            dynamo=False,  # the tracer keeps an LSTM as one operator, for any length
        )
        if list(Path(folder).iterdir()) == [traced]:
            traced.replace(path)
        else:  # over 2 GB, the tracer writes each weight to a file of its own
            import onnx

            weights = weights_file(path).name
            onnx.save(onnx.load(traced), path, save_as_external_data=True, location=weights)


def _quantize(path: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        quantize_dynamic(
            path,
            Path(folder, path.name),
            ["MatMul", "LSTM"],  # not Conv, which makes an encoder's spectrum
            per_channel=True,
            reduce_range=True,  # 7 bits: with 8, the sums overflow on processors that lack VNNI
            use_external_data_format=weights_file(path).exists(),
        )
        for file in Path(folder).iterdir():
            file.replace(path.parent / file.name)


def _checked(
    path: Path, examples: Sequence[np.ndarray], expected: Sequence[np.ndarray], tolerance: float
) -> OnnxFunction:
    function = OnnxFunction(path)
    for example, wanted in zip(examples, expected, strict=True):
        found = function(example)
        if found.shape != wanted.shape:
            raise ValueError(f"its output has the shape {found.shape}, not {wanted.shape}")
        if not (error := np.sqrt(np.mean((found - wanted) ** 2)) / wanted.std()) <= tolerance:
            raise ValueError(f"its output differs from the original's by {error:.1%}")
    return function


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence the exporters' advice to developers. The result is checked instead."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


class _ConvolutionAsProduct(nn.Module):
    """A `Conv1d` as a linear layer on the frames under its kernel, laid side by side."""

    def __init__(self, convolution: nn.Conv1d) -> None:
        super().__init__()
        self.width, self.stride = convolution.kernel_size[0], convolution.stride[0]
        self.padding = int(convolution.padding[0])
        self.weight = nn.Parameter(convolution.weight.transpose(1, 2).flatten(1))
        self.bias = convolution.bias

    def forward(self, inputs: Tensor) -> Tensor:
        frames = nn.functional.pad(inputs.transpose(1, 2), (0, 0, self.padding, self.padding))
        taps = [frames[:, k : k + 1 - self.width or None : self.stride] for k in range(self.width)]
        return nn.functional.linear(torch.cat(taps, 2), self.weight, self.bias).transpose(1, 2)


class _OneRow(nn.Module):
    """Wraps any network to map `[frames, dim]` to log-posteriors `[frames, pdfs]`."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, features: Tensor) -> Tensor:
        if isinstance(self.network, BLSTM):
            return self._without_packing(self.network, features).log_softmax(1)
        length = torch.ones_like(features[:, 0], dtype=torch.long).sum()[None]  # stays traceable
        return self.network(features[None], length)[0].log_softmax(1)

    def _without_packing(self, network: BLSTM, features: Tensor) -> Tensor:
        """Compute the BLSTM's logits in a way that a tracer can follow."""
        frames, hidden = features.shape[0], network._first_inputs(features[None], None)
        for layer in network.layers:
            assert isinstance(layer, Layer)
            hidden = layer._combine(hidden, layer.lstm(hidden)[0])
        # With a third axis, linear layers become MatMul, which can be quantised, and not Gemm.
        hidden = network.unstack(hidden).reshape(1, -1, network.output.in_features)[:, :frames]
        return network.output(hidden)[0]
