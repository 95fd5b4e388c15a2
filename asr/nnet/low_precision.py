"""Speeds up a wide encoder's matrix products for inference, in bf16 or int8."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from asr.nnet.devices import choose_precision
from asr.nnet.encoder_families import Layers, Pointwise
from asr.nnet.exported import open_session

_BF16_DIM = 512  # narrower layers gain too little
_INT8_DIM = 1024


def precision_of(layers: Layers) -> torch.dtype:
    """Choose the quickest type for the products on the device that `layers` are on."""
    device = next(layers.parameters()).device
    if choose_precision("auto", device) == torch.bfloat16:
        return torch.float32 if device.type == "cpu" and layers.dim < _BF16_DIM else torch.bfloat16
    return torch.int8 if device.type == "cpu" and layers.dim >= _INT8_DIM else torch.float32


def convert(layers: Layers, precision: torch.dtype) -> None:
    """Convert the weights of the layers' products in place. They can then no longer be saved."""
    for parent, name, product in products(layers):
        if precision == torch.int8:
            setattr(parent, name, RowScaled(_int8_product(product.weight), product.bias))
        else:
            product.to(precision)


def products(layers: Layers) -> list[tuple[nn.Module, str, Any]]:
    """List each linear layer of the stack, with its parent and its name there."""
    if layers.model.config.model_type == "wavlm":  # its attention reads its layers' weights itself
        parents = [layer.feed_forward for layer in layers.stack.layers]
    else:
        parents = list(layers.stack.layers.modules())
    return [
        (parent, name, child)
        for parent in parents
        for name, child in parent.named_children()
        if isinstance(child, nn.Linear | Pointwise)
    ]


class RowScaled(nn.Module):
    """A linear layer that brings each input row to a peak of 1, and scales its output back.

    Dynamic int8 has one scale for a whole input, which a few loud steps would otherwise set. In
    w2v-BERT's twelfth layer this halves the error.
    """

    def __init__(self, product: Callable[[Tensor], Tensor], bias: Tensor | None) -> None:
        super().__init__()
        self.bias, self.product = bias, product

    def forward(self, hidden: Tensor) -> Tensor:
        peaks = hidden.abs().amax(-1, keepdim=True) + 1e-6
        output = self.product(hidden / peaks) * peaks
        return output if self.bias is None else output + self.bias


def _int8_product(weight: Tensor) -> Callable[[Tensor], Tensor]:
    """Make a product by `weight` on ONNX Runtime, since PyTorch has deprecated its int8 kernels."""
    from onnx import TensorProto, helper, numpy_helper

    weight = weight.flatten(1)
    scales = weight.abs().amax(1) / 63 + 1e-12  # with 8 bits, sums overflow without VNNI
    rounded = (weight / scales[:, None]).round().to(torch.int8).T
    arrays = {"weight": rounded.numpy(), "scales": scales.numpy()}
    vendor = "com.microsoft"
    graph = helper.make_graph(
        [helper.make_node("DynamicQuantizeMatMul", ["x", *arrays], ["y"], domain=vendor)],
        "product",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, None)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(vendor, 1)]
    model = helper.make_model(graph, ir_version=9, opset_imports=opsets)
    session = open_session(model.SerializeToString(), arena=False)
    return lambda rows: torch.from_numpy(session.run(None, {"x": rows.numpy()})[0])
