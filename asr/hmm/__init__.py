"""Phones, their tied states, and alignments."""
