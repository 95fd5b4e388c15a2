"""Lattice-free MMI: the graphs, their forward-backward, and the loss."""
