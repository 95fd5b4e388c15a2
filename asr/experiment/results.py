"""The format of `EXP/results.json`."""

from asr.storage.formats import Format

RESULTS = Format("results", 1)
