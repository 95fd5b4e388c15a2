"""The learning-rate schedule, and optimisers that take rates as tensors, as CUDA graphs need."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from asr.nnet.factory import Network
from asr.training.loss import FrameLoss, Phase, trainable_weights
from asr.training.settings import TrainSettings

FINAL_LR_SHARE = 0.01
MOMENTUM = 0.95
ADAM_RMS = 0.2  # updates are as large as Adam's, so that the two share a learning rate
_QUINTIC = (3.4445, -4.775, 2.0315)
_ITERATIONS = 4


class Scalars(NamedTuple):
    """The numbers that change from step to step."""

    frames: int  # with a label, in the whole batch over all ranks
    lr: float
    encoder_lr: float = 0.0
    sequence_weight: float = 0.0

    @property
    def phase(self) -> Phase:
        return Phase(self.encoder_lr > 0, self.sequence_weight)


def scalars_at(settings: TrainSettings, position: float, warmup_from: int, frames: int) -> Scalars:
    """Look up the schedule at `position`, which is counted in epochs."""
    lr, encoder_lr = learning_rate(settings, position, warmup_from), 0.0
    delay = min(settings.encoder_delay, settings.epochs / 2)
    if position >= delay:  # until then, the new network's gradients are noise to an encoder
        share = learning_rate(settings, position, max(warmup_from, delay)) / settings.lr
        encoder_lr = share * settings.encoder_lr
    has_sequence_loss = position > (1 - settings.sequence_share) * settings.epochs
    return Scalars(frames, lr, encoder_lr, settings.sequence_weight * has_sequence_loss)


def learning_rate(settings: TrainSettings, position: float, warmup_from: float = 0.0) -> float:
    """Compute the rate, which rises and then falls linearly.

    A finished run that is given more epochs warms up again, to where the longer run would be.
    """
    fall = min(1.0, (1 - position / settings.epochs) / (1 - settings.warmup))
    warmup = settings.warmup * (settings.epochs - warmup_from)
    rise = min(1.0, (position - warmup_from) / warmup) if warmup > 0 else 1.0
    return settings.lr * max(FINAL_LR_SHARE, rise * fall)


class Optimizer:
    """AdamW; or Muon for the hidden layers' matrices, and AdamW for the other weights."""

    def __init__(self, loss: FrameLoss, settings: TrainSettings) -> None:
        network, encoder = loss.model, loss.encoder
        self.encoder_weights = trainable_weights(encoder) if encoder else []
        weights = trainable_weights(network)
        output, muon = _output_matrix(network), settings.optimizer == "muon"
        matrices = [weight for weight in weights if weight.dim() > 1]
        hidden = [weight for weight in matrices if muon and weight is not output]
        self._muon = Muon(hidden, settings.weight_decay, network.precision)
        groups: list[dict[str, Any]] = [
            {"params": [weight for weight in matrices if not muon or weight is output]},
            {"params": [weight for weight in weights if weight.dim() <= 1], "weight_decay": 0.0},
        ]
        if encoder:  # no decay, which would pull the weights from what they know towards zero
            groups.append({"params": self.encoder_weights, "weight_decay": 0.0})
        self._adam = torch.optim.AdamW(
            groups, betas=(0.9, 0.98), weight_decay=settings.weight_decay, fused=True
        )
        self._weights = weights + self.encoder_weights
        self._allocate()

    def step(
        self, lr: Tensor, encoder_lr: Tensor, divisor: Tensor, skip: Tensor, idle: Iterable[Tensor]
    ) -> None:
        """Update all but the `idle` weights by their gradient / `divisor`, unless `skip` is 1."""
        set_aside = {weight: weight.grad for weight in idle}
        for weight in set_aside:
            weight.grad = None
        capturing = skip.is_cuda and torch.cuda.is_current_stream_capturing()
        for group, rate in zip(self._adam.param_groups, (lr, lr, encoder_lr), strict=False):
            group.update(lr=rate, capturable=capturing)
        vars(self._adam).update(grad_scale=divisor, found_inf=skip)  # as `GradScaler` does
        self._adam.step()
        self._muon.step(lr, divisor, skip)
        for weight, gradient in set_aside.items():
            weight.grad = gradient

    def tensors(self) -> list[Tensor]:
        """List the weights and all of the optimisers' state."""
        moments = [tensor for state in self._adam.state.values() for tensor in state.values()]
        return [*self._weights, *moments, *self._muon.momenta]

    def state_dict(self) -> dict[str, Any]:
        adam = self._adam.state_dict()
        adam["param_groups"] = [group | {"lr": 0.0} for group in adam["param_groups"]]
        return {"optimizer": adam, "momenta": self._muon.momenta}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._adam.state.clear()  # or the device would hold both for a moment
        self._adam.load_state_dict(state["optimizer"])
        self._allocate()
        for momentum, saved in zip(self._muon.momenta, state.get("momenta", ()), strict=True):
            momentum.copy_(saved)

    def _allocate(self) -> None:
        """Make Adam's state now, so that a lack of memory shows before an encoder first learns."""
        for weight in (weight for group in self._adam.param_groups for weight in group["params"]):
            self._adam.state[weight] = self._adam.state[weight] or {
                "step": weight.new_zeros(()),
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
            }


def _output_matrix(network: Network) -> Tensor | None:
    """Find the output layer's matrix, which Muon leaves to Adam: the last with a row per pdf."""
    num_pdfs = network.architecture.num_pdfs
    matrices = [w for w in network.parameters() if w.dim() > 1 and len(w) == num_pdfs]
    return matrices[-1] if matrices else None


class Muon:
    """Momentum, with each matrix's update made nearly orthogonal (Jordan et al., 2024).

    Matrices of one shape are handled together, in `precision`; `torch.optim.Muon` always takes
    bf16, which many CPUs lack. A convolution's kernel is a matrix with a row for each output
    channel. A weight that has no gradient is left alone.
    """

    def __init__(
        self, weights: Iterable[Tensor], weight_decay: float, precision: torch.dtype
    ) -> None:
        by_shape = defaultdict(list)
        for weight in weights:
            by_shape[weight.shape].append(weight)
        self._groups = list(by_shape.values())
        self._weight_decay, self._precision = weight_decay, precision
        self.momenta = [group[0].new_zeros(len(group), *group[0].shape) for group in self._groups]

    @torch.no_grad()
    def step(self, lr: Tensor, divisor: Tensor, skip: Tensor) -> None:
        """Update the weights by their gradient / `divisor`, unless `skip` is 1."""
        for group, momentum in zip(self._groups, self.momenta, strict=True):
            used = [index for index, weight in enumerate(group) if weight.grad is not None]
            whole = len(used) == len(group)
            for part in [slice(None)] if whole else [slice(i, i + 1) for i in used]:
                self._update(group[part], momentum[part], lr, divisor, skip)

    def _update(
        self, weights: list[Tensor], momentum: Tensor, lr: Tensor, divisor: Tensor, skip: Tensor
    ) -> None:
        gradients = torch.stack([w.grad for w in weights if w.grad is not None])
        gradients.div_(divisor).nan_to_num_(0.0, 0.0, 0.0)
        momentum.lerp_(gradients, (1 - MOMENTUM) * (1 - skip))
        ahead = gradients.lerp_(momentum, MOMENTUM).flatten(2).to(self._precision)  # Nesterov's
        rate = lr * (1 - skip)
        updates = gradients.copy_(orthogonalized(ahead).reshape(gradients.shape))
        updates.mul_(rate * ADAM_RMS * max(ahead.shape[1:]) ** 0.5)
        torch._foreach_mul_(weights, 1 - rate * self._weight_decay)
        torch._foreach_sub_(weights, updates.unbind())


def orthogonalized(matrices: Tensor) -> Tensor:
    """Bring all but the least singular values of `[count, rows, columns]` near to 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalized(matrices.mT).mT
    result = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    if result.element_size() >= 4 and result.shape[2] >= 2 * result.shape[1]:
        return _all_factors(result @ result.mT) @ result
    for _ in range(_ITERATIONS):
        result = torch.baddbmm(result, _excess(result @ result.mT), result, beta=_QUINTIC[0])
    return result


def _excess(gram: Tensor) -> Tensor:
    """Compute `b G + c G²`. A Newton-Schulz iteration multiplies by `a I` plus this."""
    return torch.baddbmm(gram, gram, gram, beta=_QUINTIC[1], alpha=_QUINTIC[2])


def _all_factors(gram: Tensor) -> Tensor:
    """Multiply all the iterations' factors together, using square matrices alone.

    For an LSTM's weights that is 60% of the work. It squares the singular values, and so needs
    more digits than bf16 has.
    """
    scaled_identity = _QUINTIC[0] * torch.eye(gram.shape[1], dtype=gram.dtype, device=gram.device)
    product = factor = _excess(gram) + scaled_identity
    for _ in range(_ITERATIONS - 1):
        gram = factor @ gram @ factor
        factor = _excess(gram) + scaled_identity
        product = factor @ product
    return product
