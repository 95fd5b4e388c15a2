"""Muon (Jordan et al., 2024): momentum, with each matrix's update made nearly orthogonal.

`torch.optim.Muon` always works in bf16, which many CPUs lack, and cannot skip a step without the
host waiting for the device.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM = 0.95
ADAM_RMS = 0.2  # updates are as large as Adam's, so that the two share a learning rate
_QUINTIC = (3.4445, -4.775, 2.0315)
_ITERATIONS = 4


def orthogonalized(matrices: Tensor) -> Tensor:
    """`[count, rows, columns]` with all but the least singular values brought near to 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalized(matrices.mT).mT
    result = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    if result.element_size() >= 4 and result.shape[2] >= 2 * result.shape[1]:
        return _all_factors(result @ result.mT) @ result
    for _ in range(_ITERATIONS):
        result = torch.baddbmm(result, _excess(result @ result.mT), result, beta=_QUINTIC[0])
    return result


def _excess(gram: Tensor) -> Tensor:
    """What an iteration multiplies by, less its multiple of the identity."""
    return torch.baddbmm(gram, gram, gram, beta=_QUINTIC[1], alpha=_QUINTIC[2])


def _all_factors(gram: Tensor) -> Tensor:
    """The product of all that the iterations multiply by, found among square matrices alone.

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


class Muon:
    """Matrices of one shape are handled together. `precision` is that of their products.

    A convolution's kernel is a matrix with a row for each output channel. A weight that has no
    gradient is left alone.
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
    def step(self, lr: float, divisor: Tensor, skip: Tensor) -> None:
        """Follow the gradients over `divisor`; or, where `skip` is 1, change nothing."""
        for group, momentum in zip(self._groups, self.momenta, strict=True):
            used = [index for index, weight in enumerate(group) if weight.grad is not None]
            whole = len(used) == len(group)
            for part in [slice(None)] if whole else [slice(i, i + 1) for i in used]:
                self._update(group[part], momentum[part], lr, divisor, skip)

    def _update(
        self, weights: list[Tensor], momentum: Tensor, lr: float, divisor: Tensor, skip: Tensor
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
