"""The stacked bidirectional LSTM, written so that `DataParallel` cannot break it.

All that enters or leaves `forward` is a padded, batch-first tensor, and the module keeps nothing
between calls. docs/devices.md gives the reasons.
"""

import threading
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from asr.nnet.convolutions import CONTEXT, BandConvolutions
from asr.nnet.description import Route
from asr.nnet.devices import autocast

State = tuple[Tensor, Tensor]
"""Hidden and cell states, each `[batch, layers, 2 directions, hidden_size]`."""

MIN_SKIPPED_STEPS = 200  # summed over rows; see `_tail_of`
_THREAD = threading.local()


@dataclass(frozen=True)
class Architecture:
    """All that decides the shapes of the weights. docs/training.md explains the fields."""

    input_dim: int
    num_pdfs: int
    layers: int = 4
    hidden_size: int = 256
    projection: int = 0
    residual: bool = True
    splice: int = 0
    stack: int = 1
    bottleneck: int = 0
    conv_channels: int = 0
    bands: int = 0  # the first columns, which the convolutions read; 0 for all


class BLSTM(nn.Module):
    """Features to one vector of logits per frame.

    `route` chooses between packing and the padded route, which give the same result; "auto"
    packs everywhere but on a CPU. `precision` is that of the matrix products.
    """

    input_mean: Tensor
    input_scale: Tensor

    def __init__(
        self,
        architecture: Architecture,
        dropout: float = 0.0,
        route: Route = "auto",
        precision: torch.dtype = torch.float32,
    ) -> None:
        super().__init__()
        self.architecture = shape = architecture
        self.route = route
        self.precision = precision
        self.register_buffer("input_mean", torch.zeros(shape.input_dim))
        self.register_buffer("input_scale", torch.ones(shape.input_dim))

        window = shape.input_dim * (shape.stack + 2 * shape.splice)
        self.convolutions = None
        if shape.conv_channels:
            frames, bands = shape.stack + 2 * CONTEXT, shape.bands or shape.input_dim
            self.convolutions = BandConvolutions(frames, bands, shape.conv_channels)
            window += self.convolutions.out_features
        width = shape.projection or 2 * shape.hidden_size
        self.input = nn.Linear(window, width) if shape.projection else nn.Identity()
        first = width if shape.projection else window
        self.layers = nn.ModuleList(
            Layer(width if index else first, shape, dropout) for index in range(shape.layers)
        )
        last = shape.bottleneck or width
        plain = shape.stack == 1 and not shape.bottleneck
        self.unstack = nn.Identity() if plain else nn.Linear(width, shape.stack * last)
        self.output = nn.Linear(last, shape.num_pdfs)

    def forward(
        self, features: Tensor, lengths: Tensor, state: State | None = None
    ) -> Tensor | tuple[Tensor, State]:
        """Turn features `[batch, frames, dim]` into logits `[batch, frames, pdfs]`, 0 on padding.

        Given a `state` (`zero_state` makes the first), returns the logits and the final state.
        """
        lengths = self._checked_lengths(features, lengths)
        hidden, state = self.hidden(features, lengths, state)
        with autocast(features, self.precision):
            logits = self.output(hidden)
        padding = torch.arange(features.shape[1]) >= lengths[:, None]
        logits = logits.masked_fill(padding.to(logits.device, non_blocking=True)[..., None], 0)
        return logits if state is None else (logits, state)

    def hidden(
        self, features: Tensor, lengths: Tensor | None = None, state: State | None = None
    ) -> tuple[Tensor, State | None]:
        """Compute the output layer's input `[batch, frames, width]`, and the final state if any.

        Without `lengths` no row is padded. Packing is then a reshape, every index is a constant,
        and nothing passes between the host and the device.
        """
        if lengths is not None:
            lengths = self._checked_lengths(features, lengths)
        stack = self.architecture.stack
        steps = None if lengths is None else (lengths + stack - 1) // stack
        packs = self.route == "packed" or (self.route == "auto" and not features.is_cpu)
        with autocast(features, self.precision):
            inputs = self._first_inputs(features, lengths)
            if packs or state is not None:  # only packing yields each row's last cell state
                outputs, state = self._run_packed(inputs, steps, state)
            else:
                outputs = self._run_padded(inputs, steps)
            outputs = self.unstack(outputs)
        hidden = outputs.transpose(0, 1).reshape(len(features), -1, self.output.in_features)
        return hidden[:, : features.shape[1]], state

    def zero_state(self, features: Tensor) -> State:
        shape = (len(features), self.architecture.layers, 2, self.architecture.hidden_size)
        return features.new_zeros(shape), features.new_zeros(shape)

    def _checked_lengths(self, features: Tensor, lengths: Tensor) -> Tensor:
        """Check `lengths` and move them to the CPU. Packing accepts most wrong ones silently."""
        if not isinstance(features, Tensor) or not isinstance(lengths, Tensor):
            raise TypeError("pass padded features and their lengths as tensors")
        dim = self.architecture.input_dim
        if features.dim() != 3 or features.shape[2] != dim:
            raise ValueError(f"features must be [batch, frames, {dim}], not {list(features.shape)}")
        batch, frames, _ = features.shape
        if lengths.shape != (batch,) or lengths.is_floating_point():
            raise ValueError(f"{batch} rows need {batch} integer lengths, not {lengths}")
        lengths = lengths.cpu().long()
        if lengths.min() < 1 or lengths.max() > frames:
            raise ValueError(f"lengths must be from 1 to {frames}, not {lengths.tolist()}")
        return lengths

    def _first_inputs(self, features: Tensor, lengths: Tensor | None) -> Tensor:
        """Compute the first layer's input, `[steps, batch, width]`."""
        shape, normalised = self.architecture, (features - self.input_mean) * self.input_scale
        inputs = _windows(normalised, lengths, shape.stack, shape.splice).flatten(2)
        if self.convolutions is not None:
            bands = normalised[..., : shape.bands or shape.input_dim].to(self.precision)
            found = self.convolutions(_windows(bands, lengths, shape.stack, CONTEXT))
            inputs = torch.cat([inputs.to(found.dtype), found], 2)
        return self.input(inputs).to(self.precision)

    def _run_packed(
        self, inputs: Tensor, steps: Tensor | None, state: State | None
    ) -> tuple[Tensor, State | None]:
        if steps is None:
            packed = PackedSequence(
                inputs.flatten(0, 1), torch.full([len(inputs)], inputs.shape[1])
            )
            for layer in self.layers:
                packed, _ = layer(packed, None)
            return packed.data.unflatten(0, inputs.shape[:2]), None
        # Rows are sorted here: PyTorch's own sorting would wait for the device, and so would its
        # unsorting.
        steps, order = steps.sort(descending=True, stable=True)
        order, back = torch.stack([order, order.argsort()]).to(inputs.device, non_blocking=True)
        packed = pack_padded_sequence(inputs.index_select(1, order), steps)
        finals = []
        for index, layer in enumerate(self.layers):
            first = state and tuple(
                part[order, index].transpose(0, 1).to(inputs.dtype).contiguous() for part in state
            )
            packed, final = layer(packed, first)
            finals.append(final)
        outputs = pad_packed_sequence(packed, total_length=len(inputs))[0].index_select(1, back)
        if state is None:
            return outputs, None
        hidden, cell = (torch.stack(part).permute(2, 0, 1, 3) for part in zip(*finals, strict=True))
        return outputs, (hidden[back], cell[back])

    def _run_padded(self, inputs: Tensor, steps: Tensor | None) -> Tensor:
        (length, batch, _), device = inputs.shape, inputs.device
        tail = None if steps is None else _tail_of(steps, inputs)
        ends = length if steps is None else steps.to(device)
        step = torch.arange(length, device=device)[:, None]
        mirrored = torch.where(step < ends, ends - 1 - step, step)
        reversal = (mirrored * batch + torch.arange(batch, device=device)).flatten()
        for layer in self.layers:
            assert isinstance(layer, Layer)
            inputs = layer.padded(inputs, reversal, tail)
        return inputs


def _windows(features: Tensor, lengths: Tensor | None, stack: int, context: int) -> Tensor:
    """Gather the frames that each step sees, as `[steps, batch, stack + 2 * context, dim]`.

    Beyond its ends a row repeats its first or last frame, so padding is never read.
    """
    (batch, frames, dim), count = features.shape, partial(torch.arange, device=features.device)
    seen = count(0, frames, stack)[:, None, None] + count(-context, stack + context)
    seen = seen.clamp(0, frames - 1)
    if lengths is not None:
        seen = seen.minimum(lengths.to(features.device, non_blocking=True)[:, None] - 1)
    sources = seen + frames * count(batch)[:, None]
    return features.reshape(-1, dim).index_select(0, sources.flatten()).view(*sources.shape, dim)


class _Tail(NamedTuple):
    """From step `start` on, only `rows` are computed, since the others have ended."""

    start: int
    rows: Tensor


def _tail_of(steps: Tensor, inputs: Tensor) -> _Tail | None:
    """Find the cut that skips the most padding, if that repays a second call of each LSTM."""
    ends = steps.sort().values[:-1]
    skipped = (len(inputs) - ends) * torch.arange(1, len(steps)) * (ends < steps.max())
    if not len(ends) or skipped.max() < MIN_SKIPPED_STEPS:
        return None
    start = int(ends[skipped.argmax()])
    return _Tail(start, (steps > start).nonzero()[:, 0].to(inputs.device))


class Layer(nn.Module):
    """`norm(x + projection(dropout(lstm(x))))`; the sum only where the widths agree."""

    def __init__(self, input_size: int, shape: Architecture, dropout: float) -> None:
        super().__init__()
        both = 2 * shape.hidden_size
        width = shape.projection or both
        self.lstm = nn.LSTM(input_size, shape.hidden_size, bidirectional=True)
        self.projection = nn.Linear(both, width) if shape.projection else nn.Identity()
        self.norm = nn.LayerNorm(width) if shape.residual else nn.Identity()
        self.adds_input = shape.residual and input_size == width
        self.dropout = dropout

    def forward(self, inputs: PackedSequence, state: State | None) -> tuple[PackedSequence, State]:
        # A replica's weights arrive as separate tensors. The original's are flat already, and
        # flattening them again would move them under the threads that decode with them.
        if getattr(self, "_is_replica", False):
            self.lstm.flatten_parameters()
        if inputs.data.is_cpu:
            outputs, state = self.lstm(inputs, state)
        else:
            # Before 9.13 cuDNN takes no bf16, and PyTorch then silently runs a loop of its own.
            # Every version takes fp32, which autocast lowers on the way in.
            first = state and (state[0].float(), state[1].float())
            outputs, state = self.lstm(inputs._replace(data=inputs.data.float()), first)
        return outputs._replace(data=self._combine(inputs.data, outputs.data)), state

    def padded(self, inputs: Tensor, reversal: Tensor, tail: _Tail | None) -> Tensor:
        """Run the layer on `[steps, batch, width]`, in a form that oneDNN accepts.

        The backward direction runs forward over rows that are reversed within their own lengths,
        so that in both directions the padding comes last and reaches no real step.
        """
        ahead = self._direction(inputs, "l0", tail)
        behind = self._direction(_permuted(inputs, reversal), "l0_reverse", tail)
        return self._combine(inputs, torch.cat([ahead, _permuted(behind, reversal)], 2))

    def _direction(self, inputs: Tensor, suffix: str, tail: _Tail | None) -> Tensor:
        names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        weights = [getattr(self.lstm, f"{name}_{suffix}").to(inputs.dtype) for name in names]
        zeros = inputs.new_zeros(1, inputs.shape[1], self.lstm.hidden_size)
        if tail is None:
            return _lstm(inputs, [zeros, zeros], weights)[0]
        early, late = inputs.split([tail.start, len(inputs) - tail.start])
        early, *state = _lstm(early, [zeros, zeros], weights)
        going, *state = (tensor.index_select(1, tail.rows) for tensor in (late, *state))
        late = early.new_zeros(len(late), *early.shape[1:])
        return torch.cat([early, late.index_copy_(1, tail.rows, _lstm(going, state, weights)[0])])

    def _combine(self, inputs: Tensor, outputs: Tensor) -> Tensor:
        if self.training and self.dropout:
            outputs = _dropout(outputs, self.dropout)
        outputs = self.projection(outputs)
        return self.norm(inputs + outputs if self.adds_input else outputs).to(inputs.dtype)


def _lstm(inputs: Tensor, state: list[Tensor], weights: list[Tensor]) -> tuple[Tensor, ...]:
    """Run one layer in one direction. Returns its outputs, and its last hidden and cell states."""
    return torch.lstm(
        inputs,
        state,
        weights,
        has_biases=True,
        num_layers=1,
        dropout=0.0,
        train=torch.is_grad_enabled(),
        bidirectional=False,
        batch_first=False,
    )


def _permuted(inputs: Tensor, order: Tensor) -> Tensor:
    """Reorder `[steps, batch, width]` by indices into its first two axes, flattened."""
    return inputs.flatten(0, 1).index_select(0, order).view(inputs.shape)


def seed_thread_dropout(seed: int) -> None:
    """Give this thread's dropout on a CPU a generator of its own.

    Threads that share PyTorch's draw from it in no fixed order, so their run cannot be repeated.
    """
    _THREAD.generator = torch.Generator().manual_seed(seed)


def _dropout(inputs: Tensor, rate: float) -> Tensor:
    """Apply dropout. On a CPU random numbers are most of its cost, so each decides four units."""
    if not inputs.is_cpu:
        return nn.functional.dropout(inputs, rate)
    words = torch.empty(inputs.numel() // 4 + 1, dtype=torch.int64)
    words.random_(-(2**63), None, generator=getattr(_THREAD, "generator", None))
    draws = words.view(torch.int16)[: inputs.numel()].view(inputs.shape)
    kept = draws.ge_(round(rate * 2**16) - 2**15).to(inputs.dtype)
    return inputs * kept.div_(1 - rate)
