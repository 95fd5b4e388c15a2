"""Start, resume or recognise as finished a training run, and leave its final model."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from asr.base.console import log
from asr.base.errors import AsrError
from asr.base.ranks import Ranks, join_ranks, relaunched
from asr.base.storage.atomic import exclusive, remove_directory
from asr.nnet.acoustic import AcousticModel, load_weights, read_weights
from asr.nnet.blstm import BLSTM, Architecture
from asr.nnet.description import NETWORK
from asr.nnet.devices import choose_precision, cpu_tuned, training_devices
from asr.nnet.encoder import MixedLayers, TrainableEncoder
from asr.nnet.factory import AnyArchitecture, Network, UserArchitecture, build_network
from asr.nnet.user_code import UserCode, is_out_of_memory
from asr.training import statistics
from asr.training.checkpoint import Checkpoint, Position, discard, load_latest
from asr.training.data.windows import batch_class
from asr.training.history import IDENTITY, finished_model, read_history, write_history
from asr.training.job import Job
from asr.training.learner import Learner
from asr.training.loop import Loop
from asr.training.replicas import Cores
from asr.training.sequence.graphs import Graph, denominator
from asr.training.sequence.loss import SequenceLoss
from asr.training.settings import ARCHITECTURE, TrainSettings

MOST_LOADER_WORKERS = 12  # for each card
# A layer keeps about 40 bytes for each frame and column in mixed precision, so this is 4 GB.
RECOMPUTED_ACTIVATIONS = 100_000_000


@dataclass(frozen=True)
class _Start:
    """What rank zero finds on disk and sends to the others."""

    checkpoint: Checkpoint  # in a new run, its `learner` is empty
    architecture: AnyArchitecture
    weights: dict[str, torch.Tensor]
    occupancy: np.ndarray  # of each pdf, for the priors
    denominator: Graph | None


def train(
    job: Job, *, gpus: str | None, jobs: int, restart: bool = False, require_gpus: bool = False
) -> bool:
    """Train until `job.directory / "final"` exists. Return False if it did already.

    Raises `KeyboardInterrupt`, after saving, on Ctrl-C or SIGTERM.
    """
    with join_ranks() as ranks, ExitStack() as held:
        devices = training_devices(gpus, require_gpus, ranks.local_rank)
        cores = max(1, jobs // ranks.local_size)
        ranks.on_rank_zero(lambda: held.enter_context(exclusive(job.directory)))
        held.enter_context(cpu_tuned(cores if devices == ["cpu"] else 1))
        held.enter_context(_lack_of_memory_explained(job.settings))
        start = ranks.on_rank_zero(lambda: _prepare(job, restart and not relaunched()))
        if start is None:
            return False
        occupancy = start.occupancy
        loop = _make_loop(job, start, devices, cores, ranks)
        del start  # a second copy of the weights and the optimiser's state
        with closing(loop.learner):
            loop.run()
        ranks.on_rank_zero(lambda: _write_final(loop, occupancy))
    return True


def _prepare(job: Job, restart: bool) -> _Start | None:
    """Check the job against its directory and its own labels. Return None if it is finished."""
    directory, settings, identity = job.directory, job.settings, job.full_identity()
    if not restart and finished_model(directory):
        job.require_same(IDENTITY.read(directory / "identity.json"))
        if len(read_history(directory)) >= settings.epochs:
            return None
    checkpoint = None if restart else load_latest(job)
    if not restart and checkpoint is None and finished_model(directory):
        raise AsrError(
            f"{directory}: its checkpoints are gone, so it cannot take more epochs; start a new "
            "--exp from its model with --init, or train afresh with --restart"
        )
    network, occupancy = _first_network(job)
    if restart:  # only now, so that a mistyped command costs nothing
        discard(directory)
    remove_directory(directory / "final")
    IDENTITY.write(directory / "identity.json", identity)
    checkpoint = checkpoint or Checkpoint(identity, Position(), {})
    graph = denominator(job.train, settings.sequence_states) if settings.sequence_share else None
    return _Start(checkpoint, network.architecture, network.state_dict(), occupancy, graph)


def _make_loop(job: Job, start: _Start, devices: Sequence[str], cores: int, ranks: Ranks) -> Loop:
    settings = job.settings
    choices = {choose_precision(settings.precision, torch.device(name)) for name in devices}
    precision = choices.pop() if len(choices) == 1 else torch.float32
    network = build_network(start.architecture, settings.dropout, settings.route, precision)
    network.load_state_dict(start.weights)
    log_priors = statistics.log_priors(start.occupancy)
    sequence = SequenceLoss(start.denominator, log_priors, devices) if start.denominator else None
    threads = None
    if list(devices) == ["cpu"] and cores > 1 and isinstance(network, BLSTM):
        threads = Cores(cores, batch_class(job.train)(job.train, settings).most_replicas())
    encoder = first_encoder(job, precision, ranks.size * len(devices))
    position, state = start.checkpoint.position, start.checkpoint.learner
    learner = Learner(network, settings, devices, ranks, encoder, sequence, threads, state)
    _describe(job, learner, devices, cores)

    if state:
        log.info("resuming after step %d of epoch %d", position.step, position.epoch + 1)
        if position.epoch >= position.epochs:  # a finished run warms up again
            position.warmup_from = position.epoch
    position.epochs = settings.epochs
    # On a CPU a loading process would only take a core from the network.
    workers = min(max(1, cores - 1), MOST_LOADER_WORKERS * len(set(devices) - {"cpu"}))
    return Loop(job, start.checkpoint.identity, learner, position, log_priors, workers)


def _describe(job: Job, learner: Learner, devices: Sequence[str], cores: int) -> None:
    network, encoder, ranks = learner.network, learner.encoder, learner.ranks
    where = f"the CPU ({cores} of its cores)" if devices[0] == "cpu" else ", ".join(devices)
    if ranks.size > 1:
        where = f"{ranks.size} ranks; this one has {where}"
    elif len(devices) > 1:
        where += " with DataParallel"
    log.info("training on %s, in %s", where, str(network.precision).removeprefix("torch."))
    shape = network.architecture
    if isinstance(shape, Architecture):
        kind = (
            f"BLSTM: {shape.input_dim} inputs (splice {shape.splice}, stack {shape.stack}), "
            f"{shape.layers} layers of 2 x {shape.hidden_size}"
        )
        if shape.conv_channels:
            kind += f" after convolutions of {shape.conv_channels} channels"
    else:
        kind = f"{shape.code.name}: {shape.input_dim} inputs"
    total = sum(weight.numel() for weight in network.parameters())
    frozen = sum(weight.numel() for weight in network.parameters() if not weight.requires_grad)
    note = f" ({frozen / total:.0%} frozen)" if frozen else ""
    log.info("%s, %d pdfs, %.2fM weights%s", kind, shape.num_pdfs, total / 1e6, note)
    chunk = job.settings.chunk_frames
    rows = "in windows" if job.audio else f"in chunks of {chunk}" if chunk else "whole"
    data = f"{job.train.num_frames.sum():,} frames of {len(job.train.ids):,} utterances, {rows}"
    log.info("data: %s; %s utterances held out", data, f"{len(job.heldout.ids):,}")
    if encoder:
        learnt = sum(weight.numel() for weight in encoder.parameters() if weight.requires_grad)
        note = "; layers run again in the backward pass, to save memory" * encoder.recompute
        depth = encoder.mixed.layers.depth
        log.info("encoder: %d layers, with %.1fM weights that learn%s", depth, learnt / 1e6, note)


def _write_final(loop: Loop, occupancy: np.ndarray) -> None:
    job, model = loop.job, loop.model()
    if job.settings.priors == "posteriors":
        learnt = statistics.average_posteriors(model, job.train)
        model.log_priors = statistics.log_priors(learnt * (occupancy > 0))
    write_history(job.directory, loop.position.history)
    model.save(job.directory / "final")


@contextmanager
def _lack_of_memory_explained(settings: TrainSettings) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if "DataLoader worker" in str(error):  # raised by torch's SIGCHLD handler, at any line
            raise AsrError(
                "a process that loads batches was killed, perhaps for lack of memory or of space "
                "in /dev/shm; free some or lower --jobs, and rerun to resume"
            ) from None
        if not is_out_of_memory(error):
            raise
        raise AsrError(
            f"out of memory. Under [train] in --config, raise accumulate ({settings.accumulate}), "
            f"which gives the same updates and keeps the checkpoints; or lower batch_frames "
            f"({settings.batch_frames}), --batch-size ({settings.batch_size}) or the network's size"
        ) from None


def architecture_of(
    settings: TrainSettings, input_dim: int, num_pdfs: int, bands: int = 0
) -> AnyArchitecture:
    sizes = int(input_dim), int(num_pdfs)
    if settings.network:
        return UserArchitecture(*sizes, UserCode.find(settings.network), settings.network_options)
    if settings.network_options:
        raise AsrError(
            "network_options are for a network of your own; name it with --network, or set "
            "`network_options = {}` under [train] in --config"
        )
    chosen = {name: getattr(settings, name) for name in ARCHITECTURE}
    return Architecture(*sizes, **chosen, bands=bands)


def _first_network(job: Job) -> tuple[Network, np.ndarray]:
    """Check the data, make the network to start from, and estimate each pdf's occupancy."""
    if not job.train.num_frames.sum():
        raise AsrError("there are no frames to train on; check the features and alignments")
    if len(job.heldout.ids) and job.heldout.dim != job.train.dim:
        raise AsrError(
            f"the training features have {job.train.dim} columns and the held-out ones "
            f"{job.heldout.dim}; compute both in the same way"
        )
    counts = statistics.count_labels(job.train, job.num_pdfs)
    statistics.count_labels(job.heldout, job.num_pdfs)
    torch.manual_seed(job.settings.seed)
    if job.init:
        network, log_priors = _trained_network(job, job.init)
        # A little new data misses pdfs that the network still knows.
        occupancy = counts / counts.sum() + np.exp(log_priors)
    else:
        network, occupancy = _new_network(job, counts), counts
    if not any(weight.requires_grad for weight in network.train().parameters()):
        raise AsrError("every weight of the network is frozen; leave requires_grad on for some")
    return network, occupancy


def first_encoder(job: Job, precision: torch.dtype, devices: int = 1) -> TrainableEncoder | None:
    """Load the encoder that is trained with the network, if there is one."""
    if job.audio is None:
        return None
    settings, mixed = job.settings, MixedLayers.load(job.audio.encoder_folder / "network")
    if settings.frozen_layers >= mixed.layers.depth:
        raise AsrError(
            f"frozen_layers is {settings.frozen_layers}, and only {mixed.layers.depth} layers of "
            "the encoder are in use; lower it under [train], or use --freeze-encoder"
        )
    frames = settings.batch_frames / settings.accumulate / devices
    is_large = frames * mixed.layers.depth * mixed.layers.dim > RECOMPUTED_ACTIVATIONS
    recompute = settings.recompute == "always" or (settings.recompute == "auto" and is_large)
    return TrainableEncoder(mixed, settings.frozen_layers, recompute, precision)


def _new_network(job: Job, counts: np.ndarray) -> Network:
    network = build_network(architecture_of(job.settings, job.train.dim, job.num_pdfs, job.bands))
    mean, scale = statistics.input_statistics(job.train)
    with torch.no_grad():
        network.input_mean.copy_(torch.from_numpy(mean))
        network.input_scale.copy_(torch.from_numpy(scale))
        if isinstance(network, BLSTM):
            bias = np.log(counts + 1.0)  # it starts by predicting the priors
            network.output.bias.copy_(torch.from_numpy(bias - bias.mean()))
    return network


def _trained_network(job: Job, init: Path) -> tuple[Network, np.ndarray]:
    """Load the stored network; or with `--network`, its weights into the class that is named."""
    weights, log_priors = read_weights(init)
    sizes = len(weights["input_mean"]), len(log_priors)
    if sizes != (job.train.dim, job.num_pdfs):
        raise AsrError(
            f"{init} maps {sizes[0]} features to {sizes[1]} pdfs, but the "
            f"data has {job.train.dim} and {job.num_pdfs}; use that model's features and tree"
        )
    if not job.settings.network:
        return AcousticModel.load(init, allow_code=job.allow_code).network, log_priors
    network = build_network(architecture_of(job.settings, *sizes))
    try:
        load_weights(network, weights)
    except RuntimeError:
        stored = NETWORK.read(init / "network.json").get("module") or "a BLSTM"
        raise AsrError(
            f"{init} holds the weights of {stored}, which differ in name or shape from those of "
            f"{job.settings.network}; leave out --network or --init"
        ) from None
    return network, log_priors
