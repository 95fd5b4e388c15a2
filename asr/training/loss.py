"""Frame-level cross-entropy and the sequence loss, summed where the logits are made."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from asr.nnet.blstm import BLSTM
from asr.nnet.encoder import TrainableEncoder
from asr.nnet.factory import Network
from asr.training.data.examples import IGNORE_INDEX
from asr.training.sequence.lanes import LANES
from asr.training.sequence.loss import SequenceLoss

CPU_BLOCK_LOGITS = 1 << 20  # stays in the cache
GPU_BLOCK_LOGITS = 1 << 26
_ONEDNN_LINEAR = torch.backends.mkl.is_available() and hasattr(
    torch.ops.mkldnn, "_linear_pointwise"
)


class Phase(NamedTuple):
    """The switches that choose a step's operations. They change at most twice in a run."""

    encoder_learns: bool = False
    sequence_weight: float = 0.0  # the sequence loss's share of the objective


class _Scored(NamedTuple):
    objective: Tensor
    by_frame: Tensor  # [frames, (cross-entropy, whether it is correct)]
    gradient: Tensor  # [frames, pdfs], by the logits


class FrameLoss(nn.Module):
    """The module that is replicated in training: it returns sums, and its logits never leave it.

    An `encoder` takes windows of audio, which `model` then takes in chunks of `chunk_frames`, or
    whole if that is 0.
    """

    def __init__(
        self,
        model: Network,
        label_smoothing: float = 0.0,
        encoder: TrainableEncoder | None = None,
        sequence: SequenceLoss | None = None,
        chunk_frames: int = 0,
    ) -> None:
        super().__init__()
        self.encoder, self.model, self.sequence = encoder, model, sequence
        self.label_smoothing, self.chunk_frames = label_smoothing, chunk_frames

    def forward(
        self,
        features: Tensor,
        lengths: Tensor | None,
        labels: Tensor,
        *audio: Tensor,
        phase: Phase = Phase(),  # noqa: B008
    ) -> tuple[Tensor, Tensor]:
        """Score the fields of a `Batch`.

        Returns the summed objective `[1]`, and each row's summed cross-entropy and number of
        correct frames, `[rows, 2]`.
        """
        rows = len(labels)
        if self.encoder is not None:
            with torch.set_grad_enabled(phase.encoder_learns and torch.is_grad_enabled()):
                features = torch.cat([features, self.encoder(*audio)], 2)
            labels = labels.view(-1, self.chunk_frames or labels.shape[1])
            features = features.view(*labels.shape, -1)
        if isinstance(self.model, BLSTM):
            hidden = self.model.hidden(features, lengths)[0].to(self.model.precision)
            objective, by_frame = self._in_blocks(hidden, self.model.output, labels, phase)
        else:
            lengths = torch.full([len(labels)], labels.shape[1]) if lengths is None else lengths
            logits = self.model(features, lengths).flatten(0, 1).float()
            value, by_frame, gradient = self._criterion(logits.detach().clone(), labels, phase)
            objective = _WithGradients.apply(value, [gradient], logits)
        return objective[None], by_frame.view(rows, -1, 2).sum(1)

    def stays_on_device(self, phase: Phase) -> bool:
        """Tell whether the BLSTM's loss on unpadded rows needs nothing from the host."""
        sequence = self.sequence if phase.sequence_weight else None
        return all(part.stays_on_device for part in (self.encoder, sequence) if part is not None)

    def _in_blocks(
        self, hidden: Tensor, output: nn.Linear, labels: Tensor, phase: Phase
    ) -> tuple[Tensor, Tensor]:
        """Apply the output layer and the criterion to a block of `hidden` at a time.

        The logits' gradient is known as soon as they are, so each block is used up at once, while
        it is in the cache.
        """
        block = (CPU_BLOCK_LOGITS if hidden.is_cpu else GPU_BLOCK_LOGITS) // len(output.bias)
        if phase.sequence_weight:  # it needs whole rows
            block = LANES if hidden.is_cpu else max(LANES, block // labels.shape[1])
        else:
            hidden, labels, block = hidden.flatten(0, 1), labels.flatten(), max(256, block)
        learns = torch.is_grad_enabled()
        with torch.no_grad():
            d_hidden, d_bias = hidden.new_empty(hidden.shape), torch.zeros_like(output.bias)
            d_weight = output.weight.new_zeros(output.weight.T.shape)  # transposed, it is quicker
            weight, bias = output.weight.to(hidden.dtype), output.bias.to(hidden.dtype)
            objective, by_frame = d_bias.new_zeros(()), []
            for start in range(0, len(hidden), block):
                own = slice(start, start + block)
                inputs = hidden[own].flatten(0, -2)
                scored = self._criterion(_linear(inputs, weight, bias), labels[own], phase)
                objective += scored.objective
                by_frame.append(scored.by_frame)
                if learns:
                    d_hidden[own] = _linear(scored.gradient, weight.T).view_as(hidden[own])
                    d_weight += _linear(inputs.T, scored.gradient.T)
                    d_bias += scored.gradient.sum(0)
        gradients = [d_hidden, d_weight.T, d_bias]
        objective = _WithGradients.apply(objective, gradients, hidden, output.weight, output.bias)
        return objective, torch.cat(by_frame)

    def _criterion(self, logits: Tensor, labels: Tensor, phase: Phase) -> _Scored:
        """Score logits `[frames, pdfs]`, which are overwritten, against labels of any shape."""
        if self.sequence is None or not phase.sequence_weight:
            return _cross_entropy(logits, labels, self.label_smoothing)
        loss, gradient = self.sequence(logits.view(*labels.shape, -1), labels)
        own = _cross_entropy(logits, labels, self.label_smoothing)
        own.gradient.lerp_(gradient.flatten(0, 1).to(own.gradient.dtype), phase.sequence_weight)
        return own._replace(objective=own.objective.float().lerp(loss, phase.sequence_weight))


def trainable_weights(module: nn.Module) -> list[Tensor]:
    return [weight for weight in module.parameters() if weight.requires_grad]


def _cross_entropy(logits: Tensor, labels: Tensor, smoothing: float) -> _Scored:
    real, labels = (labels != IGNORE_INDEX).view(-1, 1), labels.clamp(min=0).view(-1, 1)
    posteriors, wanted = logits.softmax(1), logits.gather(1, labels)
    smoothed = loss = -posteriors.gather(1, labels).float().clamp(min=1e-37).log()
    if smoothing:
        smoothed = loss + smoothing * (wanted - logits.mean(1, keepdim=True))
        posteriors -= smoothing / logits.shape[1]
    gradient = posteriors.scatter_add_(1, labels, torch.full_like(wanted, smoothing - 1))
    if not real.is_cpu or not real.all():  # asking a GPU would stall it
        gradient *= real
    # A label must beat every other pdf: in bf16 ties are common. `argmax` is 15 times slower.
    wins = wanted > logits.scatter_(1, labels, -torch.inf).amax(1, keepdim=True)
    by_frame = torch.cat([loss, wins], 1) * real
    return _Scored((smoothed * real).sum(), by_frame, gradient)


class _WithGradients(torch.autograd.Function):
    """Attaches precomputed gradients, one for each of `inputs`, to a value."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, gradients: list[Tensor], *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(*gradients)
        return value.clone()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(gradient * scale for gradient in ctx.saved_tensors)


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Multiply in oneDNN: for fp32 PyTorch takes MKL, which has half its speed on AMD's CPUs."""
    if _ONEDNN_LINEAR and inputs.is_cpu and inputs.dtype == torch.float32:
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return nn.functional.linear(inputs, weight, bias)
