"""Weights an encoder's layers by how well their mixture tells held-out speech sounds apart."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

_UPDATES = 500
_BATCH_STEPS = 512
_LEAST_WEIGHT = 0.15  # of the largest; a layer with less is left out, and the top ones not run


class Labelled(NamedTuple):
    layers: np.ndarray  # [steps, layers, dim]
    labels: np.ndarray  # [steps]


class Mixture(NamedTuple):
    weights: np.ndarray  # [layers], summing to 1
    scales: np.ndarray  # [layers, dim]: the weight over each column's standard deviation
    offset: np.ndarray  # [dim], which takes out the mean


def weigh_layers(
    training: Labelled, heldout: Labelled, allowed: np.ndarray, top_only: bool = False
) -> Mixture:
    """Fit a linear classifier to `training`, and at once the layers' weights to `heldout`.

    Fitted on the same steps, the weights would favour whichever layer is easiest to learn by heart.
    The classifier is too sure of itself on other speakers, so `heldout` also fits a temperature.
    Without one, the weights soften it by fleeing from each layer that it has learnt to read.

    With `top_only`, the highest layer that is worth using gets all the weight.
    """
    some = training.layers[:: 1 + len(training.layers) // 5000].astype(np.float32)
    mean, deviation = some.mean(axis=0), some.std(axis=0) + 1e-3
    num_classes = 1 + int(max(training.labels.max(), heldout.labels.max()))
    matrix = torch.zeros(num_classes, mean.shape[1], requires_grad=True)
    bias = torch.zeros(num_classes, requires_grad=True)
    logits = torch.zeros(len(mean), requires_grad=True)
    log_sharpness = torch.zeros((), requires_grad=True)
    barred = torch.where(torch.tensor(allowed), 0, -torch.inf)
    rng = np.random.default_rng(0)

    def learn(optimizer: torch.optim.Optimizer, part: Labelled, sharpness: Tensor | float) -> None:
        rows = rng.integers(len(part.labels), size=_BATCH_STEPS)
        centred = torch.tensor(part.layers[rows]).float() - torch.tensor(mean)
        mixed = (logits + barred).softmax(0) @ (centred / torch.tensor(deviation))
        mixed = mixed / mixed.square().mean().sqrt()  # or fewer layers would win by being louder
        scores = sharpness * nn.functional.linear(mixed, matrix, bias)
        optimizer.zero_grad()
        nn.functional.cross_entropy(scores, torch.tensor(part.labels[rows]).long()).backward()
        optimizer.step()

    classifier = torch.optim.AdamW([matrix, bias], 3e-3, weight_decay=1.0)
    mixer = torch.optim.Adam([logits, log_sharpness], 3e-2)
    for _ in range(_UPDATES if allowed.sum() > 1 else 0):
        learn(classifier, training, 1.0)
        learn(mixer, heldout, log_sharpness.exp())
    weights = (logits + barred).softmax(0).detach().numpy()
    weights = np.where(weights >= _LEAST_WEIGHT * weights.max(), weights, 0)
    if top_only:
        weights[: np.flatnonzero(weights)[-1]] = 0
    weights /= weights.sum()
    scales = weights[:, None] / deviation
    return Mixture(weights, scales, -(scales * mean).sum(axis=0))
