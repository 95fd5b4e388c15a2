"""The `[train]` section of a recipe's configuration."""

from dataclasses import asdict, dataclass, field
from typing import Annotated, Any, Literal

import msgspec

from asr.base.storage.settings import Count, NonNegative, Positive, PositiveInt, Share, to_mapping
from asr.nnet.description import Route

Few = Annotated[int, msgspec.Meta(ge=1, le=64)]
OptionalWidth = Annotated[int, msgspec.Meta(ge=0, le=16384)]
Rate = Annotated[float, msgspec.Meta(ge=0, le=0.9)]
ARCHITECTURE = {
    *("layers", "hidden_size", "projection", "residual"),
    *("splice", "stack", "bottleneck", "conv_channels"),
}


@dataclass(frozen=True)
class WorkSettings:
    """How the work is done, which may change during a run."""

    accumulate: PositiveInt = 1  # passes that each device splits its rows into
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    route: Route = "auto"
    recompute: Literal["auto", "always", "never"] = "auto"  # the encoder's layers, to save memory
    cuda_graphs: bool = True  # replay the BLSTM's step on a GPU
    checkpoint_seconds: NonNegative = 300.0
    evaluate_every: Count = 0  # epochs between dev WERs; the last epoch always has one
    max_bad_steps: PositiveInt = 10  # non-finite steps in a row that stop training


@dataclass(frozen=True)
class TrainSettings(WorkSettings):
    """Frames are feature frames throughout, whatever `stack` is. See docs/training.md."""

    # The network: the user's `module:Class` and its constructor's keywords, or else the BLSTM
    network: str = ""
    network_options: dict[str, Any] = field(default_factory=dict, hash=False)

    # The BLSTM
    layers: Few = 3
    hidden_size: Annotated[int, msgspec.Meta(ge=1, le=16384)] = 256  # of each direction
    projection: OptionalWidth = 0  # width between the layers; 0 is twice `hidden_size`
    residual: bool = True  # residual connections and layer normalisation
    splice: Annotated[int, msgspec.Meta(ge=0, le=100)] = 0  # frames of context on each side
    stack: Few = 3  # frames that one LSTM step consumes
    bottleneck: OptionalWidth = 160  # linear layer before the output; 0 for none
    conv_channels: Annotated[int, msgspec.Meta(ge=0, le=512)] = 0  # 0 for no convolutions
    dropout: Rate = 0.15

    # One batch is one update, however many devices share it.
    batch_size: PositiveInt = 32  # most rows
    batch_frames: PositiveInt = 12000  # most frames, padding included
    chunk_frames: Count = 150  # 0 trains on whole utterances

    # Augmentation
    stretch: Rate = 0.1  # tempo is drawn from 1 ± this
    time_mask_share: Rate = 0.05  # of frames, on average
    time_mask_frames: PositiveInt = 10  # longest mask
    feature_dropout: Rate = 0.0  # share of columns that are masked in a row

    # Optimisation
    epochs: PositiveInt = 12
    optimizer: Literal["adamw", "muon"] = "adamw"  # Muon is for the hidden layers' matrices
    lr: Positive = 2.5e-3  # the peak
    warmup: Rate = 0.1  # share of the run
    weight_decay: NonNegative = 0.05
    clip_norm: Positive = 2.0
    label_smoothing: Rate = 0.0
    average: Share = 0.05  # the model averages about this share of the latest updates
    priors: Literal["counts", "posteriors"] = "counts"
    seed: Count = 0

    # Sequence training (lattice-free MMI)
    sequence_share: Share = 0.0  # of the run, at its end; 0 for none
    sequence_weight: Share = 0.9  # of the objective then; the cross-entropy keeps the rest
    sequence_states: Count = 2000  # histories in the denominator's n-gram model

    # A pretrained encoder
    encoder_lr: NonNegative = 0.0  # its peak; 0 keeps it frozen
    encoder_delay: NonNegative = 0.5  # epochs in which only the network on top of it learns
    encoder_pull: Rate = 0.0  # share of its change that the model leaves out
    frozen_layers: Count = 0  # the lowest ones, which never learn


def fixed_settings(settings: TrainSettings, has_init: bool) -> dict[str, Any]:
    """Return the settings that have an effect on this run, and cannot change during it."""
    ignored = {"epochs", *asdict(WorkSettings())}
    ignored |= ARCHITECTURE if has_init or settings.network else set()
    ignored |= {"dropout"} if settings.network else set()
    return {name: value for name, value in to_mapping(settings).items() if name not in ignored}
