"""Lattice-free MMI (Povey et al. 2016), on the scores that decoding uses.

As in Xiong et al. (2016), it goes on from a network that cross-entropy has trained, and keeps its
one output layer. Its scores are scaled as in decoding, so they stay log posteriors, and priors,
alignment and confidences work as before.
"""

import numpy as np
import torch
from torch import Tensor, nn

from asr.training.sequence.graphs import Graph, numerator
from asr.training.sequence.occupancy import occupancies

ACOUSTIC_SCALE = 0.3
TOLERANCE = 5  # frames by which a state may move from where it was aligned
BOOST = 0.15  # a rival must lose by this for each frame that it has wrong (Povey et al. 2008)
_FLOOR = -20.0  # of a scaled score under its frame's best, so that no path's probability is 0


class SequenceLoss(nn.Module):
    """`log p(any sequence) - log p(the labels' sequence)`, summed over the rows.

    It is divided by the scale, so that its gradient is as large as the cross-entropy's. The labels'
    own LM probability is a constant, and is left out. The boost is taken as a constant too.
    """

    def __init__(self, denominator: Graph, log_priors: np.ndarray) -> None:
        super().__init__()
        self.denominator = denominator
        self.log_priors = log_priors

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        """`logits` is `[rows, frames, pdfs]`. `labels` is negative on padding and in blank rows."""
        loss, gradient = self.with_gradient(logits, labels)
        return loss + ((logits - logits.detach()) * gradient).sum()  # adds 0, and that gradient

    @torch.no_grad()
    def with_gradient(self, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and its gradient by the logits."""
        runs = [row[row >= 0] for row in labels.cpu().numpy()]
        used = [index for index, row in enumerate(runs) if len(row)]
        if len(used) < len(runs):
            loss, gradient = logits.new_zeros(()).float(), torch.zeros_like(logits).float()
            if used:
                loss, gradient[used] = self.with_gradient(logits[used], labels[used])
            return loss, gradient
        scores = logits - torch.from_numpy(self.log_priors).to(logits.device, non_blocking=True)
        scores = scores.float().sub_(scores.amax(2, keepdim=True))
        likelihoods = scores.mul_(ACOUSTIC_SCALE).clamp_(min=_FLOOR).exp_()
        lengths, graphs = list(map(len, runs)), [numerator(row, TOLERANCE) for row in runs]
        right, wanted = occupancies(graphs, likelihoods, lengths)
        likelihoods *= (-BOOST * wanted).exp_()
        every, expected = occupancies([self.denominator], likelihoods, lengths)
        return (every - right).sum().float() / ACOUSTIC_SCALE, expected.sub_(wanted)
