"""What is known of a network without importing torch."""

from typing import Literal

from asr.storage.formats import Format

NETWORK = Format("network", 1)
Route = Literal["auto", "packed", "padded"]
