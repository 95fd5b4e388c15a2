"""A hybrid HMM/BLSTM speech recogniser."""

__version__ = "0.1.0"
