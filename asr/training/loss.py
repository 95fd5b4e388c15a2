"""Frame-level cross-entropy, summed where the logits are made."""

from typing import Any

import torch
from torch import Tensor, nn

from asr.nnet.blstm import BLSTM
from asr.nnet.factory import Network
from asr.training.data.examples import IGNORE_INDEX

CPU_BLOCK_LOGITS = 1 << 20  # stays in the cache
GPU_BLOCK_LOGITS = 1 << 26
_ONEDNN_LINEAR = torch.backends.mkl.is_available() and hasattr(
    torch.ops.mkldnn, "_linear_pointwise"
)


class FrameLoss(nn.Module):
    """What is replicated in training: a replica returns sums, and its logits never leave it."""

    def __init__(
        self,
        model: Network,
        label_smoothing: float = 0.0,
        encoder: nn.Module | None = None,
        sequence: nn.Module | None = None,
    ) -> None:
        """`encoder(rows, lengths)`, if there is one, makes the model's features.

        `sequence(logits, labels)` is a second loss, with `sequence_weight` of the objective.
        """
        super().__init__()
        self.encoder = encoder
        self.model = model
        self.label_smoothing = label_smoothing
        self.sequence, self.sequence_weight = sequence, 0.0

    def forward(self, features: Tensor, lengths: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The summed objective `[1]`, and each row's summed cross-entropy and number of correct
        frames `[batch, 2]`. `labels` is `[batch, frames]`."""
        if labels.shape != features.shape[:2]:
            raise ValueError(f"labels {list(labels.shape)} for features {list(features.shape)}")
        if self.encoder is not None:
            features = self.encoder(features, lengths)
        if self.sequence is not None and (weight := self.sequence_weight):
            logits = self.model(features, lengths)
            objective, by_row = _cross_entropy(logits, labels, self.label_smoothing)
            return (1 - weight) * objective + weight * self.sequence(logits, labels), by_row
        if not isinstance(self.model, BLSTM):
            return _cross_entropy(self.model(features, lengths), labels, self.label_smoothing)
        hidden, positions, _ = self.model.encode(features, lengths)
        objective, by_frame = _OutputCrossEntropy.apply(
            hidden.to(self.model.precision),
            self.model.output.weight,
            self.model.output.bias,
            labels.flatten()[positions],
            self.label_smoothing,
            torch.is_grad_enabled(),
        )
        padded = by_frame.new_zeros(labels.numel(), 2).index_copy_(0, positions, by_frame)
        return objective[None], padded.view(*labels.shape, 2).sum(1)


def _cross_entropy(logits: Tensor, labels: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
    """`FrameLoss` from whole logits, as a user's network gives and a sequence loss needs."""
    real, targets = (labels != IGNORE_INDEX).flatten(), labels.clamp(min=0).view(-1, 1)
    scores = logits.flatten(0, 1).float().log_softmax(1)
    loss = -scores.gather(1, targets)[:, 0]
    objective = loss.lerp(-scores.mean(1), smoothing) if smoothing else loss
    correct = _wins(scores.detach().clone(), targets)[:, 0]
    by_frame = torch.stack([loss.detach(), correct], 1).where(real[:, None], 0)
    return objective.where(real, 0).sum()[None], by_frame.view(*labels.shape, 2).sum(1)


class _OutputCrossEntropy(torch.autograd.Function):
    """A linear layer, softmax and cross-entropy, a block of frames at a time.

    The logits' gradient is `softmax - target`, known as soon as they are, so each block is used
    up at once and no `[frames, pdfs]` matrix is ever held.
    """

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor,
        labels: Tensor,
        smoothing: float,
        learns: bool,
    ) -> tuple[Tensor, Tensor]:
        d_hidden, d_bias = torch.empty_like(hidden), torch.zeros_like(bias)
        d_weight = weight.new_zeros(weight.T.shape)  # transposed: the quicker product
        weight, bias = weight.to(hidden.dtype), bias.to(hidden.dtype)
        real = (labels != IGNORE_INDEX)[:, None]
        labels = torch.where(real, labels[:, None], 0)
        by_frame = hidden.new_empty(len(hidden), 2, dtype=torch.float32)
        objective = by_frame.new_zeros(())
        size = max(256, (CPU_BLOCK_LOGITS if hidden.is_cpu else GPU_BLOCK_LOGITS) // len(bias))
        masks = not hidden.is_cpu or not real.all()  # asking a GPU would stall it

        for start in range(0, len(hidden), size):
            block = slice(start, start + size)
            logits = _linear(hidden[block], weight, bias)
            posteriors = logits.softmax(1)
            wanted = logits.gather(1, labels[block])
            loss = -posteriors.gather(1, labels[block]).float().clamp(min=1e-37).log()
            smoothed = loss
            if smoothing:
                smoothed = loss + smoothing * (wanted - logits.mean(1, keepdim=True))
                posteriors -= smoothing / len(bias)
            objective += (smoothed * real[block]).sum()
            by_frame[block] = torch.cat([loss, _wins(logits, labels[block])], 1) * real[block]
            if learns:
                target = torch.full_like(wanted, smoothing - 1)
                d_logits = posteriors.scatter_add_(1, labels[block], target)
                if masks:
                    d_logits *= real[block]
                d_hidden[block] = _linear(d_logits, weight.T)
                d_weight += _linear(hidden[block].T, d_logits.T)
                d_bias += d_logits.sum(0)

        ctx.save_for_backward(d_hidden, d_weight.T.contiguous(), d_bias)
        ctx.mark_non_differentiable(by_frame)
        return objective, by_frame

    @staticmethod
    def backward(ctx: Any, scale: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * scale for gradient in ctx.saved_tensors), None, None, None


def _wins(logits: Tensor, labels: Tensor) -> Tensor:
    """Whether each label `[frames, 1]` beats every other pdf: in bf16 ties are common.

    It overwrites the labels' logits. `argmax` would be 15 times slower.
    """
    wanted = logits.gather(1, labels)
    return wanted > logits.scatter_(1, labels, -torch.inf).amax(1, keepdim=True)


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """PyTorch gives fp32 products to MKL, which on AMD's processors has half oneDNN's speed."""
    if _ONEDNN_LINEAR and inputs.is_cpu and inputs.dtype == torch.float32:
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return nn.functional.linear(inputs, weight, bias)
