"""Trains the network, on any arrangement of devices."""
