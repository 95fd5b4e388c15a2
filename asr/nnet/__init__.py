"""The BLSTM: batches, devices, training, checkpoints."""
