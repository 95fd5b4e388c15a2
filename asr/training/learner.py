"""The training step, which is the same on any arrangement of devices."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from asr.base.ranks import Ranks
from asr.nnet.acoustic import load_weights
from asr.nnet.blstm import BLSTM
from asr.nnet.devices import keep_fp32_exact
from asr.nnet.encoder import TrainableEncoder
from asr.nnet.factory import Network
from asr.training.data.batches import Batch
from asr.training.data.windows import network_frames
from asr.training.loss import FrameLoss, Phase, trainable_weights
from asr.training.optimizer import Optimizer, Scalars
from asr.training.replay import Replayed
from asr.training.replicas import Cores, LastingReplicas
from asr.training.sequence.loss import SequenceLoss
from asr.training.settings import TrainSettings

# Under autocast, cuDNN's LSTM may compute in fp16 whatever dtype was asked for, and there the
# gradient of a mean over thousands of frames underflows.
LOSS_SCALE = 1024.0
CALIBRATION_FRAMES = 50_000


class Learner:
    """A network on its devices, its optimiser, and the running average of its weights.

    An `encoder` in front of the network learns with it, at a rate of its own. `cores` are for the
    BLSTM on a CPU. `state` is a checkpoint's `state_dict`.
    """

    def __init__(
        self,
        network: Network,
        settings: TrainSettings,
        devices: Sequence[str],
        ranks: Ranks,
        encoder: TrainableEncoder | None = None,
        sequence: SequenceLoss | None = None,
        cores: Cores | None = None,
        state: dict[str, Any] | None = None,
    ) -> None:
        self.settings, self.ranks, self.updates = settings, ranks, 0
        self.device = device = torch.device(devices[0])
        if device.type == "cuda":
            torch.cuda.set_device(device)
        keep_fp32_exact(device)
        loss = FrameLoss(
            network, settings.label_smoothing, encoder, sequence, network_frames(settings)
        )
        self.network, self.encoder = network.to(device), encoder and encoder.to(device)
        network.train()
        self._is_blstm = isinstance(network, BLSTM)
        stored = () if self._is_blstm else network.state_dict()  # the BLSTM's buffers are fixed
        self._buffers = [name for name, _ in network.named_buffers() if name in stored]
        self.average = Average(loss, settings, self._buffers)
        self._optimizer = optimizer = Optimizer(loss, settings)
        self._modules: dict[str, Any] = {"network": network, "averaged": self.average.network}
        if encoder:
            self._modules |= {"encoder": encoder, "averaged_encoder": self.average.encoder}
        if state:  # before the replicas copy the weights, and graphs hold addresses
            for name, module in self._modules.items():
                load_weights(module, state[name])
            optimizer.load_state_dict(state)
            self.updates = state["updates"]

        self._scale = LOSS_SCALE / settings.batch_frames
        cores = cores or Cores(len(devices))
        self.replicas = LastingReplicas(loss, devices, cores, ranks, self._scale)
        self._update = Replayed(
            self._clip_and_update, device, lambda: [self.replicas.first.flat, *optimizer.tensors()]
        )
        self.uses_graphs = device.type == "cuda" and settings.cuda_graphs and self._is_blstm

    def step(self, batch: Batch, scalars: Scalars) -> Tensor:
        """Learn from a batch, of which this rank has the rows in `batch`.

        Returns the summed cross-entropy, the number of correct frames, the gradient's norm, whether
        the update was skipped, and then each of our rows' cross-entropy. That stays on the device,
        and nothing here waits for it.
        """
        losses, buffers = self._backward(batch, scalars.phase)
        numbers = torch.tensor(scalars[:3], dtype=torch.float32)  # the frames and both rates
        numbers = numbers.pin_memory() if self.device.type == "cuda" else numbers
        results = self._update(self._idle(scalars.phase), numbers, replay=self.uses_graphs)
        self._update.join()
        self._restore_buffers(buffers, skip=results[3])
        self.updates += 1
        self.average.update(self.updates, scalars.phase)
        return torch.cat([results, losses])

    def rehearse(self, batch: Batch, phase: Phase) -> None:
        """Run a step's forward and backward passes with no update, to try their time and memory."""
        _, buffers = self._backward(batch, phase)
        self._restore_buffers(buffers, skip=torch.ones((), device=self.device))

    def _backward(self, batch: Batch, phase: Phase) -> tuple[Tensor, dict[str, Tensor]]:
        """Compute the gradient. Return our rows' losses, and the buffers as they were before."""
        buffers = {name: self.network.get_buffer(name).clone() for name in self._buffers}
        is_usual = batch.lengths is None and self.replicas.module.stays_on_device(phase)
        replay = self.uses_graphs and is_usual
        return self.replicas(batch, phase, self.settings.accumulate, replay), buffers

    def _idle(self, phase: Phase) -> frozenset[Tensor]:
        """Find the weights that got no gradient. The optimiser must leave them and their state."""
        if self._is_blstm:
            return frozenset(() if phase.encoder_learns else self._optimizer.encoder_weights)
        first = self.replicas.first
        norms = torch.stack(torch._foreach_norm(first.gradients)).tolist()
        return frozenset(weight for weight, n in zip(first.weights, norms, strict=True) if not n)

    def _clip_and_update(self, idle: frozenset[Tensor], numbers: Tensor) -> Tensor:
        """Clip the mean loss's gradient and update. Skip that if it or the loss is not finite."""
        frames, lr, encoder_lr = numbers.to(self.device, non_blocking=True)
        first, scale = self.replicas.first, self._scale * frames
        norm = nn.utils.get_total_norm(first.gradients) / scale
        skip = (norm + first.sums[0]).isfinite().logical_not().float()
        divisor = scale * (norm / self.settings.clip_norm).clamp(min=1)
        self._optimizer.step(lr, encoder_lr, divisor, skip, idle)
        return torch.stack([*first.sums, norm, skip])

    @torch.no_grad()
    def _restore_buffers(self, copies: dict[str, Tensor], skip: Tensor) -> None:
        """Undo a skipped step's change to running statistics, which may be NaN."""
        for name, before in copies.items():
            buffer = self.network.get_buffer(name)
            buffer.copy_(before.where(skip.bool(), buffer))
        self.replicas.send_buffers(copies)

    def measure(self, batch: Batch) -> Tensor:
        """Sum the averaged network's loss, correct frames and frames, over the finite rows."""

        @torch.no_grad()
        def measure_part(part: Batch) -> Tensor:
            part = part.to(self.device)
            by_row, frames = self.average.loss(*part)[1], (part.labels >= 0).sum(1, keepdim=True)
            return torch.cat([by_row, frames], 1).where(by_row[:, :1].isfinite(), 0).double().sum(0)

        apply = self.replicas.cores.map if self.device.type == "cpu" else map
        parts = batch.split(len(self.replicas.replicas) * self.settings.accumulate)
        return sum(apply(measure_part, parts), torch.zeros(3, device=self.device).double())

    def state_dict(self) -> dict[str, Any]:
        modules = {name: module.state_dict() for name, module in self._modules.items()}
        return {**modules, **self._optimizer.state_dict(), "updates": self.updates}

    def close(self) -> None:
        self.replicas.close()
        self._update.close()


class Average:
    """The running mean of the weights over the latest updates, which becomes the final model.

    An encoder's mean is pulled part of the way back to the pretrained weights, and so forgets less
    (Wortsman et al. 2022, robust fine-tuning).
    """

    def __init__(self, source: FrameLoss, settings: TrainSettings, buffers: Sequence[str]) -> None:
        self._source, self._settings, self._buffers = source.model, settings, buffers
        self.network, self.encoder = copy.deepcopy((source.model, source.encoder))
        for module in self.network.modules():
            if isinstance(module, nn.RNNBase):  # a copy's weights are no longer one block
                module.flatten_parameters()
        self.network.precision = torch.float32  # as it will decode
        self._of_network = trainable_weights(self.network), trainable_weights(source.model)
        if self.encoder and source.encoder:
            self.encoder.precision = torch.float32
            self._of_encoder = trainable_weights(self.encoder), trainable_weights(source.encoder)
            if settings.encoder_pull:
                self._first = [weight.detach().clone() for weight in self._of_encoder[1]]
        self.loss = FrameLoss(self.network, encoder=self.encoder).eval()

    @torch.no_grad()
    def update(self, updates: int, phase: Phase) -> None:
        rate, pull = 1 / max(1.0, self._settings.average * updates), self._settings.encoder_pull
        torch._foreach_lerp_(*self._of_network, rate)
        if self.encoder and phase.encoder_learns:
            means, weights = self._of_encoder
            torch._foreach_lerp_(means, weights, rate)
            if pull:
                torch._foreach_add_(means, self._first, alpha=rate * pull)
                torch._foreach_add_(means, weights, alpha=-rate * pull)

    @torch.no_grad()
    def calibrate(self, batches: Iterable[Batch]) -> None:
        """Measure batch normalisation's statistics afresh, on as many of `batches` as it takes.

        Those gathered in training belong to other weights, to dropout, and to one device's rows
        (Izmailov et al. 2018, stochastic weight averaging). A layer that the network keeps in
        `eval` mode is frozen, and keeps its own. The other stored `buffers` are copied.
        """
        for name in self._buffers:
            self.network.get_buffer(name).copy_(self._source.get_buffer(name))
        pairs = zip(self.network.modules(), self._source.modules(), strict=True)
        momenta = {
            norm: norm.momentum
            for norm, source in pairs
            if isinstance(norm, _NormBase) and norm.track_running_stats and source.training
        }
        if not momenta:
            return
        seen = 0
        for batch in filter(lambda batch: batch.features.isfinite().all(), batches):
            seen += batch.num_frames
            for norm in momenta:
                norm.train().momentum = batch.num_frames / seen  # the mean over all frames so far
            self.loss(*batch)
            if seen >= CALIBRATION_FRAMES:
                break
        for norm, momentum in momenta.items():
            norm.eval().momentum = momentum
