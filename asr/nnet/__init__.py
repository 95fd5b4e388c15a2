"""The network, and the devices that it runs on."""
