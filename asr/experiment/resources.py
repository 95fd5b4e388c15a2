"""The cores and devices that every step gets. They never change what is up to date."""

from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Resources:
    jobs: int = 1
    gpus: str | None = None  # the value of `--gpus`; None asks for the first GPU that works
    local_rank: int | None = None  # under torchrun, where each process has one device

    @cached_property
    def devices(self) -> list[str]:
        """Those that training takes. A step without a network never asks, so it needs no torch."""
        from asr.nnet import devices

        return devices.training_devices(self.gpus, False, self.local_rank)

    @property
    def chosen_gpus(self) -> str:
        """`devices` as a value of `--gpus`: `0,1` or `cpu`."""
        return ",".join(device.removeprefix("cuda:") for device in self.devices)
