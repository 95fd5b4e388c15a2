"""The format of `network.json`, and a summary of a stored network. Needs no torch."""

from pathlib import Path
from typing import Literal

from asr.base.storage.formats import Format

# Version 2 may name a user's module, and 3 may have convolutions.
NETWORK = Format("network", 3, (lambda fields: fields,) * 2)
Route = Literal["auto", "packed", "padded"]


def describe(directory: Path) -> str:
    """Describe the network that is stored in `directory`, in a few words."""
    fields = NETWORK.read(directory / "network.json")
    shape = fields["architecture"]
    kind = fields.get("module") or f"BLSTM, {shape['layers']} layers of 2 x {shape['hidden_size']}"
    if shape.get("conv_channels"):
        kind += " after convolutions"
    weights = (directory / "weights.safetensors").stat().st_size / 4
    return f"{kind}, {weights / 1e6:.1f}M weights, {shape['num_pdfs']} pdfs"
